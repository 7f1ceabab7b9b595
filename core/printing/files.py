"""A laid-out document as a PDF, a CBZ or previews."""

from __future__ import annotations

import math
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from PIL import Image

from ..errors import imported
from ..story.ranges import page_list
from .document import INCH, Document, Placed
from .pages import Printed
from .typesetter import Typesetter

PRINT_DPI = 300
# Without colour subsampling, the loss at this quality does not show on paper.
_JPEG = {"quality": 95, "subsampling": 0}
_SCREEN_DPI = 150
_PREVIEW_SIDE, _PREVIEWS = 500, 6


def stage(picture: Image.Image, path: Path) -> None:
    """Saves a picture as a PDF. typst copies those in as they are, but holds JPEGs and PNGs decoded."""
    picture.save(path, "PDF", **_JPEG)


def write_pdf(document: Document, typesetter: Typesetter, pictures: Path, pages: Sequence[Printed], path: Path) -> None:
    """typst holds several times a PDF's size, so it sets stand-ins. Each picture then goes in as it is written."""
    pypdf = imported("pypdf", "Print Book")
    (stand_ins := pictures / "stand-ins").mkdir()
    for row, printed in enumerate(pages):
        # A stand-in has its picture's shape, and its width in pixels says which that is.
        dpi = ((row + 1) / printed.aspect, 1)
        Image.new("RGB", (row + 1, 1)).save(stand_ins / f"{row}.pdf", "PDF", dpi=dpi)
    typesetter.write_pdf(document, stand_ins, stand_ins / "book.pdf")

    def images_in(holder: Any) -> Iterator[Any]:
        for found in (known.get_object() for known in holder["/Resources"].get("/XObject", {}).values()):
            yield from [found] if found["/Subtype"] == "/Image" else images_in(found)

    def write_picture(row: int, stream: Any, *_: Any) -> None:
        with pypdf.PdfReader(pictures / f"{row}.pdf") as staged:
            next(images_in(staged.pages[0])).write_to_stream(stream)

    book = pypdf.PdfWriter(clone_from=stand_ins / "book.pdf")
    book.pdf_header = "%PDF-1.7"
    # A coloured letter may be a picture too, but not one pixel high.
    for image in (image for page in book.pages for image in images_in(page) if image["/Height"] == 1):
        image.write_to_stream = partial(write_picture, image["/Width"] - 1)
    book.write(path)


def resolutions(document: Document, pages: Sequence[Printed]) -> list[float]:
    """Each picture's dots to the inch."""
    boxes = {item.picture: item.box for sheet in document.sheets for item in sheet if isinstance(item, Placed)}
    return [
        INCH * min(printed.pixels[0] / boxes[row].width, printed.pixels[1] / boxes[row].height)
        for row, printed in enumerate(pages)
    ]


def resolution_notes(document: Document, pages: Sequence[Printed]) -> Iterator[str]:
    """Yields a note on the resolution of each size of picture, measured where it is printed largest.

    It goes by a picture's detail, to which stretching adds nothing.
    """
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
