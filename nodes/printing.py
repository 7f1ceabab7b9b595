"""The Print Book node."""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.utils
import folder_paths
import torch
from comfy_api.latest import io, ui

from ..core import limits
from ..core.errors import SamecastError, check_range, imported
from ..core.output.pictures import to_tensor
from ..core.printing.comic import comic
from ..core.printing.document import Document, reads_right_to_left
from ..core.printing.files import PRINT_DPI, previews, resolution_notes, resolutions, write_cbz, write_pdf
from ..core.printing.pages import PAPERS, Job, Printed
from ..core.printing.picture_book import CAPTIONS, picture_book
from ..core.printing.storyboard import storyboard
from ..core.printing.typesetter import Typesetter, lacking
from ..core.saved.editions import write_edition
from ..core.saved.files import check_room, explaining
from ..core.saved.keys import digest
from ..core.story.pages import Page
from ..core.story.text import tidy
from .folders import GRAPH, output_folder
from .inputs import CATEGORY, font_input, refusal, shown_together, typed, typesetter_for
from .printed import Pictures, pages_to_print

_NODE = "Print Book"
_BOOK, _COMIC, _CBZ, _STORYBOARD = "picture book", "comic", "comic as CBZ", "storyboard"
_USUAL, _AUTOMATIC, _RIGHT_TO_LEFT = "usual", "by the words", "right to left"
_USUAL_PAPERS = {_BOOK: "8.5 x 8.5 in", _COMIC: "6.625 x 10.25 in", _CBZ: "6.625 x 10.25 in", _STORYBOARD: "A4"}
_MOST_PANELS = 12
_FOLDER = Path("samecast", "print")


