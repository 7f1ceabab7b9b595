"""The Print Book node."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.utils
import folder_paths
import torch
import torch.nn.functional as F
from comfy_api.latest import io, ui
from PIL import Image
from torch import Tensor

from ..core import limits
from ..core.errors import SamecastError, check_range
from ..core.masks.regions import mask_to_labels
from ..core.output.pictures import to_picture, to_tensor
from ..core.printing.comic import comic
from ..core.printing.document import Document, reads_right_to_left
from ..core.printing.files import previews, resolution_notes, resolutions, staged, write_cbz
from ..core.printing.pages import PAPERS, Job, Printed
from ..core.printing.picture_book import CAPTIONS, picture_book
from ..core.printing.storyboard import storyboard
from ..core.printing.typesetter import Typesetter, lacking
from ..core.saved.files import safe_name, written_whole
from ..core.saved.pictures import on_white
from ..core.story.pages import Page
from ..core.story.text import tidy
from .inputs import CATEGORY, font_input, refusal, shown_together, typed, typesetter_for
from .parts import Gathered, gathered

_NODE = "Print Book"
_BOOK, _COMIC, _CBZ, _STORYBOARD = "picture book", "comic", "comic as CBZ", "storyboard"
_USUAL, _AUTOMATIC, _RIGHT_TO_LEFT = "usual", "by the words", "right to left"
_USUAL_PAPERS = {_BOOK: "8.5 x 8.5 in", _COMIC: "6.625 x 10.25 in", _CBZ: "6.625 x 10.25 in", _STORYBOARD: "A4"}
_MOST_PANELS = 12
_FOLDER = Path("samecast", "print")
# Masks are no finer than this.
_MASK_SIDE = 128


class PrintBook(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastPrintBook",
            display_name=_NODE,
            category=CATEGORY,
            description="Lays the pages out as a picture book, a comic or a storyboard, in a file for the printer.",
            inputs=[
                io.Image.Input("images", tooltip="The finished pages."),
                io.Conditioning.Input("positive", tooltip="The story, or the picked pages, for captions and speech."),
                io.String.Input("title", default="My Book", tooltip="For the title page, and the file's name."),
                io.Mask.Input("masks", optional=True, tooltip="The sampler's masks, to keep words off the faces."),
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
            ],
            is_input_list=True,
            is_output_node=True,
        )

    @classmethod
    def validate_inputs(cls, title: Any, author: Any = "", font: Any = "") -> bool | str:
        """Checks the title, author and font before anything is drawn. What is linked is not known yet."""
        title, author, font = map(typed, (title, author, font))
        return refusal(lambda: _headings("_" if title is None else title, author or "", typesetter_for(font, _NODE)))

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        return shown_together(cls._print(given, **given.settings) for given in gathered(lists, _NODE))

    @staticmethod
    def _print(
        given: Gathered,
        title: str,
        layout: str = _BOOK,
        size: str = _USUAL,
        captions: str = CAPTIONS[0],
        panels: int = 6,
        reading: str = _AUTOMATIC,
        author: str = "",
        font: str = "",
    ) -> dict[str, Any]:
        check_range(_NODE, "panels", panels, 1, _MOST_PANELS)
        book, images, typesetter = given.book, given.images, typesetter_for(font, _NODE)
        title, author = _headings(title, author, typesetter)
        pages = [book.story.pages[index] for index in book.shown]
        texts = [[*page.lettering, *[page.text] * (layout == _STORYBOARD)] for page in pages]
        _refuse_missing_letters(pages, texts, typesetter)
        # The lines themselves are prompts, and in English whatever the book's language.
        words = [
            title,
            *(text for page in pages for text in (page.tags.caption or "", *(said for _, said in page.tags.speech))),
        ]
        rtl = reads_right_to_left("".join(words)) if reading == _AUTOMATIC else reading == _RIGHT_TO_LEFT
        masks: Sequence[Tensor | None] = given.masks or [None for _ in pages]
        printed = [_printed(*parts) for parts in zip(pages, images, masks, strict=True)]
        paper = PAPERS[_USUAL_PAPERS[layout] if size == _USUAL else size]
        job = Job(title, author, printed, paper, rtl, typesetter)
        document = (
            picture_book(job, captions)
            if layout == _BOOK
            else (storyboard if layout == _STORYBOARD else comic)(job, panels)
        )

        progress = comfy.utils.ProgressBar(len(images))
        with staged(_picture(image, page, progress) for image, page in zip(images, pages, strict=True)) as pictures:
            with written_whole(path := _new_path(title, "cbz" if layout == _CBZ else "pdf")) as unfinished:
                if layout == _CBZ:
                    write_cbz(document, typesetter, pictures, min(resolutions(document, printed)), unfinished)
                else:
                    typesetter.write_pdf(document, pictures, unfinished)
            shown = torch.cat(
                [to_tensor(preview.convert("RGB")) for preview in previews(document, typesetter, pictures)]
            )
        file = {"filename": path.name, "subfolder": _FOLDER.as_posix(), "type": "output"}
        return {
            **ui.PreviewImage(shown).as_dict(),
            "samecast_report": [_report(document, path, printed)],
            "samecast_file": [file],
        }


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


def _printed(page: Page, image: Tensor, mask: Tensor | None) -> Printed:
    """What the layouts need of a page. Without Subject Mask its mask covers everything, and so is ignored."""
    pixels = (image.shape[1], image.shape[0])
    if mask is None or bool((mask > 0.5).all()):
        return Printed(page, pixels)
    small = F.interpolate(mask[None, None].cpu(), (_MASK_SIDE, _MASK_SIDE))[0, 0]
    labels = mask_to_labels(small, len(page.names))
    # A character that was not found may be anywhere.
    return Printed(
        page, pixels, labels.numpy() if all((labels == label).any() for label in range(len(page.names))) else None
    )


def _picture(image: Tensor, page: Page, progress: comfy.utils.ProgressBar) -> Image.Image:
    comfy.model_management.throw_exception_if_processing_interrupted()
    progress.update(1)
    if not image.sum().isfinite():
        raise SamecastError(f"{_NODE}: page {page.number} holds NaN, so decode it with a VAE that works in fp32.")
    return on_white(to_picture(image))


def _new_path(title: str, suffix: str) -> Path:
    folder = Path(folder_paths.get_output_directory(), _FOLDER)
    # The host's server refuses a name with two full stops in a row.
    names = (f"{safe_name(title).replace('..', '_')} {number}.{suffix}" for number in itertools.count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def _report(document: Document, path: Path, pages: list[Printed]) -> str:
    made = f"Made {(_FOLDER / path.name).as_posix()}, of {len(document.sheets)} pages."
    return "\n".join([made, *resolution_notes(document, pages), *document.notes])
