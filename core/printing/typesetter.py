"""Typesetting with typst, which shapes every script and takes each letter from a font that has it."""

from __future__ import annotations

import io
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import SamecastError, imported
from .document import INCH, Document, Size, Words

_SOURCE = Path(__file__).with_name("lettering.typ")
_FONT_FILES = (".ttf", ".otf", ".ttc", ".otc")
# typst brings this one along, so a book in Latin letters looks the same on every computer.
_USUAL_FONT = "Libertinus Serif"
# Good text faces for other scripts, on Linux, Windows and macOS. After them typst tries every font.
_OTHER_FONTS = (
    *("Noto Naskh Arabic", "Noto Serif Hebrew", "Noto Serif Devanagari", "Noto Serif CJK SC"),
    *("Times New Roman", "Nirmala UI", "Microsoft YaHei", "Kohinoor Devanagari", "PingFang SC"),
)
_MEASURED_AT_ONCE = 8
_UNSEEN = ("Zs", "Zl", "Zp", "Cc", "Cf")
_VARIATION = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_EACH_LETTER = b"#for letter in json(bytes(sys.inputs.data)) { par(letter) }"
_NOT_SHOWN = re.compile(r'`"(?:\\u\{(\w+)\}|(.))"` could not be displayed')


class Typesetter:
    def __init__(self, folder: Path, font: str, node: str) -> None:
        """Fonts come from the system and from `folder`. `font` is a family or a file's name, and goes first."""
        self._typst = imported("typst", node)
        files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in _FONT_FILES)
        self._fonts, self._lacks = _fonts_of(folder, tuple((path, path.stat().st_mtime) for path in files))
        self._families = [*self._chosen(font, node), _USUAL_FONT, *_OTHER_FONTS]

    def _chosen(self, font: str, node: str) -> list[str]:
        """Finds the font's family. Only a file's name counts, so a stranger's workflow cannot point at any path."""
        name = Path(font.strip().strip('"\u201c\u201d').replace("\\", "/")).name.casefold()
        for face in self._fonts.fonts() if name else ():
            if name == face.family.casefold() or (face.path and name == Path(face.path).name.casefold()):
                return [face.family]
        if name:
            raise SamecastError(
                f"{node}: cannot open that font, so put its .ttf or .otf file in ComfyUI's input folder and name it."
            )
        return []

    def missing(self, texts: Iterable[str]) -> set[str]:
        """The letters that no font has."""
        letters = {letter for text in texts for letter in text if unicodedata.category(letter) not in _UNSEEN}
        if new := [letter for letter in letters if letter not in self._lacks and not _VARIATION.match(letter)]:
            self._lacks |= dict.fromkeys(new, False) | dict.fromkeys(self._not_shown(new), True)
        return {letter for letter in letters if self._lacks.get(letter)}

    def _not_shown(self, letters: list[str]) -> list[str]:
        """The letters that typst cannot draw. It draws a silent box, but under PDF/A its errors quote each one."""
        try:
            self._compiler(_EACH_LETTER, letters).compile(pdf_standards="a-2b")
        except self._typst.TypstError as error:
            return [chr(int(code, 16)) if code else letter for code, letter in _NOT_SHOWN.findall(error.diagnostic)]
        return []

    def measure(self, asked: Iterable[tuple[Words, float]]) -> dict[tuple[Words, float], Size]:
        """The size of each text when it is set in a column of the width that comes with it."""
        asked, sizes = list(dict.fromkeys(asked)), []
        for start in range(0, len(asked), _MEASURED_AT_ONCE):
            some = [(asdict(words), width) for words, width in asked[start : start + _MEASURED_AT_ONCE]]
            sizes += json.loads(self._lettering(measured=some).query("<sizes>", field="value", one=True))
            # typst keeps every layout that it has made, and drops old ones only when it compiles.
            self._compiler(b"", None).compile(format="svg")
        return {request: (width, height) for request, (width, height) in zip(asked, sizes, strict=True)}

    def strips(self, texts: Sequence[Words], width: int) -> list[Image.Image]:
        """Draws each text as a picture of that width, at a pixel to the point."""
        return _opened(self._lettering(strips=list(map(asdict, texts)), width=width).compile(format="png", ppi=INCH))

    def write_pdf(self, document: Document, pictures: Path, path: Path) -> None:
        """Writes the PDF. The `pictures` folder holds each picture as `ROW.pdf`."""
        self._lettering(pictures, **asdict(document)).compile(output=path, format="pdf", pdf_tags=False)

    def images(self, document: Document, pictures: Path, dpi: float) -> list[Image.Image]:
        return _opened(self._lettering(pictures, **asdict(document)).compile(format="png", ppi=dpi))

    def _lettering(self, root: Path | None = None, **data: Any) -> Any:
        return self._compiler(_SOURCE.read_bytes(), {"fonts": self._families, **data}, root)

    def _compiler(self, source: bytes, data: Any, root: Path | None = None) -> Any:
        """A compiler that reads nothing outside `root`. It imports no package, so it never asks the network."""
        inputs = {"data": json.dumps(data)}
        return self._typst.Compiler(source, root or _SOURCE.parent, self._fonts, sys_inputs=inputs)


@lru_cache(1)
def _fonts_of(folder: Path, _files: tuple[tuple[Path, float], ...]) -> tuple[Any, dict[str, bool]]:
    """The fonts, and a cache of which letters they lack. A new or changed file starts both afresh."""
    import typst

    return typst.Fonts(font_paths=[folder]), {}


def _opened(files: bytes | list[bytes]) -> list[Image.Image]:
    return [Image.open(io.BytesIO(content)) for content in ([files] if isinstance(files, bytes) else files)]


def lacking(letters: Iterable[str]) -> str:
    """The part of an error message that names letters which no font has."""
    named = ", ".join(f"{letter} (U+{ord(letter):04X})" for letter in sorted(letters)[:4])
    return f"no font has {named}, so put one that has it in ComfyUI's input folder, or take it out"