class PrintBook(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastPrintBook",
            display_name=_NODE,
            category=CATEGORY,
            description="Lays the pages out as a picture book, a comic or a storyboard, in a file for the printer.",
            inputs=[
                io.Conditioning.Input("positive", tooltip="The story, or the picked pages, for captions and speech."),
                io.String.Input("title", default="My Book", tooltip="For the title page, and the file's name."),
                io.Image.Input(
                    "images", optional=True, tooltip="The finished pages, if they are not to come from book."
                ),
                io.Mask.Input("masks", optional=True, tooltip="With images: their masks, to keep words off the faces."),
                io.Combo.Input(
                    "layout", list(_USUAL_PAPERS), default=_BOOK, optional=True, tooltip="The kind of book."
                ),
                io.Combo.Input(
                    "size", [_USUAL, *PAPERS], default=_USUAL, optional=True, tooltip="The page, once it is trimmed."
                ),
                io.Combo.Input(
                    "captions",
                    list(CAPTIONS),
                    default=CAPTIONS[0],
                    optional=True,
                    tooltip="Where a picture book's caption stands to its picture.",
                ),
                io.Int.Input(
                    "panels",
                    default=6,
                    min=1,
                    max=_MOST_PANELS,
                    optional=True,
                    tooltip="Pictures a page, in a comic or a storyboard.",
                ),
                io.Combo.Input(
                    "reading",
                    [_AUTOMATIC, "left to right", _RIGHT_TO_LEFT],
                    default=_AUTOMATIC,
                    optional=True,
                    tooltip="The order of pages, panels and balloons.",
                ),
                io.String.Input("author", default="", optional=True, tooltip="Goes under the title."),
                font_input(),
                io.String.Input(
                    "book", default="", optional=True, tooltip="The folder to print. Link it from Draw Book."
                ),
            ],
            hidden=GRAPH,
            is_input_list=True,
            is_output_node=True,
        )

    @classmethod
    def validate_inputs(cls, title: Any, author: Any = "", font: Any = "") -> bool | str:
        """Checks the title, author, font and disk before anything is drawn. What is linked is not known yet."""
        title, author, font = map(typed, (title, author, font))

        def check() -> None:
            _headings("_" if title is None else title, author or "", typesetter_for(font, _NODE))
            imported("pypdf", _NODE)
            check_room(output_folder() / _FOLDER, 0, _NODE)

        return refusal(check)

    @classmethod
    def fingerprint_inputs(cls, book: Any = "", **_: Any) -> float:
        """A folder can change. The host takes two NaNs as different."""
        return 0.0 if typed(book) == "" else float("nan")

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        with explaining(_NODE, "the printed book"):
            return io.NodeOutput(ui=shown_together(cls._print(*found) for found in pages_to_print(cls, lists, _NODE)))

    @classmethod
    def _print(cls, pictures: Pictures, settings: dict[str, Any]) -> dict[str, Any]:
        document, typesetter, suffix = cls._laid_out(pictures.pages, **settings)
        pages, progress = pictures.pages, comfy.utils.ProgressBar(len(pictures.pages))
        # A screen needs no more pixels than a picture has.
        scales = [max(PRINT_DPI / dpi, 1) if suffix == "pdf" else 1 for dpi in resolutions(document, pages)]
        nbytes = sum(math.prod(printed.pixels) * scale**2 for printed, scale in zip(pages, scales, strict=True)) / 2
        for place in (output_folder(), temp := Path(folder_paths.get_temp_directory())):
            check_room(place, nbytes, _NODE)
        # The host empties this folder when it starts, so a killed print leaves nothing.
        temp.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="samecast-", dir=temp) as scratch:
            staged = Path(scratch)
            for row, scale in enumerate(scales):
                comfy.model_management.throw_exception_if_processing_interrupted()
                pictures.stage(row, scale, staged / f"{row}.pdf")
                progress.update(1)

            def write(path: Path) -> None:
                if suffix == "cbz":
                    write_cbz(document, typesetter, staged, min(resolutions(document, pages)), path)
                else:
                    write_pdf(document, typesetter, staged, pages, path)

            edition = pictures.book and digest(pictures.book, settings)
            content = pictures.book and digest(pictures.versions, asdict(document))
            path = write_edition(output_folder() / _FOLDER, document.title, suffix, write, edition, content)
            shown = torch.cat([to_tensor(page.convert("RGB")) for page in previews(document, typesetter, staged)])
        file = {"filename": path.name, "subfolder": _FOLDER.as_posix(), "type": "output"}
        made = f"Made {(_FOLDER / path.name).as_posix()}, of {len(document.sheets)} pages."
        enlarged = [f"The file has them enlarged to {PRINT_DPI} dpi, which adds no detail."]
        notes = [*resolution_notes(document, pages), *enlarged * bool(pictures.book and max(scales) > 1.01)]
        report = "\n".join([made, *notes, *document.notes])
        return {**ui.PreviewImage(shown).as_dict(), "samecast_report": [report], "samecast_file": [file]}

    @staticmethod
    def _laid_out(
        printed: Sequence[Printed],
        title: str,
        layout: str = _BOOK,
        size: str = _USUAL,
        captions: str = CAPTIONS[0],
        panels: int = 6,
        reading: str = _AUTOMATIC,
        author: str = "",
        font: str = "",
    ) -> tuple[Document, Typesetter, str]:
        """The document, its typesetter, and its file's suffix."""
        check_range(_NODE, "panels", panels, 1, _MOST_PANELS)
        typesetter, pages = typesetter_for(font, _NODE), [one.page for one in printed]
        title, author = _headings(title, author, typesetter)
        texts = [[*page.lettering, *[page.text] * (layout == _STORYBOARD)] for page in pages]
        _refuse_missing_letters(pages, texts, typesetter)
        # The lines themselves are prompts, and in English whatever the book's language.
        words = [
            title,
            *(text for page in pages for text in (page.tags.caption or "", *(said for _, said in page.tags.speech))),
        ]
        rtl = reads_right_to_left("".join(words)) if reading == _AUTOMATIC else reading == _RIGHT_TO_LEFT
        paper = PAPERS[_USUAL_PAPERS[layout] if size == _USUAL else size]
        job = Job(title, author, printed, paper, rtl, typesetter)
        document = (
            picture_book(job, captions)
            if layout == _BOOK
            else (storyboard if layout == _STORYBOARD else comic)(job, panels)
        )
        return document, typesetter, "cbz" if layout == _CBZ else "pdf"


def _headings(title: str, author: str, typesetter: Typesetter) -> tuple[str, str]:
    if len(title) + len(author) > limits.LINE_CHARACTERS:
        raise SamecastError(
            f"{_NODE}: the title and author are over {limits.LINE_CHARACTERS} letters, so shorten them."
        )
    if not tidy(title):
        raise SamecastError(f"{_NODE}: the title is empty, so type one.")
    if letters := typesetter.missing([tidy(title), tidy(author)]):
        raise SamecastError(f"{_NODE}: in the title or the author, {lacking(letters)}.")
    return tidy(title), tidy(author)


def _refuse_missing_letters(pages: list[Page], texts: list[list[str]], typesetter: Typesetter) -> None:
    missing = typesetter.missing(itertools.chain(*texts))
    found = ((page, missing & {*"".join(page_texts)}) for page, page_texts in zip(pages, texts, strict=True))
    if said := [f"on page {page.number}, {lacking(letters)}." for page, letters in found if letters]:
        raise SamecastError(f"{_NODE}: " + "\nAlso ".join(said))
