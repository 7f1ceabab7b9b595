"""Cutting the host's conditioning down to the pictures of one batch."""

from __future__ import annotations

import math
import uuid
from collections.abc import Sequence
from typing import Any

import comfy.sampler_helpers
import comfy.samplers
import torch
from torch import Tensor

from ...core.book.book import Book
from ...core.book.pictures import Picture
from ...core.book.rows import NEGATIVE, POSITIVE, Role, Window
from ..compat.controlnet import with_hints
from ..hooks import group_of, hooks_for
from ..prompts import BOOK, OF_A_PAGE

Entry = dict[str, Any]


class Conds:
    """The conditioning of one group, as the host has prepared it. It has a list of entries for each branch."""

    def __init__(self, guider: Any, book: Book | None, page_count: int, finished: dict[Picture, Tensor]) -> None:
        self._guider, self._book, self._page_count = guider, book, page_count
        entries = [entry for own in guider.conds.values() for entry in own]
        # By tensor, because the host copies prompts between entries to pair up areas.
        self._books: dict[int, Book] = {id(own["cross_attn"]): own[BOOK] for own in entries if BOOK in own}
        self._branches = {own[0]["uuid"]: name for name, own in guider.conds.items() if own}
        self._own = {picture: self._prepare(picture, latent) for picture, latent in finished.items()}
        self._controls: dict[tuple[int, tuple[Picture, ...]], Any] = {}
        # The host runs prompts together, and spares a swap of the weights, only if their group is one object.
        self._groups: dict[tuple[Any, ...], Any] = {}
        # Whether each branch is one prompt and no more, which any picture can take.
        self.are_bare = all(len(own) <= 1 for own in guider.conds.values()) and not any(
            key in entry for entry in entries for key in OF_A_PAGE
        )

    def branch_of(self, entries: list[Entry] | None) -> str | None:
        """Positions in the host's list of conds differ between guiders, so a branch is known by its entries."""
        return self._branches.get(entries[0]["uuid"], "other") if entries else None

    def _prepare(self, picture: Picture, latent: Tensor) -> list[Entry]:
        """The positive prompt of a reference or finished anchor, at its own size."""
        assert self._book is not None
        story = self._story
        if picture.page is None:
            conditioning = self._book.portraits[picture.subjects[0]].conditioning
        else:
            row, pooled = [story[BOOK].rows[picture.page]], story.get("pooled_output")
            prompt = prompt_of(picture, story["cross_attn"], story[BOOK])
            conditioning = [[prompt, {"pooled_output": None if pooled is None else pooled[row]}]]
        conds = {POSITIVE: comfy.sampler_helpers.convert_cond(conditioning)}
        entries = comfy.samplers.process_conds(self._guider.inner_model, latent, conds, latent.device, latent)
        hooks = {"hooks": story["hooks"]} if story.get("hooks") else {}
        return [{**_without(entry, "hooks"), **hooks} for entry in entries[POSITIVE]]

    def cut(
        self, entries: list[Entry], branch: str, pictures: Sequence[Picture], level: float, size: Sequence[int]
    ) -> list[tuple[Entry, Role]]:
        """The entries that are active at this noise level, with one row for each picture."""
        finished = all(picture in self._own for picture in pictures)
        own_prompt = finished and branch == POSITIVE
        active = {
            n: own for n, own in enumerate(self._own[pictures[0]] if own_prompt else entries) if is_active(own, level)
        }
        if finished:
            whole = [index for index, entry in active.items() if "area" not in entry]
            active = {index: _without(active[index], *OF_A_PAGE) for index in whole[:1]}
        windows = {index: _window(entry, size) for index, entry in active.items()}
        story = {index: own_prompt or self._is_story(entry) for index, entry in active.items()}
        candidates = [(not story[index], "mask" in active[index], index) for index in active if not windows[index]]
        lender = min(candidates)[-1] if candidates else None

        cut = []
        for index, entry in active.items():
            part = self._rows_of(entry, branch, pictures, level)
            # Caches in other packs go by uuid, and must not take one page for another.
            part["uuid"] = uuid.uuid5(entry["uuid"], repr((branch, index, [(own.label, own.row) for own in pictures])))
            own = story[index] and branch == POSITIVE
            lengthened = self._lengthened(self._story if own_prompt else entry) if own else None
            cut.append((part, Role(branch, index, windows[index], index == lender, own, lengthened)))
        return cut

    @property
    def _story(self) -> Any:
        return next(entry for entry in self._guider.conds[POSITIVE] if BOOK in entry)

    def _lengthened(self, entry: Entry) -> tuple[int, int] | None:
        book, length = self._book_of(entry), entry["model_conds"]["c_crossattn"].cond.shape[1]
        return (book.stored_length, length) if book and length != book.stored_length else None

    def _book_of(self, entry: Entry) -> Book | None:
        prompt = entry["model_conds"].get("c_crossattn")
        return None if prompt is None else self._books.get(id(prompt.cond))

    def _is_story(self, entry: Entry) -> bool:
        own = self._book_of(entry)
        return own is not None and self._book is not None and own.story is self._book.story

    def _rows_of(self, entry: Entry, branch: str, pictures: Sequence[Picture], level: float) -> Entry:
        part = {**entry, "model_conds": self._model_conds(entry, branch, pictures, level)}
        if "mask" in entry:
            rows = rows_among(len(entry["mask"]), pictures, self._book)
            part["mask"] = entry["mask"][rows] if rows else entry["mask"][:1].new_ones(1, *entry["mask"].shape[1:])
        if (control := entry.get("control")) is not None:
            # Both branches get the same object, so that they run together.
            if (key := (id(control), tuple(pictures))) not in self._controls:
                # A page's hints are kept for its latest batch alone.
                for old in [old for old in self._controls if old[0] == key[0] and set(old[1]) & set(pictures)]:
                    del self._controls[old]
                self._controls[key] = with_hints(
                    control, lambda size: rows_among(size, pictures, self._book), self._page_count
                )
            part["control"] = self._controls[key]
        if self._book and self._book.hooks:
            hooks = hooks_for(entry, self._book.hooks, pictures[0].hooks)
            if (alike := tuple((own, own.hook_keyframe) for own in hooks)) not in self._groups:
                self._groups[alike] = group_of(hooks)
            part["hooks"] = self._groups[alike]
        return part

    def _model_conds(self, entry: Entry, branch: str, pictures: Sequence[Picture], level: float) -> dict[str, Any]:
        conds = dict(entry["model_conds"])
        for name, value in entry["model_conds"].items():
            if isinstance(value.cond, Tensor):
                first, *rest = (type(value)(self._row_of(entry, name, branch, own, level)) for own in pictures)
                conds[name] = type(value)(first.concat(rest))
            elif name == "ref_latents":
                conds[name] = type(value)([self._rows_in(own, pictures) for own in value.cond])
        return conds

    def _rows_in(self, batch: Tensor, pictures: Sequence[Picture]) -> Tensor:
        """Those with no row of their own take the first."""
        return batch[rows_among(len(batch), pictures, self._book) or [0]]

    def _row_of(self, entry: Entry, name: str, branch: str, picture: Picture, level: float) -> Any:
        row = self._given_row(entry, name, branch, picture, level)
        return with_negative(row, branch, picture) if name == "c_crossattn" else row

    def _given_row(self, entry: Entry, name: str, branch: str, picture: Picture, level: float) -> Any:
        if (own := self._own.get(picture)) and (branch == POSITIVE or name == "c_concat"):
            return next((one for one in own if is_active(one, level)), own[0])["model_conds"][name].cond
        tensor, book = entry["model_conds"][name].cond, self._book_of(entry)
        if not book or name not in ("c_crossattn", "y") or len(tensor) != len(book.prompts):
            return self._rows_in(tensor, [picture])
        if name == "y":
            return tensor[book.rows[(picture.page or 0) % len(tensor)]][None]
        return prompt_of(picture, tensor, book)


