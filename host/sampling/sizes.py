"""Anchors of another size than the pages that read them.

One sampler takes one size, so they are drawn beforehand, as they are in the book, and then read like references.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import comfy.model_patcher
import comfy.sample
from torch import Tensor

from ...core.book.book import Book
from ...core.errors import SamecastError
from ...core.output.result import PIXELS, Result, Work
from ...core.sharing.lineup import Lineup
from ..prompts import empty_latent
from ..steps.course import Course
from ..steps.noise import is_stock_noise
from .run import Features, checked_lineup

Draw = Callable[[Course, Book], Result]


def with_anchors_drawn(asked: Features, course: Course, book: Book, draw: Draw) -> tuple[Book, Work]:
    if len(book.by_size(range(len(book.story.pages)))) == 1:
        return book, Work()
    lineup, work = checked_lineup(asked, course, book), Work()
    if anchors := _read_across_sizes(book, lineup):
        _check(course, lineup, book.story.pages[anchors[0]].label.lower())
    drawn: dict[int, Tensor] = {}
    for (width, height), own in itertools.groupby(anchors, book.size_of):
        pages = tuple(own)
        latent = comfy.sample.fix_empty_latent_channels(
            course.guider.model_patcher, empty_latent(len(pages), width, height), PIXELS
        )
        aside = replace(course, latent=latent, noise=comfy.sample.prepare_noise(latent, course.seed))
        with _set_aside(course.guider):
            result = draw(aside, replace(book, shown=pages, latents=None, beforehand=dict(drawn), hidden=True))
        drawn.update(zip(pages, result.latents.cpu().split(1), strict=True))
        work += result.work
    return replace(book, beforehand=drawn), work


def _read_across_sizes(book: Book, lineup: Lineup) -> list[int]:
    """In running order."""
    read = {
        source
        for page in lineup.pictures
        for source in lineup.sources(page)
        if source.finished is None and book.size_of(source.page or 0) != book.size_of(page.page or 0)
    }
    return [own.page or 0 for own in lineup.pictures if own in read]


def _check(course: Course, lineup: Lineup, anchor: str) -> None:
    if lineup.mutual:
        raise SamecastError(
            "Shared Attention Patch: all_to_all needs pages of one size, so turn it off or remove the [size] tags."
        )
    start = f"Story Prompts: {anchor} is the anchor for a page of another size, which"
    if course.retouching:
        raise SamecastError(f"{start} this pass needs as a picture, so send all the pages through Pick Pages first.")
    if course.sigmas[-1] or not is_stock_noise(course.noise, course.seed):
        raise SamecastError(f"{start} needs it finished, so draw the book with one sampler and its usual noise.")


@contextmanager
def _set_aside(guider: Any) -> Iterator[None]:
    """Sampling fits the prompts to its size, and a run adds to the options."""
    conds, options = guider.conds, guider.model_options
    guider.conds = {branch: [dict(entry) for entry in own] for branch, own in conds.items()}
    guider.model_options = comfy.model_patcher.create_model_options_clone(options)
    try:
        yield
    finally:
        guider.conds, guider.model_options = conds, options
