"""What a layout hands to the typesetter: sheets of pictures and text, each in its place."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]
Size = tuple[float, float]

INCH = 72
BLACK, GREY = "#000000", "#595959"


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    def inset(self, by: float) -> Box:
        return Box(self.x + by, self.y + by, self.width - 2 * by, self.height - 2 * by)

    def holding(self, aspect: float, down: float = 0.5) -> Box:
        """The largest box inside that is `aspect` times as wide as high. `down` is 0 for the top, 1 for the bottom."""
        width = min(self.width, self.height * aspect)
        height = width / aspect
        return Box(self.x + (self.width - width) / 2, self.y + (self.height - height) * down, width, height)


@dataclass(frozen=True)
class Paragraph:
    # Pieces of text, each with its ink.
    runs: tuple[tuple[str, str], ...]
    rtl: bool


@dataclass(frozen=True)
class Words:
    paragraphs: tuple[Paragraph, ...]
    size: float
    # If not centred, each paragraph is flush with the side where its reading starts.
    centred: bool = False

    @classmethod
    def of(cls, text: str, size: float, centred: bool = False, ink: str = BLACK, label: str = "") -> Words:
        """A paragraph for each line. `label` stands before the first, in grey."""
        runs = [(((f"{label}  ", GREY),) * bool(label and not at), line) for at, line in enumerate(text.split("\n"))]
        return cls(
            tuple(Paragraph((*start, (line, ink)), reads_right_to_left(line)) for start, line in runs), size, centred
        )


@dataclass(frozen=True)
class Text:
    box: Box
    words: Words
    # Text with padding is drawn on a white background.
    padding: float = 0
    radius: float = 0
    outlined: bool = False
    tail: tuple[Point, ...] = ()


@dataclass(frozen=True)
class Placed:
    """A picture, by its row. It fills its box, and what stands out is cut off."""

    box: Box
    picture: int
    outlined: bool = False


Sheet = list[Text | Placed]


@dataclass(frozen=True)
class Document:
    title: str
    width: float
    height: float
    sheets: Sequence[Sheet]
    # How far the paper runs past the trim at the top, the bottom and the outer edge.
    bleed: float = 0
    # Whether the book is bound on the right.
    rtl: bool = False
    notes: Sequence[str] = field(default_factory=list)


def reads_right_to_left(text: str) -> bool:
    """Judges by most of the letters, so that a line may open with a foreign name."""
    kinds = [unicodedata.bidirectional(letter) for letter in text]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")
