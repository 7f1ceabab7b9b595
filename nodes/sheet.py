"""The Story Sheet node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..core import limits
from ..core.book.book import Book
from ..core.errors import SamecastError, check_range
from ..core.output.sheet import Cell, draw_sheet
from ..core.story.text import tidy
from ..host.prompts import book_of
from .inputs import CATEGORY, font_input, masks_for, refusal, typed, typesetter_for
from .parts import each, gathered

_NODE = "Story Sheet"


class StorySheet(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastStorySheet",
            display_name="Story Sheet",
            category=CATEGORY,
            description="Lays the pages out in a numbered, captioned grid.",
            inputs=[
                io.Image.Input("images", tooltip="The decoded pages."),
                io.Conditioning.Input("positive", optional=True, tooltip="The story, for page numbers and captions."),
                io.Mask.Input("masks", optional=True, tooltip="The sampler's masks. Each character gets a colour."),
                io.Int.Input(
                    "columns", default=0, min=0, max=limits.PAGES, optional=True, tooltip="Pages a row. 0 chooses."
                ),
                font_input(),
                io.String.Input("heading", default="", optional=True, tooltip="Text above the pages."),
                io.Boolean.Input("numbers", default=True, optional=True, tooltip="Whether pages show their numbers."),
            ],
            outputs=[
                io.Image.Output(display_name="sheet", is_output_list=True, tooltip="One picture of all the pages.")
            ],
            is_input_list=True,
        )

    @classmethod
    def validate_inputs(cls, font: Any = "") -> bool | str:
        """Checks the font before anything is drawn."""
        return refusal(lambda: typesetter_for(typed(font), _NODE))

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        if any(map(book_of, lists.get("positive", ()))):
            found = gathered(lists, _NODE)
            return io.NodeOutput(
                [_sheet(given.images, _cells(given.book), given.masks, **given.settings) for given in found]
            )
        lists.pop("positive", None)
        return io.NodeOutput([_numbered_sheet(**inputs) for inputs in each(lists)])


def _numbered_sheet(images: Tensor, masks: Tensor | None = None, **settings: Any) -> Tensor:
    cells, masks = [Cell(str(number + 1)) for number in range(len(images))], masks_for(masks, len(images), _NODE)
    return _sheet(list(images), cells, None if masks is None else list(masks), **settings)


def _sheet(
    images: Sequence[Tensor],
    cells: list[Cell],
    masks: Sequence[Tensor] | None,
    columns: int = 0,
    font: str = "",
    heading: str = "",
    numbers: bool = True,
) -> Tensor:
    check_range(_NODE, "columns", columns, 0, limits.PAGES)
    if len(heading) > limits.LINE_CHARACTERS:
        raise SamecastError(f"{_NODE}: the heading is too long, so keep it to {limits.LINE_CHARACTERS} characters.")
    cells = cells if numbers else [replace(cell, label="") for cell in cells]
    return draw_sheet(images, cells, masks, columns, typesetter_for(font, _NODE), tidy(heading))


def _cells(book: Book) -> list[Cell]:
    cast = [character.name for character in book.story.cast]
    take = f", take {book.variation}" if book.variation else ""
    cells = []
    for page in (book.story.pages[index] for index in book.shown):
        caption = page.text if page.tags.caption is None else page.tags.caption
        lines = filter(None, [caption, *(f"{name}: {text}" for name, text in page.tags.speech)])
        cells.append(Cell(f"{page.number}{take}", "\n".join(lines), tuple(map(cast.index, page.names))))
    return cells
