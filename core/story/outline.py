"""What the editor shows under a story while it is typed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypedDict

from ..errors import SamecastError
from .anchors import choose_anchors
from .story import Mistake, Story


class OutlineRow(TypedDict, total=False):
    """A page, or its mistakes. The number is 0 for the whole story's, and for a pinned look."""

    number: int
    line: int
    names: list[str]
    place: str | None
    # The looks that this page sets.
    anchors: list[str]
    take: int
    keep: bool
    prompt: str
    doubts: list[str]
    mistakes: list[str]


def outline(story: Story, mistakes: Sequence[Mistake], anchors: int, referenced: Collection[str]) -> list[OutlineRow]:
    rows: dict[int, OutlineRow] = {}
    for mistake in mistakes:
        row = rows.setdefault(mistake.line, OutlineRow(number=mistake.number, line=mistake.line, mistakes=[]))
        row["mistakes"].append(str(mistake)[0].upper() + str(mistake)[1:])
    try:
        chosen = choose_anchors(story, anchors, referenced)
    except SamecastError as error:
        # Its page numbers hold only once every line is a page.
        chosen, rows = None, rows or {0: OutlineRow(number=0, mistakes=[str(error)])}
    for index, page in enumerate(story.pages):
        rows[page.line] = OutlineRow(
            number=page.number,
            line=page.line,
            names=list(page.names),
            place=page.place,
            anchors=list(map(str, chosen.set_by(story, index))) if chosen else [],
            take=page.tags.take,
            keep=page.tags.keep,
            prompt=page.prompt,
            doubts=list(page.doubts),
        )
    return [rows[line] for line in sorted(rows)]
