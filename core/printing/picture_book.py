"""A picture book: one picture a page, with bleed."""

from __future__ import annotations

from dataclasses import replace

from ..story.ranges import page_list
from .document import INCH, Box, Document, Placed, Text
from .pages import Fitted, Job, Printed, refuse_too_long

CAPTIONS = ("over", "under", "facing")
_BLEED = INCH / 8
_SIZES = (20, 18, 16, 14, 12)
_PADDING, _GAP = 12, 18
# How much of the safe area's height a caption may take.
_SHARES = {"over": 0.3, "under": 0.4, "facing": 1.0}
# A picture of another shape than the page is cut to fill it, if that costs no more than this share.
_MOST_CUT = 0.1
# A picture whose aspect is this many times the page's goes across two pages.
_SPREAD = 1.6
# The fewest pages that a printed paperback may have.
_FEWEST_SHEETS = 24


def picture_book(job: Job, captions: str) -> Document:
    spreads = [captions == "over" and _is_a_spread(job, printed) for printed in job.pages]
    area = job.safe_area(2 + len(job.pages) * (2 if captions == "facing" else 1) + 2 * sum(spreads))
    padding = _PADDING * (captions == "over")
    room = (area.width - 2 * padding, area.height * _SHARES[captions] - 2 * padding)
    texts = [_text_of(printed) for printed in job.pages]
    fitted = job.largest(texts, _SIZES, room, centred=False)
    mend = "choose a larger size" if captions == "facing" else "set captions to facing"
    refuse_too_long([printed.page.number for printed, fit in zip(job.pages, fitted, strict=True) if not fit], mend)
    # Use one letter size for the whole book.
    fitted = job.largest(texts, [min(fit.words.size for fit in fitted if fit)], room, centred=False)

    sheets, blanks = [job.title_sheet(area)], []
    deepest = max(fit.height for fit in fitted if fit)
    for row, (printed, text, fit) in enumerate(zip(job.pages, texts, fitted, strict=True)):
        assert fit
        if captions == "facing":
            sheets.append(
                [Text(replace(area, y=area.centre[1] - fit.height / 2, height=fit.height), fit.words)] * bool(text)
            )
        if captions == "under":
            picture = replace(area, height=area.height - deepest - _GAP).holding(printed.aspect)
            column = picture if fit.width < picture.width else area
            below = Box(column.x, picture.y + picture.height + _GAP, column.width, fit.height)
            sheets.append([Placed(picture, row), *[Text(below, fit.words)] * bool(text)])
            continue
        if spreads[row] and not len(sheets) % 2:
            sheets.append([])
            blanks.append(printed.page.number)
        first, *second = _across(job, printed) if spreads[row] else [_filling(job, printed, len(sheets))]
        sheets.append([Placed(first, row), *[_over(printed, fit, area)] * bool(text and captions == "over")])
        sheets += [[Placed(box, row)] for box in second]
    # A leaf has two sides.
    sheets += [[]] * (len(sheets) % 2)
    notes = [f"Amazon KDP takes {_FEWEST_SHEETS} pages or more."] * (len(sheets) < _FEWEST_SHEETS)
    whole = [
        printed.page.number
        for printed, spread in zip(job.pages, spreads, strict=True)
        if not spread and _filling(job, printed, 0).y >= 0
    ]
    if captions != "under" and whole:
        which = "The pictures" if len(whole) == len(job.pages) else f"Some pictures ({page_list(whole)})"
        notes.append(f"{which} have another shape than the page, so they are printed whole, with white beside them.")
    if blanks:
        notes.append(f"A spread needs two facing pages, so a blank one comes before {page_list(blanks)}.")
    return Document(job.title, *job.paper, sheets, _BLEED, job.rtl, notes)


def _text_of(printed: Printed) -> str:
    tags = printed.page.tags
    return "\n".join(filter(None, [tags.caption, *(f"\u201c{text}\u201d" for _, text in tags.speech)]))


def _filling(job: Job, printed: Printed, sheet: int) -> Box:
    """The box of a full-page picture. The first sheet's outer edge is its right, unless the book is bound there."""
    outer_left = sheet % 2 != job.rtl
    whole = Box(-_BLEED * outer_left, -_BLEED, job.paper[0] + _BLEED, job.paper[1] + 2 * _BLEED)
    return whole if _fills(printed, whole) else job.safe_area(0).holding(printed.aspect)


def _fills(printed: Printed, box: Box) -> bool:
    return min(printed.aspect * box.height / box.width, box.width / box.height / printed.aspect) >= 1 - _MOST_CUT


def _is_a_spread(job: Job, printed: Printed) -> bool:
    return bool(printed.page.tags.size) and printed.aspect >= _SPREAD * job.paper[0] / job.paper[1]


def _across(job: Job, printed: Printed) -> list[Box]:
    """A spread's box in the coordinates of each of its two facing sheets, in reading order."""
    width, height = job.paper
    box = Box(0, 0, 2 * width, height).inset(-_BLEED)
    box = box if _fills(printed, box) else box.holding(printed.aspect)
    return [box, replace(box, x=box.x - width)][:: -1 if job.rtl else 1]


def _over(printed: Printed, fit: Fitted, area: Box) -> Text:
    """Puts the caption over the picture: at the bottom, unless a figure is there and none is at the top."""
    width, height = min(fit.width + 2 * _PADDING + 1, area.width), fit.height + 2 * _PADDING
    at_top = False
    if printed.labels is not None:
        rows = max(round(len(printed.labels) * (area.y + height) / (area.height + 2 * area.y)), 1)
        at_top = bool((printed.labels[-rows:] >= 0).any() and not (printed.labels[:rows] >= 0).any())
    left = area.x + (area.width - width) * fit.words.paragraphs[0].rtl
    return Text(
        Box(left, area.y if at_top else area.y + area.height - height, width, height), fit.words, _PADDING, radius=8
    )
