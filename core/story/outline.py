"""What the editor shows under a story while it is typed."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypedDict

from .anchors import choose_anchors
from .story import Mistake, Story


class OutlinePage(TypedDict):
    number: int
    line: int
    names: list[str]
    # The characters whose look this page sets.
    anchors: list[str]
    mistake: str | None
    doubt: str | None


def outline(story: Story, mistakes: list[Mistake], anchors: int, referenced: Collection[str]) -> list[OutlinePage]:
    chosen = choose_anchors(story.candidates, anchors)
    pages = [
        OutlinePage(
            number=page.number,
            line=page.line,
            names=list(page.names),
            anchors=[name for name in page.names if index in chosen[name] and name not in referenced],
            mistake=None,
            doubt=page.doubt,
        )
        for index, page in enumerate(story.pages)
    ]
    pages += [
        OutlinePage(number=own.number, line=own.line, names=[], anchors=[], mistake=own.message, doubt=None)
        for own in mistakes
    ]
    return sorted(pages, key=lambda page: page["number"])
