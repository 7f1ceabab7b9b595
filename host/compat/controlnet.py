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
    batches = [control.cond_hint_original, *control.extra_concat_orig]
    if not rows_in(count := len(batches[0])):
        return previous
    copy = control.copy().set_previous_controlnet(previous)
    if hasattr(control, "sub_idxs"):
        # Advanced-ControlNet picks its own rows, for with one hint its masks and keyframes may still go by page.
        rows, stock = rows_in(total := count if count > 1 else pages), copy.get_control
        window = {"ad_params": window_of(rows, total) if rows else window_of([0], 1)}
        copy.get_control = lambda *inputs: stock(*inputs[:-1], inputs[-1] | window)
    else:
        hints = (batch if len(batch) == 1 else batch[rows_in(len(batch)) or [0]] for batch in batches)
        copy.cond_hint_original, *copy.extra_concat_orig = hints
    return copy
