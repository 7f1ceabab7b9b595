"""Encoding a story into the host's conditioning, and finding it there again."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import comfy.model_management
import comfy.utils
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.book.book import Book, Portrait, Prompt
from ..core.errors import SamecastError
from ..core.output.result import PIXELS
from ..core.story.story import Mistake, Story, refuse
from .hooks import Guard, group_of, hooked_clip, hooks_for
from .tokens import Locator

Conditioning = list[list[Any]]

BOOK = "samecast_book"
# These belong to a page's layout, so a reference or a crop goes without them.
OF_A_PAGE = ("area", "mask", "control", "gligen", "default")


def encode_story(
    clip: Any, story: Story, mistakes: Sequence[Mistake] = (), size: tuple[int, int] = (0, 0)
) -> Conditioning:
    """One row a page. Shorter prompts are brought to a common length.

    The `mistakes` that reading found are refused here, together with those that only the tokenizer can find.
    """
    if clip is None:
        raise SamecastError("Story Prompts: this checkpoint has no text encoder, so connect a CLIP loader to clip.")
    locator = Locator(clip)
    located = [(page, locator.prompt(page.wording, page.tags.negative)) for page in story.pages]
    refuse([*mistakes, *(Mistake(own, page.number, page.line) for page, own in located if isinstance(own, str))])
    prompts = tuple(own for _, own in located if isinstance(own, Prompt))
    hooks = [story.hooks_of(page.names) for page in story.pages]
    encodings = _encoded(clip, [page.prompt for page in story.pages], hooks)
    if not locator.in_chunks:
        prompts = tuple(Prompt(own[0][0].shape[1], ()) for own in encodings)
    elif any(encoding[0][0].shape[1] != prompt.length for encoding, prompt in zip(encodings, prompts, strict=True)):
        raise SamecastError("Story Prompts: a node has changed how this CLIP counts its words, so remove that node.")
    extras: dict[int | None, dict[str, Any]] = {index: _extras(own[0][1]) for index, own in enumerate(encodings)}

    portraits = {}
    for character in story.cast:
        if character.reference is not None:
            wording = story.portrait(character)
            if isinstance(prompt := locator.prompt(wording), str):
                raise SamecastError(f"Story Prompts: {character.name}'s description {prompt}")
            portraits[character.name] = Portrait(prompt, _encoded(clip, [wording.text], [character.hooks])[0])
    unwanted = {index: page.tags.negative for index, page in enumerate(story.pages) if page.tags.negative}
    negatives = {index: clip.encode_from_tokens(clip.tokenize(text)) for index, text in unwanted.items()}

    lengths = [prompt.length for prompt in prompts]
    length = math.lcm(*lengths) if locator.in_chunks else max(lengths)
    for_all = hooks_for(encodings[0][0][1], (), ())
    added = tuple(
        own for own in story.hooks_of({name for page in story.pages for name in page.names}) if own not in for_all
    )
    book = Book(
        story,
        prompts,
        length,
        portraits,
        (*range(story.count),),
        size=size,
        negatives=negatives,
        extras=extras,
        hooks=added,
    )
    conditioning = []
    # A scheduled CLIP gives several entries for each page.
    for entries in zip(*encodings, strict=True):
        values = {name: own for name, own in entries[0][1].items() if name not in extras[0]} | {BOOK: book}
        if added:
            values["hooks"] = group_of([*for_all, *added, *[Guard()] * (len(set(hooks)) > 1)])
        if values.get("pooled_output") is not None:
            values["pooled_output"] = torch.cat([entry[1]["pooled_output"] for entry in entries])
        conditioning.append([torch.cat([_lengthened(row, length, locator.in_chunks) for row, _ in entries]), values])
    return conditioning


def _extras(values: dict[str, Any]) -> dict[str, Any]:
    return {name: own for name, own in values.items() if isinstance(own, Tensor) and name != "pooled_output"}


def _lengthened(row: Tensor, length: int, repeated: bool) -> Tensor:
    """Repeating leaves a UNet's attention unchanged. For other models a run cuts the zeros off again."""
    return row.repeat(1, length // row.shape[1], 1) if repeated else F.pad(row, (0, 0, 0, length - row.shape[1]))


def empty_latent(count: int, width: int, height: int) -> Tensor:
    return torch.zeros(count, 4, height // PIXELS, width // PIXELS, device=comfy.model_management.intermediate_device())


def _encoded(clip: Any, texts: Sequence[str], hooks: Sequence[tuple[Hashable, ...]]) -> list[Conditioning]:
    """Each under its own hooks. The weights are swapped once for each set."""
    encodings, progress = {}, comfy.utils.ProgressBar(len(texts))
    for wanted in dict.fromkeys(hooks):
        own = hooked_clip(clip, wanted)
        for index in (index for index, its in enumerate(hooks) if its == wanted):
            comfy.model_management.throw_exception_if_processing_interrupted()
            encodings[index] = own.encode_from_tokens_scheduled(own.tokenize(texts[index]))
            progress.update(1)
    return [encodings[index] for index in range(len(texts))]


def book_in(entries: Iterable[dict[str, Any]]) -> Book | None:
    return next((entry[BOOK] for entry in entries if BOOK in entry), None)


def book_of(conditioning: Conditioning | None) -> Book | None:
    return book_in(values for _, values in conditioning or ())


def show_pages(conditioning: Conditioning, **changes: Any) -> Conditioning:
    """The conditioning with its book changed, and its rows in that book's order."""
    changed: dict[Book, Book] = {}
    picked = []
    for tensor, values in conditioning:
        if (old := values.get(BOOK)) is not None:
            new = changed.setdefault(old, replace(old, **changes))
            rows = [old.rows[page] for page in new.rows]
            tensor, values = tensor if rows == sorted(rows) else tensor[rows], {**values, BOOK: new}
            if values.get("pooled_output") is not None:
                values["pooled_output"] = values["pooled_output"][rows]
        picked.append([tensor, values])
    return picked


def plain_prompt(conditioning: Conditioning, book: Book, page: int) -> Conditioning:
    """One page's rows, as any node takes them."""
    plain = []
    for tensor, values in conditioning:
        story = values.get(BOOK)
        row = (story or book).rows[page] % len(tensor)
        length = story.prompts[page].length if story and tensor.shape[1] == story.stored_length else None
        own = {key: value for key, value in values.items() if key not in (BOOK, "hooks", *OF_A_PAGE)}
        own |= story.extras.get(page, {}) if story else {}
        if hooks := hooks_for(values, book.hooks, book.story.hooks_of(book.story.pages[page].names)):
            own["hooks"] = group_of(hooks)
        if (pooled := own.get("pooled_output")) is not None:
            own["pooled_output"] = pooled[row % len(pooled)][None]
        # A prompt for one part of the page says nothing of the rest.
        if story or not ("area" in values or "mask" in values):
            plain.append([tensor[row, :length][None], own])
    return plain
