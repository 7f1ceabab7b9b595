"""Encoding a story into the host's conditioning, and finding it there again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import comfy.model_management
import comfy.utils
import psutil
import torch
from torch import Tensor

from ..core.book.book import Book, Prompt
from ..core.cache import DRAWING_BUDGET, Cache
from ..core.errors import SamecastError
from ..core.layout import CHUNK, PIXELS
from ..core.story.story import Mistake, Story, refuse
from .hooks import group_of, hooked_clip, hooks_for
from .tokens import Locator

Conditioning = list[list[Any]]
# One prompt as the host's sampler holds it.
Cond = dict[str, Any]

BOOK, GUARD = "samecast_book", "samecast_guard"
# These belong to a page's layout, so a portrait or a crop goes without them.
OF_A_PAGE = ("area", "mask", "control", "gligen", "default")
# Prompts are repeated to one length while that takes at most twice their tokens, or this many: about 130 MB on SDXL.
_FEW_TOKENS = 2**14
_NEEDS_THE_PATCH = "needs Shared Attention Patch, so put that before the sampler."


class _Guard(NamedTuple):
    """Stops a sampler that has no Samecast patch, and so would misread the story. Our own takes it out."""

    message: str

    def process_cond(self, **_: Any) -> NoReturn:
        raise SamecastError(self.message)


class _Encoding(NamedTuple):
    conditioning: Conditioning

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor, _ in self.conditioning)


# For each text encoder. The host hands back the same one until a node before it changes.
_ENCODED = WeakKeyDictionary[Any, Cache[_Encoding]]()


def encode_story(
    clip: Any, story: Story, mistakes: Sequence[Mistake] = (), size: tuple[int, int] = (0, 0)
) -> Conditioning:
    """A row for each page, then those of the portraits, and then the rest of any prompt that is longer than a row.

    The `mistakes` that reading found are refused here, together with those that only the tokenizer can find.
    """
    if clip is None:
        raise SamecastError("Story Prompts: this checkpoint has no text encoder, so connect a CLIP loader to clip.")
    locator = Locator(clip)
    prompts = _located(locator, story, mistakes)
    texts = [*(page.prompt for page in story.pages), *(wording.text for wording in story.portraits.values())]
    names = [*(page.names for page in story.pages), *([look.name] for look in story.portraits)]
    hooks = list(map(story.hooks_of, names))
    encodings = _encoded(clip, texts, hooks)
    lengths = [encoding[0][0].shape[1] for encoding in encodings]
    if not locator.in_chunks:
        prompts = [Prompt(length, ()) for length in lengths]
    elif lengths != [prompt.length for prompt in prompts]:
        raise SamecastError("Story Prompts: a node has changed how this CLIP counts its words, so remove that node.")
    length = math.lcm(*lengths) if locator.in_chunks else max(lengths)
    if length * len(lengths) > max(2 * sum(lengths), _FEW_TOKENS):
        length = CHUNK

    unwanted = {index: page.tags.negative for index, page in enumerate(story.pages) if page.tags.negative}
    negatives = _encoded(clip, list(unwanted.values()), [()] * len(unwanted)) if unwanted else []
    for_all = hooks_for(encodings[0][0][1], (), ())
    book = Book(
        story,
        tuple(prompts),
        length,
        tuple(range(story.count)),
        size=size,
        clip=clip,
        negatives={index: encoding[0][0] for index, encoding in zip(unwanted, negatives, strict=True)},
        extras={index: _extras(encoding[0][1]) for index, encoding in enumerate(encodings)},
        hooks=tuple(hook for hook in story.hooks_of({*itertools.chain(*names)}) if hook not in for_all),
    )
    shared: Cond = {BOOK: book}
    if book.hooks:
        shared["hooks"] = group_of([*for_all, *book.hooks])
    if book.hooks and len(set(hooks[: story.count])) > 1:
        shared["model_conds"] = {GUARD: _Guard(f"Character: a LoRA for one character {_NEEDS_THE_PATCH}")}
    elif length < max(lengths[: story.count]):
        shared["model_conds"] = {GUARD: _Guard(f"Story Prompts: a book of very unequal lines {_NEEDS_THE_PATCH}")}
    # A scheduled CLIP gives several entries for each page.
    return [_stored(entries, book, shared, locator.in_chunks) for entries in zip(*encodings, strict=True)]


def _located(locator: Locator, story: Story, mistakes: Sequence[Mistake]) -> list[Prompt]:
    pages = [(page, locator.prompt(page.wording, page.tags.negative)) for page in story.pages]
    refuse([*mistakes, *(Mistake(found, page.number, page.line) for page, found in pages if isinstance(found, str))])
    prompts = [found for _, found in pages if isinstance(found, Prompt)]
    for look, wording in story.portraits.items():
        if isinstance(found := locator.prompt(wording), str):
            raise SamecastError(f"Story Prompts: {look.name}'s description {found}")
        # Its own words frame it, and name nobody else.
        prompts.append(replace(found, others=()))
    return prompts


def _stored(encodings: Sequence[list[Any]], book: Book, shared: Cond, repeated: bool) -> list[Any]:
    """Repeating a prompt leaves a UNet's attention unchanged. For other models a run cuts the zeros off again."""
    first, values = encodings[0]
    rows, values = first.new_zeros(book.row_count, book.row_length, first.shape[2]), without(values, *book.extras[0])
    owners = [0] * book.row_count
    for index, (prompt, _) in enumerate(encodings):
        for row, piece in zip(book.rows[index], prompt[0].split(book.row_length), strict=True):
            piece = piece.repeat(book.row_length // len(piece), 1) if repeated else piece
            rows[row, : len(piece)], owners[row] = piece, index
    if values.get("pooled_output") is not None:
        values["pooled_output"] = torch.cat([encodings[index][1]["pooled_output"] for index in owners])
    return [rows, values | shared]


def _extras(values: Cond) -> Cond:
    return {name: value for name, value in values.items() if isinstance(value, Tensor) and name != "pooled_output"}


def without(values: Cond, *names: str) -> Cond:
    return {name: value for name, value in values.items() if name not in names}


def is_regional(values: Cond) -> bool:
    """Whether a prompt is for one part of the page, and so says nothing of the rest."""
    return "area" in values or "mask" in values


def empty_latent(count: int, width: int, height: int) -> dict[str, Any]:
    """The sampler fits it to the model's own channels and scale."""
    device = comfy.model_management.intermediate_device()
    samples = torch.zeros(count, 4, height // PIXELS, width // PIXELS, device=device)
    return {"samples": samples, "downscale_ratio_spacial": PIXELS}


def _encoded(clip: Any, texts: Sequence[str], hooks: Sequence[tuple[Any, ...]]) -> list[Conditioning]:
    """Encodes each text that is not in the cache, under its own hooks. The weights are swapped once for each set."""
    encodings, progress = {}, comfy.utils.ProgressBar(len(texts))
    cache = _ENCODED.setdefault(clip, Cache[_Encoding](DRAWING_BUDGET))
    for wanted in dict.fromkeys(hooks):
        encoder = hooked_clip(clip, wanted)
        for index in (index for index, needed in enumerate(hooks) if needed == wanted):
            comfy.model_management.throw_exception_if_processing_interrupted()
            if not (found := cache.get(key := (texts[index], *(hook.hook_ref for hook in wanted)))):
                found = _Encoding(encoder.encode_from_tokens_scheduled(encoder.tokenize(texts[index])))
                cache.put(key, found, psutil.virtual_memory().available)
            encodings[index] = found.conditioning
            progress.update(1)
    return [encodings[index] for index in range(len(texts))]


def book_in(conds: Iterable[Cond]) -> Book | None:
    return next((cond[BOOK] for cond in conds if BOOK in cond), None)


def book_of(conditioning: Conditioning | None) -> Book | None:
    return book_in(values for _, values in conditioning or ())


def show_pages(conditioning: Conditioning, **changes: Any) -> Conditioning:
    """The conditioning with its book changed, and its rows in that book's order."""
    changed: dict[Book, Book] = {}
    picked = []
    for tensor, values in conditioning:
        if (old := values.get(BOOK)) is not None:
            new = changed.setdefault(old, replace(old, **changes))
            rows = [*(old.rows[index][0] for index in new.rows), *range(len(new.rows), new.row_count)]
            tensor, values = tensor if rows == sorted(rows) else tensor[rows], {**values, BOOK: new}
            if values.get("pooled_output") is not None:
                values["pooled_output"] = values["pooled_output"][rows]
        picked.append([tensor, values])
    return picked


def plain_prompt(conditioning: Conditioning, book: Book, page: int) -> Conditioning:
    """One page's prompt, as any node takes it."""
    plain = []
    for tensor, values in conditioning:
        story = values.get(BOOK)
        row = (story or book).rows[page][0]
        kept = without(values, BOOK, "hooks", *OF_A_PAGE, *["model_conds"] * bool(story))
        kept |= story.extras.get(page, {}) if story else {}
        if hooks := hooks_for(values, book.hooks, book.story.hooks_of(book.story.pages[page].names)):
            kept["hooks"] = group_of(hooks)
        if (pooled := kept.get("pooled_output")) is not None:
            kept["pooled_output"] = pooled[row % len(pooled)][None]
        if story or not is_regional(values):
            plain.append([story.prompt_in(tensor, page) if story else tensor[row % len(tensor)][None], kept])
    return plain
