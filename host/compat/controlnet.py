"""A ControlNet chain with only some pages' hints."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...core.errors import SamecastError

_Branches = Mapping[str, list[dict[str, Any]]]


def window_of(rows: list[int], total: int) -> dict[str, Any]:
    """Which rows of a batch are running, in the form that IPAdapter and Advanced-ControlNet read."""
    return {"sub_idxs": rows, "full_length": total, "context_length": len(rows)}


def chain_of(cond: Mapping[str, Any]) -> Iterator[Any]:
    control = cond.get("control")
    while control is not None:
        yield control
        control = control.previous_controlnet


def hints_of(control: Any) -> list[Any]:
    """Advanced-ControlNet's ControlNet++ keeps a batch for each type of control."""
    hints = control.cond_hint_original
    return [given.image for given in hints.controls.values()] if hasattr(hints, "controls") else [hints]


def _all_in(conds: _Branches) -> set[Any]:
    return {control for prompts in conds.values() for cond in prompts for control in chain_of(cond)}


def check_controls(conds: _Branches) -> None:
    if any(type(control).__name__ == "ReferenceAdvanced" for control in _all_in(conds)):
        raise SamecastError(
            "Samecast: Reference ControlNet replaces the model's attention layers, so remove it, and give its "
            "picture to Character's reference."
        )


def forget_adapter_rows(conds: _Branches) -> None:
    """A T2I adapter works out its features once, and never notices that the number of rows has changed."""
    for control in _all_in(conds):
        if getattr(control, "control_input", None) is not None:
            control.cond_hint = control.control_input = None


def with_hints(control: Any, rows_in: Callable[[int], list[int] | None], pages: int) -> Any:
    """`rows_in` gives the pictures' rows among so many hints, or None if they have none. The book has `pages` pages."""
    if control is None:
        return None
    previous = with_hints(control.previous_controlnet, rows_in, pages)
    if not rows_in(count := max(map(len, hints_of(control)))):
        return previous
    copy = control.copy().set_previous_controlnet(previous)
    if hasattr(control, "sub_idxs"):
        _give_window(copy, rows_in, count if count > 1 else pages)
    else:
        batches = [control.cond_hint_original, *control.extra_concat_orig]
        hints = (batch if len(batch) == 1 else batch[rows_in(len(batch)) or [0]] for batch in batches)
        copy.cond_hint_original, *copy.extra_concat_orig = hints
    return copy


def _give_window(control: Any, rows_in: Callable[[int], list[int] | None], total: int) -> None:
    """Advanced-ControlNet picks its own rows, for with one hint its masks and keyframes may still go by page."""
    rows, get_control = rows_in(total), control.get_control
    window = {"ad_params": window_of(rows, total) if rows else window_of(rows_in(1) or [], 1)}
    if (masks := getattr(control, "mask_cond_hint_original", None)) is not None and len(masks) > 1:
        # One window serves both, so each picture's mask moves to its hint's row.
        control.mask_cond_hint_original = masks.new_ones(total, *masks.shape[1:])
        if mask_rows := rows_in(len(masks)):
            control.mask_cond_hint_original[rows] = masks[mask_rows]

    def in_window(*inputs: Any) -> Any:
        # LLLite adds its patches to the options, so the copy must share their dict.
        inputs[-1].setdefault("patches", {})
        return get_control(*inputs[:-1], inputs[-1] | window)

    control.get_control = in_window
