"""A story of mixed sizes goes through the graph as a list, with one part for each size. These put it together again.

A node that takes lists gets every input as one. Lists that are no parts of one story still run it once for each.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ..core.book.book import Book
from ..host.prompts import book_of
from .inputs import masks_for, story_in

Inputs = dict[str, Any]
Lists = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Gathered:
    """A story put together again. It has a picture, and perhaps a mask, for each page that its book shows."""

    book: Book
    images: Sequence[Tensor]
    masks: Sequence[Tensor] | None
    # The node's other inputs.
    settings: Inputs


def each(lists: Lists) -> list[Inputs]:
    """The inputs of each run, as the host runs a node that takes no lists."""
    count = max(map(len, lists.values())) if all(lists.values()) else 0
    return [{name: values[min(at, len(values) - 1)] for name, values in lists.items()} for at in range(count)]


def stories(lists: Lists) -> Iterator[list[Inputs]]:
    """Each story's parts."""
    parts: list[Inputs] = []
    for inputs in each(lists):
        if parts and not all(_goes_with(book_of(inputs["positive"]), book_of(part["positive"])) for part in parts):
            yield parts
            parts = []
        parts.append(inputs)
    yield from [parts] * bool(parts)


def gathered(lists: Lists, node: str) -> Iterator[Gathered]:
    for parts in stories({**lists, "images": _by_part(lists["images"], lists["positive"])}):
        books = [story_in(part["positive"], node, part["images"]) for part in parts]
        images, masks = dict[int, Tensor](), dict[int, Tensor]()
        for book, part in zip(books, parts, strict=True):
            images.update(zip(book.shown, part["images"], strict=True))
            if (given := masks_for(part.get("masks"), len(book.shown), node)) is not None:
                masks.update(zip(book.shown, itertools.cycle(given)))
        shown = tuple(sorted(images) if len(parts) > 1 else images)
        settings = {name: value for name, value in parts[0].items() if name not in ("images", "positive", "masks")}
        in_order = [masks[page] for page in shown] if masks else None
        yield Gathered(replace(books[0], shown=shown), [images[page] for page in shown], in_order, settings)


def _by_part(batches: Sequence[Tensor], positives: Sequence[Any]) -> Sequence[Any]:
    """After Page Prompts the pages come one by one."""
    counts = [len(book.shown) if (book := book_of(positive)) else 0 for positive in positives]
    if len(batches) <= len(counts) or sum(counts) != sum(map(len, batches)):
        return batches
    images = itertools.chain(*batches)
    return [list(itertools.islice(images, count)) for count in counts]


def _goes_with(new: Book | None, old: Book | None) -> bool:
    if not new or not old or new.story is not old.story or new.variation != old.variation:
        return False
    return new.size_of(new.shown[0]) != old.size_of(old.shown[0])