def rows_among(size: int, pictures: Sequence[Picture], book: Book | None) -> list[int] | None:
    """The pictures' rows in a batch of the user's. None for hidden ones, when only shown pages have rows."""
    if size == 1:
        return [0 for picture in pictures if picture.page is not None] or None
    if book and size != book.story.count:
        rows = [] if book.hidden else [picture.row for picture in pictures]
    else:
        rows = [picture.slot for picture in pictures]
    return [row % size for row in rows if row is not None] or None


def rewind_hooks(guider: Any) -> None:
    """Takes scheduled LoRAs back to the first step. The host only ever moves their keyframes forward."""
    groups = {entry["hooks"] for own in guider.conds.values() for entry in own if entry.get("hooks")}
    for hooks in groups:
        hooks.reset()
    if groups:
        guider.model_patcher.clear_cached_hook_weights()


def prompt_of(picture: Picture, prompts: Tensor, book: Book) -> Tensor:
    """One copy of a page's prompt. One that another node has lengthened stays whole."""
    page = (picture.page or 0) % len(prompts)
    length = book.prompts[page].length if prompts.shape[1] == book.stored_length else None
    return prompts[book.rows[page], :length][None]


def with_negative(prompt: Tensor, branch: str, picture: Picture) -> Tensor:
    """In the negative branch, a page's own words follow the sampler's."""
    if branch != NEGATIVE or picture.negative is None:
        return prompt
    return torch.cat([prompt, picture.negative.to(prompt)], 1)


def is_active(entry: Entry, sigma: float) -> bool:
    return bool(entry.get("timestep_end", -math.inf) <= sigma <= entry.get("timestep_start", math.inf))


def _without(entry: Entry, *keys: str) -> Entry:
    return {key: value for key, value in entry.items() if key not in keys}


def _window(entry: Entry, size: Sequence[int]) -> Window | None:
    if "area" not in entry:
        return None
    half = len(entry["area"]) // 2
    (height, width), (top, left) = entry["area"][half - 2 : half], entry["area"][-2:]
    window = (top / size[0], left / size[1], min((top + height) / size[0], 1), min((left + width) / size[1], 1))
    return None if window == (0, 0, 1, 1) else window
