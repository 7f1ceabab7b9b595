"""A version's picture and mask, as files."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps
from PIL.PngImagePlugin import PngInfo

# Drawing a page beside other pages can change a pixel's rounding by this much, out of 255.
_ROUNDING = 2
# How far two pictures' aspects may differ, since sides are rounded when a page is enlarged.
_SAME_SHAPE = 0.02


def as_png(picture: Image.Image, texts: Mapping[str, str]) -> bytes:
    notes, file = PngInfo(), io.BytesIO()
    for name, text in texts.items():
        notes.add_text(name, text)
    picture.save(file, "PNG", pnginfo=notes, compress_level=4)
    return file.getvalue()


def labels_as_png(labels: NDArray[np.int64]) -> bytes:
    """0 is the background, 1 the first character, and so on."""
    return as_png(Image.fromarray((labels.clip(-1, 254) + 1).astype(np.uint8)), {})


def read_picture(path: Path) -> Image.Image | None:
    """Reads a file the right way up, or returns None if it is missing or damaged."""
    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def as_seen(picture: Image.Image) -> Image.Image:
    """The picture in sRGB, on white."""
    profile, is_colour = picture.info.get("icc_profile"), picture.mode in ("RGB", "RGBA", "P")
    if picture.mode != "RGB":
        # Pillow would clip 16-bit grey.
        picture = picture.point(lambda value: value / 257) if picture.mode == "I;16" else picture
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        picture = picture.convert("RGB")
    if profile and is_colour:
        # A viewer too shows a picture as it is, if its profile is damaged.
        with contextlib.suppress(ImageCms.PyCMSError):
            picture = ImageCms.profileToProfile(picture, io.BytesIO(profile), ImageCms.createProfile("sRGB")) or picture
    return picture


def are_alike(first: Image.Image, second: Image.Image, exactly: bool = False) -> bool:
    if (first.size, first.mode) != (second.size, second.mode):
        return False
    return bool(np.abs(np.asarray(first, np.int16) - np.asarray(second)).max() <= (0 if exactly else _ROUNDING))


def have_one_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _SAME_SHAPE
