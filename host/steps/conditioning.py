"""The conditioning of some of a run's pictures, as the host would be given it for those alone."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from comfy.conds import CONDCrossAttn
from torch import Tensor

from ...core.book.book import Book
from ...core.book.pictures import Anchor, Page, Picture
from ...core.book.rows import NEGATIVE
from ..compat.controlnet import with_hints
from ..hooks import group_of, hooks_for
from ..prompts import BOOK, GUARD, OF_A_PAGE, Cond, is_regional, without
from .request import SampleRequest

Conds = dict[str, list[Cond]]

# How many tokens another node has added to the story's prompts.
ADDED = "samecast_added"
# These have a row for each page, or one for all.
BY_ROW = ("cross_attn", "pooled_output", "attention_mask", "mask", "concat_latent_image", "concat_mask")
_OF_A_PICTURE = (*OF_A_PAGE, "concat_latent_image", "concat_mask")
_OF_SOME_STEPS = ("start_percent", "end_percent", "clip_start_percent", "clip_end_percent")


def conditioning_for(request: SampleRequest, pictures: Sequence[Picture], references: Sequence[Tensor] = ()) -> Conds:
    """The pictures must be of one kind. A model that reads reference pictures gets `references` in every branch."""
    conds = request.conds if isinstance(pictures[0], Page | Anchor) else _for_whole_pictures(request)
    return _cut(request, conds, pictures, references)


def conditioning_to_read(request: SampleRequest, picture: Picture) -> Conds:
    """A finished picture is read under one plain prompt in each branch, at every noise level."""
    mains = {
        branch: [without(cond, *_OF_SOME_STEPS) for cond in sorted(conds, key=lambda cond: BOOK not in cond)[:1]]
        for branch, conds in _for_whole_pictures(request).items()
    }
    return _cut(request, mains, [picture], ())


def _for_whole_pictures(request: SampleRequest) -> Conds:
    """Without all that belongs to a page's layout: hints, masks, and prompts for one part of the page."""
    whole = {
        name: [cond for cond in conds if BOOK in cond or not is_regional(cond)] for name, conds in request.conds.items()
    }
    return {
        name: [without(cond, *_OF_A_PICTURE) for cond in conds or request.conds[name][:1]]
        for name, conds in whole.items()
    }


def _cut(request: SampleRequest, conds: Any, pictures: Sequence[Picture], references: Sequence[Tensor]) -> Conds:
    book, rows_in = request.book, partial(_rows_among, pictures, request.book)
    # The host runs two prompts together only if they have the same object for their ControlNet, and for their hooks.
    controls = cache(lambda control: with_hints(control, rows_in, request.page_count))
    groups = cache(lambda hooks: group_of(hook for hook, _ in hooks))

    def cut(cond: Cond, branch: str) -> Cond:
        # Caches in other packs go by uuid, and must not take one page for another.
        part = {**cond, "uuid": uuid.uuid4(), "model_conds": without(cond["model_conds"], GUARD)}
        for name, value in cond.items():
            if isinstance(value, Tensor) and value.ndim > 1 + (name == "mask") and len(value) > 1:
                part[name] = (
                    _rows_of(value, name, rows_in) if name in BY_ROW or len(value) == request.page_count else value
                )
        if "cross_attn" in cond:
            part |= _prompts(cond, part, branch, book, pictures)
        given = [latent for latent in cond.get("reference_latents", ()) if rows_in(len(latent))]
        if references or "reference_latents" in cond:
            part["reference_latents"] = [*(_rows_of(latent, "", rows_in) for latent in given), *references] or None
        if "control" in cond:
            part["control"] = controls(cond["control"])
        if book and book.hooks:
            hooks = hooks_for(cond, book.hooks, pictures[0].hooks)
            part["hooks"] = groups(tuple((hook, hook.hook_keyframe) for hook in hooks))
        return {name: value for name, value in part.items() if value is not None or name == "pooled_output"}

    return {branch: [cut(cond, branch) for cond in prompts] for branch, prompts in conds.items()}


def _prompts(cond: Cond, part: Cond, branch: str, book: Book | None, pictures: Sequence[Picture]) -> Cond:
    """The encoded text and what goes with it: a story's at each picture's own length, and each page's [negative]."""
    found: Cond = {}
    prompts, stored = list(part["cross_attn"].split(1)), cond["cross_attn"]
    if book and (story := cond.get(BOOK)) and len(stored) == story.row_count:
        # A second story, such as one of negatives, goes by page number.
        indices = [
            picture.index if story.story is book.story else (picture.slot or 0) % story.story.count
            for picture in pictures
        ]
        prompts = [story.prompt_in(stored, index) for index in indices]
        found = {ADDED: max(stored.shape[1] - story.row_length, 0), **story.extras.get(indices[0], {})}
        if cond.get("pooled_output") is not None:
            pooled = cond["pooled_output"]
            found["pooled_output"] = pooled[[story.rows[index][0] % len(pooled) for index in indices]]
    elif branch != NEGATIVE or all(picture.negative is None for picture in pictures):
        return found
    if branch == NEGATIVE:
        prompts = [
            prompt if picture.negative is None else torch.cat([prompt, picture.negative.to(prompt)], 1)
            for picture, prompt in zip(pictures, prompts * len(pictures), strict=False)
        ]
    found["cross_attn"] = CONDCrossAttn(prompts[0]).concat(map(CONDCrossAttn, prompts[1:]))
    if (mask := (part | found).get("attention_mask")) is not None and pictures[0].negative is not None:
        found["attention_mask"] = F.pad(mask, (0, pictures[0].negative.shape[1] * (branch == NEGATIVE)), value=1)
    return found


def _rows_of(batch: Tensor, name: str, rows_in: Callable[[int], list[int] | None]) -> Tensor:
    """A picture that has no row of its own takes the first prompt, and a mask that covers it all."""
    if rows := rows_in(len(batch)):
        return batch if len(batch) == 1 else batch[rows]
    return torch.ones_like(batch[:1]) if name == "mask" else batch[:1]


def _rows_among(pictures: Sequence[Picture], book: Book | None, size: int) -> list[int] | None:
    """The pictures' rows in a batch that the user gave: one for all, one a page, or one a picked page."""
    if size == 1:
        return [0] * len(pictures)
    # An anchor that stands beside its own picked page is that page as it is in the book, with no picked hint.
    whole = not book or size == book.story.count
    slots = [picture.slot if whole or isinstance(picture, Page) else None for picture in pictures]
    rows = (book.row_among(size, slot) if book else slot for slot in slots)
    return [row % size for row in rows if row is not None] or None
