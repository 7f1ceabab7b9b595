"""A storyboard: numbered frames, each with its notes."""

from __future__ import annotations

from dataclasses import replace

from ..story.pages import Page
from .document import Box, Document, Placed, Sheet, Text, Words
from .pages import Job, grid, refuse_too_long

_SIZES = (10, 9, 8)
_HEADING, _GAP, _ABOVE_NOTES = 30, 14, 4
# The room for notes grows until the longest fits.
_NOTES = (48, 72, 108, 160)


def storyboard(job: Job, frames: int) -> Document:
    page = job.safe_area(0)
    area = replace(page, y=page.y + _HEADING, height=page.height - _HEADING)
    (heading,) = job.largest([job.title], (14, 10, 8), (page.width, _HEADING - 4), centred=True)
    for room in _NOTES:
        cells = grid(area, frames, job.aspect, _GAP, room, job.rtl)
        width, picture = cells[0].width, cells[0].width / job.aspect
        tries = [[_notes_of(printed.page, size) for size in _SIZES] for printed in job.pages]
        sizes = job.typesetter.measure((words, width) for versions in tries for words in versions)
        left = cells[0].height - picture - _ABOVE_NOTES
        notes = [next((words for words in versions if sizes[words, width][1] <= left), None) for versions in tries]
        # Past this the pictures would be smaller than their notes.
        if all(notes) or picture < 1.5 * room:
            break
    crowded = [printed.page.number for printed, words in zip(job.pages, notes, strict=True) if not words]
    refuse_too_long(crowded, "lower panels")

    # A title that is too long for a heading gets a sheet of its own.
    sheets: list[Sheet] = [] if heading else [job.title_sheet(page)]
    for row, words in enumerate(notes):
        assert words
        if not row % frames:
            sheets.append([Text(replace(page, height=heading.height), heading.words)] if heading else [])
        cell = cells[row % frames]
        below = Box(cell.x, cell.y + picture + _ABOVE_NOTES, width, left)
        sheets[-1] += [
            Placed(replace(cell, height=picture).holding(job.pages[row].aspect), row, outlined=True),
            Text(below, words),
        ]
    return Document(job.title, *job.paper, sheets, rtl=job.rtl)


def _notes_of(page: Page, size: float) -> Words:
    said = [page.tags.caption, *(f"{name}: {text}" for name, text in page.tags.speech)]
    return Words.of("\n".join(filter(None, [page.text, *said])), size, label=str(page.number))
