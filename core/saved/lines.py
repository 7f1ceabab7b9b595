"""Following each line from one run to the next, through moves, renames and rewording."""

from __future__ import annotations

import difflib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from ..story.pages import Page
from ..story.story import Story
from .keys import digest
from .record import Line

# A reworded line is looked for among so many of those that went, the nearest first.
_NEAREST = 8


def words_of(page: Page) -> str:
    """A hash of what the model reads for a line."""
    return digest(page.prompt.casefold(), page.tags.negative.casefold())


def line_keys(story: Story) -> list[str]:
    """For each line, its words and how many earlier lines have the same."""
    counts = defaultdict[str, Iterator[int]](itertools.count)
    return [f"{words} {next(counts[words])}" for words in map(words_of, story.pages)]


def earlier_lines(story: Story, lines: Sequence[Line]) -> dict[int, Line]:
    """What each page was at the last run, by its index. A new page has no entry."""
    pages, found = dict(enumerate(story.pages[: story.count])), dict[int, Line]()
    free = dict(enumerate(lines))

    def pair(of_a_page: Callable[[Page], Hashable], of_a_line: Callable[[Line], Hashable]) -> None:
        waiting = defaultdict(list)
        for at, line in reversed(free.items()):
            waiting[of_a_line(line)].append(at)
        for index, page in pages.items():
            if index not in found and (alike := waiting[of_a_page(page)]):
                found[index] = free.pop(alike.pop())

    # Of several like lines, a kept one must find its own picture, and so must one that has not moved.
    pair(
        lambda page: (page.text.casefold(), "kept" if page.tags.keep else page.number),
        lambda line: (line.text, "kept" if line.kept else line.number),
    )
    free = {at: line for at, line in free.items() if line.number}
    pair(lambda page: (page.text.casefold(), page.number), lambda line: (line.text, line.number))
    pair(lambda page: page.text.casefold(), lambda line: line.text)
    pair(words_of, lambda line: line.words)

    def likeness(index: int, at: int) -> tuple[float, ...]:
        page, line = pages[index], free[at]
        text = difflib.SequenceMatcher(None, page.text.casefold().split(), line.text.split()).ratio()
        return text + (page.tags.keep and line.kept), -abs(page.number - line.number)

    def near(index: int) -> list[int]:
        # A kept line that was cut may come back, so only a kept page takes its picture.
        open_to_it = (at for at, line in free.items() if pages[index].tags.keep or not line.kept)
        return sorted(open_to_it, key=lambda at: (not free[at].kept, abs(free[at].number - index - 1)))

    pairs = [(index, at) for index in pages if index not in found for at in near(index)[:_NEAREST]]
    for index, at in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
        if index not in found and at in free:
            found[index] = free.pop(at)
    return found
