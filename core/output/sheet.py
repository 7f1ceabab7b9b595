"""Story Sheet: numbered, captioned pages in a grid."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from PIL import Image, ImageColor, ImageOps
from torch import Tensor

from ..masks.regions import mask_to_labels
from ..printing.document import Words
from ..printing.typesetter import Typesetter
from .pictures import to_picture, to_tensor

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#0072B2", "#D55E00", "#CC79A7", "#000000")
_TINT = 0.45
# A long book's pages shrink until the grid is this many pixels each way, so that browsers still show the sheet.
_LONGEST_SIDE = 8192
_SMALLEST_LETTERS = 14
_RED = "#c00000"
# A caption's letter size as a multiple of the gap between pages, and the heading's as a multiple of that size.
_LETTERS = 1.15
_HEADING = 2


@dataclass(frozen=True)
class Cell:
    # Shown in grey, before the caption.
    label: str
    caption: str = ""
    # Each character's place in the cast, which picks its colour.
    characters: tuple[int, ...] = (0,)


def draw_sheet(
    images: Sequence[Tensor],
    cells: Sequence[Cell],
    masks: Sequence[Tensor] | None,
    columns: int,
    typesetter: Typesetter,
    heading: str = "",
) -> Tensor:
    """Draws the sheet. Each image is (height, width, channels). With `columns` 0, up to five pages make one row."""
    # A page of another shape stands whole in a cell of the usual one.
    count, (height, width) = len(images), statistics.mode(image.shape[:2] for image in images)
    columns = min(columns or (count if count <= 5 else math.ceil(math.sqrt(count))), count)
    rows = math.ceil(count / columns)
    scale = min(_LONGEST_SIDE / max(columns * width, rows * height), 1)
    width, height = max(round(width * scale), 1), max(round(height * scale), 1)
    gap = max(width // 28, _SMALLEST_LETTERS)
    letters, across = round(_LETTERS * gap), columns * (width + gap) - gap

    missing = typesetter.missing([heading, *(cell.caption for cell in cells)])
    captions = typesetter.strips([_marked(cell.label, cell.caption, letters, missing) for cell in cells], width)
    headings = typesetter.strips([_marked("", heading, _HEADING * letters, missing)], across) if heading else []
    starts = range(0, count, columns)
    heights = [height + gap + max(strip.height for strip in captions[start : start + columns]) for start in starts]
    tops = list(itertools.accumulate(heights, initial=gap + sum(strip.height for strip in headings)))

    # The result is the only thing of the sheet's size.
    sheet = torch.ones(1, tops[-1], across + 2 * gap, 3)

    def paste(picture: Image.Image, left: int, top: int) -> None:
        sheet[:, top : top + picture.height, left : left + picture.width] = to_tensor(picture.convert("RGB"))
        picture.close()

    for strip in headings:
        paste(strip, gap, gap // 2)
    for index, (cell, caption) in enumerate(zip(cells, captions, strict=True)):
        left, top = gap + index % columns * (width + gap), tops[index // columns]
        page = images[index].float().cpu().expand(-1, -1, max(images[index].shape[2], 3))[..., :3]
        if masks is not None:
            page = _tinted(page, masks[index % len(masks)].cpu(), cell.characters)
        paste(ImageOps.pad(to_picture(page), (width, height), Image.Resampling.LANCZOS, "white"), left, top)
        paste(caption, left, top + height + gap // 4)
    return sheet


def _marked(label: str, text: str, size: int, missing: Collection[str]) -> Words:
    """The text to typeset, with each letter that no font has replaced by its code point, in red."""

    def runs(text: str, ink: str) -> Iterator[tuple[str, str]]:
        for lacks, letters in itertools.groupby(text, missing.__contains__):
            yield "".join(f"[U+{ord(letter):04X}]" if lacks else letter for letter in letters), _RED if lacks else ink

    words = Words.of(text, size, label=label)
    marked = (
        replace(paragraph, runs=tuple(piece for run in paragraph.runs for piece in runs(*run)))
        for paragraph in words.paragraphs
    )
    return replace(words, paragraphs=tuple(marked))


def _tinted(page: Tensor, mask: Tensor, characters: tuple[int, ...]) -> Tensor:
    labels = mask_to_labels(F.interpolate(mask[None, None].float(), page.shape[:2])[0, 0], len(characters))
    reach = max(page.shape[1] // 256, 1)
    for label, character in enumerate(characters):
        colour = torch.tensor(ImageColor.getrgb(_COLOURS[character % len(_COLOURS)])) / 255
        inside = (labels == label).float()
        core = -F.max_pool2d(-inside[None], 2 * reach + 1, 1, reach)[0]
        # A solid outline, so that the colour shows on any picture.
        page = torch.lerp(page, colour.expand_as(page), (inside - (1 - _TINT) * core)[..., None])
    return page
