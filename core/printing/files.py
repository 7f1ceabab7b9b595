"""A laid-out document as a PDF, a CBZ or previews."""

from __future__ import annotations

import contextlib
import math
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from ..story.ranges import page_list
from .document import INCH, Document, Placed
from .pages import Printed
from .typesetter import Typesetter

PRINT_DPI = 300
# Without colour subsampling, the loss at this quality does not show on paper.
_JPEG = {"quality": 95, "subsampling": 0}
_SCREEN_DPI = 150
_PREVIEW_SIDE, _PREVIEWS = 500, 6


@contextlib.contextmanager
def staged(pictures: Iterable[Image.Image]) -> Iterator[Path]:
    """Yields a folder of the pictures as PDFs. typst copies those in as they are, but holds JPEGs and PNGs decoded."""
    with tempfile.TemporaryDirectory(prefix="samecast-") as folder:
        for row, picture in enumerate(pictures):
            picture.save(Path(folder, f"{row}.pdf"), "PDF", **_JPEG)
        yield Path(folder)


def resolutions(document: Document, pages: Sequence[Printed]) -> list[float]:
    """Each picture's dots to the inch."""
    boxes = {item.picture: item.box for sheet in document.sheets for item in sheet if isinstance(item, Placed)}
    return [
        INCH * min(printed.pixels[0] / boxes[row].width, printed.pixels[1] / boxes[row].height)
        for row, printed in enumerate(pages)
    ]


def resolution_notes(document: Document, pages: Sequence[Printed]) -> Iterator[str]:
    """Yields a note on the resolution of each size of picture, measured where it is printed largest."""
    sizes = defaultdict(list)
    for printed, dpi in zip(pages, resolutions(document, pages), strict=True):
        sizes[printed.pixels].append((dpi, printed.page.number))
    for pixels, found in sizes.items():
        dpi, size = min(found)[0], f"{pixels[0]}x{pixels[1]} pixels"
        which = (
            "The pictures are" if len(sizes) == 1 else f"On {page_list(number for _, number in found)} the picture is"
        )
        width, height = (math.ceil(side * PRINT_DPI / dpi) for side in pixels)
        mend = f" A printer wants {PRINT_DPI}, so upscale to {width}x{height}." * (round(dpi) < PRINT_DPI)
        yield f"{which} {size}, which is {round(dpi)} dpi on paper.{mend}"


def write_cbz(document: Document, typesetter: Typesetter, pictures: Path, dpi: float, path: Path) -> None:
    info = ElementTree.Element("ComicInfo")
    ElementTree.SubElement(info, "Title").text = document.title
    ElementTree.SubElement(info, "Manga").text = "YesAndRightToLeft" if document.rtl else "No"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ComicInfo.xml", ElementTree.tostring(info, "utf-8"))
        for number, sheet in enumerate(document.sheets, 1):
            (image,) = typesetter.images(
                replace(document, sheets=[sheet]), pictures, min(max(dpi, _SCREEN_DPI), PRINT_DPI)
            )
            with archive.open(f"{number:04}.jpg", "w") as entry:
                image.convert("RGB").save(entry, "JPEG", **_JPEG)


def previews(document: Document, typesetter: Typesetter, pictures: Path) -> list[Image.Image]:
    dpi = INCH * _PREVIEW_SIDE / max(document.width, document.height)
    return typesetter.images(replace(document, sheets=document.sheets[:_PREVIEWS]), pictures, dpi)
