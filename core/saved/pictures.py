"""A page's PNG file, and what it says of how the picture was made."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

_NOTE = "samecast"
# Drawing a page beside other pages can change a pixel's rounding by this much, out of 255.
_ROUNDING = 2


class Finish(IntEnum):
    """How finished a picture is. It replaces the book's page only if it is at least as finished."""

    DRAWN = 0
    # Upscaled or detailed in the graph that drew it.
    WORKED = 1
    # Made from a saved picture, or changed in another program.
    RETOUCHED = 2


class Stored(NamedTuple):
    picture: Image.Image
    finish: Finish
    recipe: str


def as_png(picture: Image.Image, finish: Finish, recipe: str, texts: Mapping[str, str]) -> bytes:
    notes, file = PngInfo(), io.BytesIO()
    for name, text in {**texts, _NOTE: f"{_note(picture, finish)} {recipe}".strip()}.items():
        notes.add_text(name, text)
    picture.save(file, "PNG", pnginfo=notes, compress_level=4)
    return file.getvalue()


def read_png(path: Path) -> Stored | None:
    """Reads a page's file, or returns None if it is damaged."""
    try:
        with Image.open(path) as picture:
            picture.load()
    except (OSError, SyntaxError, ValueError):
        return None
    note = str(picture.info.get(_NOTE))
    said = next((finish for finish in Finish if note.startswith(finish.name.lower())), Finish.RETOUCHED)
    _, holds, recipe = note.partition(_note(picture, said))
    return Stored(picture, said if holds else Finish.RETOUCHED, recipe.strip())


def _note(picture: Image.Image, finish: Finish) -> str:
    """The note stored in a PNG. Another program may keep it, so it holds a hash of the pixels that it describes."""
    return f"{finish.name.lower()} {hashlib.sha256(picture.tobytes()).hexdigest()[:16]}"


def are_alike(first: Image.Image, second: Image.Image, exactly: bool) -> bool:
    if (first.size, first.mode) != (second.size, second.mode):
        return False
    return bool(np.abs(np.asarray(first, np.int16) - np.asarray(second)).max() <= (0 if exactly else _ROUNDING))


def on_white(picture: Image.Image) -> Image.Image:
    if picture.mode == "RGB":
        return picture
    # Pillow would clip 16-bit grey.
    picture = picture.point(lambda value: value / 257) if picture.mode == "I;16" else picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")
