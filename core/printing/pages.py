"""What is printed of each page, and on what paper."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import SamecastError
from ..story.pages import Page
from ..story.ranges import page_list
from .document import GREY, INCH, Box, Sheet, Size, Text, Words
from .typesetter import Typesetter

_MILLIMETRE = INCH / 25.4
PAPERS: dict[str, Size] = {
    **{
        f"{width:g} x {height:g} in": (width * INCH, height * INCH)
        for width, height in ((8.5, 8.5), (8.25, 8.25), (8, 10), (8.25, 6), (11, 8.5), (6.625, 10.25))
    },
    "Letter": (8.5 * INCH, 11 * INCH),
    "A4": (210 * _MILLIMETRE, 297 * _MILLIMETRE),
    "A5": (148 * _MILLIMETRE, 210 * _MILLIMETRE),
}
# Inches between text and trim, from each number of pages on. A thick book needs a deep gutter.
_MARGINS = {0: 0.5, 301: 0.625, 501: 0.75, 701: 0.875}
_TITLE_SIZES = (40, 30, 22, 16)


@dataclass(frozen=True)
class Printed:
    page: Page
    # Its picture's width and height, before any stretching.
    pixels: tuple[int, int]
    # A map of the picture: each spot holds an index into the page's names, or -1. None if that is not known.
    labels: NDArray[np.int64] | None = None

    @property
    def aspect(self) -> float:
        return self.pixels[0] / self.pixels[1]


class Fitted(NamedTuple):
    words: Words
    width: float
    height: float


@dataclass(frozen=True)
class Job:
    title: str
    author: str
    pages: Sequence[Printed]
    paper: Size
    rtl: bool
    typesetter: Typesetter

    @cached_property
    def aspect(self) -> float:
        """The usual picture's width over its height."""
        return statistics.mode(
            [printed.aspect for printed in self.pages if not printed.page.tags.size]
            or [printed.aspect for printed in self.pages]
        )

    def safe_area(self, sheets: int) -> Box:
        return Box(0, 0, *self.paper).inset(INCH * max(margin for least, margin in _MARGINS.items() if sheets >= least))

    def largest(self, texts: Sequence[str], sizes: Sequence[float], room: Size, centred: bool) -> list[Fitted | None]:
        """Each text at the first of `sizes` at which it fits."""
        tries = [[Words.of(text, size, centred) for size in sizes] for text in texts]
        measured = self.typesetter.measure((words, room[0]) for versions in tries for words in versions)
        fitted = ([Fitted(words, *measured[words, room[0]]) for words in versions] for versions in tries)
        return [next((fit for fit in fits if fit.height <= room[1]), None) for fits in fitted]

    def title_sheet(self, area: Box) -> Sheet:
        room = (area.width, area.height / 2.5)
        (title,) = self.largest([self.title], _TITLE_SIZES, room, centred=True)
        (author,) = self.largest([self.author], (16, 12), room, centred=True)
        if not title or not author:
            raise SamecastError("Print Book: the title or the author does not fit on the title page, so shorten it.")
        middle, byline = area.centre[1], Words.of(self.author, author.words.size, True, GREY)
        return [
            Text(Box(area.x, middle - title.height, area.width, title.height), title.words),
            Text(Box(area.x, middle + 24, area.width, author.height), byline),
        ]


def refuse_too_long(numbers: Sequence[int], mend: str) -> None:
    if numbers:
        raise SamecastError(
            f"Print Book: the words of {page_list(numbers)} do not fit at a size that can be read, so shorten them, "
            f"split the page, or {mend}."
        )


def grid(area: Box, count: int, aspect: float, gap: float, below: float, rtl: bool) -> list[Box]:
    """`count` cells in reading order, each for the largest picture that leaves `below` under it."""

    def picture_width(columns: int) -> float:
        rows = -(-count // columns)
        width, height = (area.width + gap) / columns - gap, (area.height + gap) / rows - gap - below
        return min(width, height * aspect)

    columns = max(range(1, count + 1), key=picture_width)
    rows, width = -(-count // columns), picture_width(columns)
    height = (area.height + gap) / rows - gap
    left = area.x + (area.width - columns * (width + gap) + gap) / 2
    places = ((columns - 1 - at % columns if rtl else at % columns, at // columns) for at in range(count))
    return [Box(left + column * (width + gap), area.y + row * (height + gap), width, height) for column, row in places]
