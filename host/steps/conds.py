"""Cutting the host's conditioning down to the few frames of one call."""

from __future__ import annotations

import copy
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import comfy.sampler_helpers
import comfy.samplers
from torch import Tensor

from ...core.book.book import Book
from ...core.masks.regions import Window
from ...core.sharing.lineup import Frame
from ..prompts import BOOK

Entry = dict[str, Any]

POSITIVE = "positive"


@dataclass(frozen=True)
class Lane:
    """What one conditioning entry is to Samecast. The host runs one row of it for each frame."""

    branch: str
    index: int
    window: Window | None
    # Whether it is the one entry of its branch that fills the bank.
    writes: bool
    # The prompt's length, if it is the story's, so that the characters' token positions apply.
    # It changes with the pages that run together, which must not make it another lane.
    story_length: int | None = field(compare=False)


class _Hinted:
    """A ControlNet with some pages' hints. An adapter never notices that the number of rows has changed, so we do."""

    def __init__(self, control: Any) -> None:
        self._control = control
        self._rows = 0

    def get_control(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if len(x) != self._rows:
            self._rows = len(x)
            self._control.cond_hint = self._control.control_input = None
        return self._control.get_control(x, *args, **kwargs)


class Conds:
    """The conditioning of one run, as the host has prepared it."""

    def __init__(self, guider: Any, book: Book | None) -> None:
        self._guider = guider
        self._book = book
        entries = [entry for own in guider.conds.values() for entry in own]
        # By tensor, because the host copies prompts between entries to pair up areas.
        self._books: dict[int, Book] = {id(entry["cross_attn"]): entry[BOOK] for entry in entries if BOOK in entry}
        self._branches = {own[0]["uuid"]: name for name, own in guider.conds.items() if own}
        self.positive: list[Entry] = guider.conds.get(POSITIVE, [])
        self._held: dict[Frame, list[Entry]] = {}
        self._controls: dict[tuple[int, tuple[int, ...]], Any] = {}

    def branch_of(self, entries: list[Entry] | None) -> str | None:
        """Positions in the host's list of conds differ between guiders, so a branch is known by its entries."""
        return self._branches.get(entries[0]["uuid"], "other") if entries else None

    def rewind(self) -> None:
        """Takes scheduled LoRAs back to the first step. The host only ever moves their keyframes forward."""
        groups = {entry["hooks"] for own in self._guider.conds.values() for entry in own if entry.get("hooks")}
        for hooks in groups:
            hooks.reset()
        if groups:
            self._guider.model_patcher.clear_cached_hook_weights()

    def hold(self, frame: Frame, picture: Tensor) -> None:
        """Prepares the positive prompt of a reference or finished anchor, at its own size."""
        book = self._book
        assert book is not None
        story = next(entry for entry in self.positive if BOOK in entry)
        if frame.page is None:
            conditioning = book.portraits[frame.names[0]].conditioning
        else:
            row, pooled = [book.rows[frame.page]], story.get("pooled_output")
            prompt = story["cross_attn"][row, : self._length(story["cross_attn"], book, [frame])]
            conditioning = [[prompt, {"pooled_output": None if pooled is None else pooled[row]}]]
        conds = {POSITIVE: comfy.sampler_helpers.convert_cond(conditioning)}
        entries = comfy.samplers.process_conds(self._guider.inner_model, picture, conds, picture.device, picture)
        hooks = {"hooks": story["hooks"]} if story.get("hooks") else {}
        self._held[frame] = [{**_without(entry, "hooks"), **hooks} for entry in entries[POSITIVE]]

    def cut(
        self, entries: list[Entry], branch: str, frames: Sequence[Frame], sigma: float, size: Sequence[int]
    ) -> list[tuple[Entry, Lane]]:
        """The entries that are active at `sigma`, with one row for each frame."""
        held = self._held.get(frames[0])
        own_prompt = held is not None and branch == POSITIVE
        active = [
            (index, entry)
            for index, entry in enumerate(held if held and own_prompt else entries)
            if is_active(entry, sigma)
        ]
        if held:
            whole = [(index, entry) for index, entry in active if "area" not in entry]
            active = [(index, _without(entry, "mask", "control", "gligen", "default")) for index, entry in whole[:1]]
        windows = {index: _window(entry, size) for index, entry in active}
        story = {index: own_prompt or self._is_story(entry) for index, entry in active}
        candidates = [(not story[index], "mask" in entry, index) for index, entry in active if not windows[index]]
        writer = min(candidates)[-1] if candidates else None

        cut = []
        for index, entry in active:
            part = dict(entry) if own_prompt else self._rows_of(entry, frames)
            if held and "c_concat" in part["model_conds"]:
                part["model_conds"] = {**part["model_conds"], "c_concat": held[0]["model_conds"]["c_concat"]}
            # Caches in other packs go by uuid, and must not take one page for another.
            who = [(frame.label, frame.row) for frame in frames]
            part["uuid"] = uuid.uuid5(entry["uuid"], repr((branch, index, who)))
            length = part["model_conds"]["c_crossattn"].cond.shape[1] if story[index] and branch == POSITIVE else None
            cut.append((part, Lane(branch, index, windows[index], index == writer, length)))
        return cut

    def _book_of(self, entry: Entry) -> Book | None:
        prompt = entry["model_conds"].get("c_crossattn")
        return None if prompt is None else self._books.get(id(prompt.cond))

    def _is_story(self, entry: Entry) -> bool:
        own = self._book_of(entry)
        return own is not None and self._book is not None and own.story is self._book.story

    def _rows_of(self, entry: Entry, frames: Sequence[Frame]) -> Entry:
        part = {**entry, "model_conds": dict(entry["model_conds"])}
        book = self._book_of(entry)
        for name, value in entry["model_conds"].items():
            tensor = value.cond
            if not isinstance(tensor, Tensor):
                continue
            if book and name in ("c_crossattn", "y") and len(tensor) == len(book.prompts):
                tensor = tensor[[book.rows[(frame.page or 0) % len(tensor)] for frame in frames]]
                if name == "c_crossattn":
                    tensor = tensor[:, : self._length(tensor, book, frames)]
            else:
                tensor = tensor[self._rows(len(tensor), frames) or [0]]
            part["model_conds"][name] = type(value)(tensor)
        if "mask" in entry:
            rows = self._rows(len(entry["mask"]), frames)
            part["mask"] = entry["mask"][rows] if rows else entry["mask"][:1].new_ones(1, *entry["mask"].shape[1:])
        if entry.get("control") is not None:
            part["control"] = self._control(entry["control"], frames)
        return part

    @staticmethod
    def _length(prompts: Tensor, book: Book, frames: Sequence[Frame]) -> int:
        """The shortest repetition that suits all the frames. A prompt that another node has lengthened stays whole."""
        if prompts.shape[1] != book.stored_length:
            return prompts.shape[1]
        return math.lcm(*(book.prompts[(frame.page or 0) % len(book.prompts)].length for frame in frames))

    def _rows(self, size: int, frames: Sequence[Frame]) -> list[int] | None:
        """The frames' rows in a batch of the user's. None for a hidden frame, when only shown pages have rows."""
        by_page = not self._book or size in (1, len(self._book.prompts))
        rows = [frame.page if by_page else frame.row for frame in frames]
        return [row % size for row in rows if row is not None] or None

    def _control(self, control: Any, frames: Sequence[Frame]) -> Any:
        """A ControlNet chain with these frames' hints. Both branches get the same object, so that they run together."""
        if control is None:
            return None
        previous = self._control(control.previous_controlnet, frames)
        batches = [control.cond_hint_original, *control.extra_concat_orig]
        if all(len(batch) == 1 for batch in batches) and previous is control.previous_controlnet:
            return control
        rows = [self._rows(len(batch), frames) for batch in batches]
        if rows[0] is None:
            return previous
        key = (id(control), tuple(id(frame) for frame in frames))
        if key not in self._controls:
            # Shallow, so that it keeps what pre_run built: ControlLora's is a whole network.
            own = copy.copy(control)
            own.cond_hint_original, *own.extra_concat_orig = (
                batch[picked or [0]] for batch, picked in zip(batches, rows, strict=True)
            )
            own.previous_controlnet = previous
            self._controls[key] = _Hinted(own)
        return self._controls[key]


def is_active(entry: Entry, sigma: float) -> bool:
    return bool(entry.get("timestep_end", -math.inf) <= sigma <= entry.get("timestep_start", math.inf))


def _without(entry: Entry, *keys: str) -> Entry:
    return {key: value for key, value in entry.items() if key not in keys}


def _window(entry: Entry, size: Sequence[int]) -> Window | None:
    if "area" not in entry:
        return None
    height, width, top, left = entry["area"]
    window = (top / size[0], left / size[1], min((top + height) / size[0], 1), min((left + width) / size[1], 1))
    return None if window == (0, 0, 1, 1) else window
