"""Writing a run's seeds and anchors into the story, so that later edits redraw nothing else."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from ..book.book import Book
from ..sharing.lineup import Lineup
from ..story.story import Story

_SEED_TAG = re.compile(r" ?\[\s*seed\s*[:=]?\s*\d+\s*\]", re.IGNORECASE)


@dataclass(frozen=True)
class Pin:
    """A page is known by its text, so that a pin still finds it after lines have moved."""

    text: str
    repeat: int
    # None for an anchor that this run did not need.
    seed: int | None
    anchor: bool

    def as_json(self) -> dict[str, object]:
        # JavaScript would round a large number.
        return {**asdict(self), "seed": None if self.seed is None else str(self.seed)}


def pins_of(book: Book, lineup: Lineup) -> list[Pin]:
    seeds = {picture.page: picture.seed for picture in lineup.pictures if picture.page is not None}
    seeds |= {picture.page: picture.seed for picture in lineup.shown if picture.page is not None}
    anchors = {index for pages in lineup.anchors.values() for index in pages}
    return [
        Pin(text=page.text, repeat=page.repeat, seed=seeds.get(index), anchor=index in anchors)
        for index, page in enumerate(book.story.pages)
        if index in seeds or index in anchors
    ]


def write_pins(text: str, story: Story, pins: Iterable[Pin]) -> tuple[str, int]:
    """`text`, which `story` was read from, with tags added, and how many pages were found."""
    by_page = {(pin.text.casefold(), pin.repeat): pin for pin in pins}
    lines, found = text.splitlines(keepends=True), 0
    for page in story.pages:
        if pin := by_page.get((page.text.casefold(), page.repeat)):
            found += 1
            typed = lines[page.line - 1]
            line = typed.splitlines()[0]
            ending = typed[len(line) :]
            if pin.seed is not None and page.tags.seed != pin.seed:
                line = f"{_SEED_TAG.sub('', line).rstrip()} [seed {pin.seed}]"
            if pin.anchor and not page.tags.anchor:
                line = f"{line.rstrip()} [anchor]"
            lines[page.line - 1] = line + ending
    return "".join(lines), found
