"""Fonts and line breaks for captions."""

from __future__ import annotations

import contextlib
import unicodedata
from collections.abc import Iterator
from functools import cached_property

from PIL import ImageFont

from ..errors import SamecastError

Font = ImageFont.FreeTypeFont

# Fonts with many scripts that Linux, Windows and macOS ship. Pillow finds them by file name.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "segoeui.ttf",
    "Arial Unicode.ttf",
    "NotoSansCJK-Regular.ttc",
    "msyh.ttc",
    "YuGothR.ttc",
    "malgun.ttf",
    "Nirmala.ttf",
    "LeelawUI.ttf",
)
_NO_GLYPH = "\U0010ffff"
_NEVER_FIRST = "\u3001\u3002\uff0c\uff01\uff1f\u300d\u300f\uff09"


class Fonts:
    """The user's font, or else the first of Pillow's own and the system's that has all of a caption's letters."""

    def __init__(self, chosen: str | None, size: int) -> None:
        self._size = size
        self._chosen = chosen
        try:
            first = ImageFont.truetype(chosen, size) if chosen else ImageFont.load_default(size)
        except OSError as error:
            raise SamecastError(
                "Story Sheet: cannot open that font, so put a .ttf or .otf file in ComfyUI's input folder and give "
                "its name."
            ) from error
        assert isinstance(first, Font)
        self._first = first

    def covering(self, text: str, where: str) -> Font:
        for font in self._candidates():
            if not _missing(font, text):
                return font
        raise SamecastError(
            f"Story Sheet: {'the' if self._chosen else 'no'} font {'lacks' if self._chosen else 'here has'} "
            f"'{_missing(self._first, text)[:8]}' for {where}, so put one that has it in ComfyUI's input "
            "folder and give its name as font."
        )

    def _candidates(self) -> Iterator[Font]:
        yield self._first
        if not self._chosen:
            yield from self._system

    @cached_property
    def _system(self) -> list[Font]:
        fonts = []
        for name in _SYSTEM_FONTS:
            with contextlib.suppress(OSError):
                fonts.append(ImageFont.truetype(name, self._size))
        return fonts


def _missing(font: Font, text: str) -> str:
    blank = bytes(font.getmask(_NO_GLYPH))
    letters = (letter for letter in dict.fromkeys(text) if unicodedata.category(letter) not in ("Zs", "Cf"))
    return "".join(letter for letter in letters if bytes(font.getmask(letter)) == blank)


def wrap(text: str, font: Font, width: float) -> list[str]:
    """Breaks at spaces, and between letters where a script has no spaces or a word is wider than the line."""
    lines, line = [], ""
    for letter in text:
        attached = letter in _NEVER_FIRST or unicodedata.category(letter)[0] == "M"
        if line and letter != " " and not attached and font.getlength(line + letter) > width:
            whole, space, rest = line.rpartition(" ")
            if not space or unicodedata.east_asian_width(letter) in "WF":
                whole, rest = line.rstrip(), ""
            lines.append(whole)
            line = rest
        line += letter
    return [*lines, line]
