"""A story's text, read into pages."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .. import limits
from ..errors import SamecastError
from .cast import Cast, Character
from .foreign import foreign_syntax
from .lines import page_lines
from .looks import Look, looks_on, portrait_prompt
from .names import Names
from .pages import Draft, Page
from .phrasing import PLACEHOLDER
from .pinned import for_the_cast
from .tags import Tags, split_tags
from .text import listed, plain
from .wording import Wording


class Mistake(NamedTuple):
    complaint: str
    # The page that the line would be. The line is 0 for one that lies `where` instead.
    number: int = 0
    line: int = 0
    where: str = "the style"

    def __str__(self) -> str:
        return f"{f'line {self.line}' if self.line else self.where} {self.complaint}"


@dataclass(frozen=True)
class Story:
    cast: Cast
    style: str
    # The pages, then the `[look]` lines that match no page.
    pages: tuple[Page, ...]
    # For each `[look]` line in its order: the index that draws it, and the names whose look it sets.
    looks: tuple[tuple[int, tuple[str, ...]], ...] = ()

    @cached_property
    def count(self) -> int:
        return sum(bool(page.number) for page in self.pages)

    @cached_property
    def slots(self) -> list[int | None]:
        """Each line's place among the pages. A `[look]` line has that of the reworded page that kept its seed."""
        seeded = {page.tags.seed: index for index, page in enumerate(self.pages[: self.count])} | {None: None}
        return [index if page.number else seeded.get(page.tags.seed) for index, page in enumerate(self.pages)]

    @cached_property
    def anchor_tags(self) -> list[set[str]]:
        """For each line, the names whose look it is tagged or pinned to set. A pinned look has no other anchors."""
        pinned = {look for index, names in self.looks for look in looks_on(self.pages[index]) if look.name in names}
        tags = [
            {look.name for look in looks_on(page) if look.name in page.tagged and look not in pinned}
            for page in self.pages
        ]
        for index, names in self.looks:
            tags[index].update(names)
        return tags

    @cached_property
    def portraits(self) -> dict[Look, Wording]:
        """A prompt for each look on any line, and for the usual look of whoever is on one."""
        shown = [look for page in self.pages for look in looks_on(page)]
        looks = dict.fromkeys([*(Look(look.name) for look in shown), *shown])
        return {look: portrait_prompt(self.cast, self.style, self.character(look.name), look.outfit) for look in looks}

    def character(self, name: str) -> Character:
        return next(character for character in self.cast if character.name == name)

    def by_size(self, indices: Iterable[int], usual: tuple[int, int] | None = None) -> list[tuple[int, ...]]:
        """Those pages in a group for each size. Pages with no [size] have the `usual` one."""
        groups = defaultdict(list)
        for index in indices:
            groups[self.pages[index].tags.size or usual].append(index)
        return [tuple(group) for group in groups.values()]

    def hooks_of(self, names: Collection[str]) -> tuple[Hashable, ...]:
        """These characters' hooks in the cast's order, so that one set is always one tuple."""
        return tuple(dict.fromkeys(hook for member in self.cast if member.name in names for hook in member.hooks))


def parse_story(cast: Cast, style: str, text: str) -> Story:
    story, mistakes = read_story(cast, style, text)
    refuse(mistakes)
    return story


def refuse(mistakes: Iterable[Mistake]) -> None:
    """Raises if there are any, and lists them all."""
    if said := [str(mistake) for mistake in sorted(mistakes, key=lambda mistake: mistake.line)]:
        several = "\n- ".join([f"there are {len(said)} things to mend.", *said])
        raise SamecastError(f"Story Prompts: {said[0] if len(said) == 1 else several}")


def read_story(cast: Cast, style: str, text: str) -> tuple[Story, list[Mistake]]:
    """The pages that can be read, and every mistake in the others."""
    if len(style) > limits.LINE_CHARACTERS:
        raise SamecastError(f"Story Prompts: the style is too long, so keep it to {limits.LINE_CHARACTERS} characters.")
    style, names = plain(style), Names(cast)
    mistakes = [Mistake(complaint) for complaint in _style_complaints(style, names)]
    lines = for_the_cast(text, page_lines(text), names)
    drafts = [draft for line in lines if not (draft := Draft(line, names)).is_a_title]
    if all(draft.is_a_look for draft in drafts):
        raise SamecastError("Story Prompts: the story has no pages, so type one line for each page.")
    capitalised = {name for draft in drafts for name in draft.capitalised}
    pages, numbers = [], itertools.count(1)
    seen: Counter[str] = Counter()
    for draft in drafts:
        number, text = 0 if draft.is_a_look else next(numbers), draft.text.casefold()
        if page := draft.page(number, seen[text] if number else 0, style, capitalised):
            pages.append(page)
        mistakes += [Mistake(complaint, number, draft.line) for complaint in dict.fromkeys(draft.complaints)]
        seen[text] += bool(number)
    sized = {page.tags.size: page for page in reversed(pages) if page.tags.size}
    for page in sorted(sized.values(), key=lambda page: page.line)[limits.SIZES :][:1]:
        complaint = f"has a new [size], but a story can have {limits.SIZES}, so use one that it already has."
        mistakes.append(Mistake(complaint, page.number, page.line))
    return _with_looks(cast, style, pages), mistakes


def _with_looks(cast: Cast, style: str, lines: Sequence[Page]) -> Story:
    """Matches each `[look]` line to the page that still draws the same picture, or else adds it after the pages."""
    pages, looks = [line for line in lines if line.number], []
    free = defaultdict(list)
    for index, page in enumerate(pages):
        free[page.drawn_from].append(index)
    for look in (line for line in lines if not line.number):
        # Of like lines with one typed seed, the tagged one was the anchor.
        like, names = free[look.drawn_from], {*look.tags.look}
        index = max(like, key=lambda index: len(names & {*pages[index].tagged}), default=len(pages))
        if like:
            like.remove(index)
        else:
            pages.append(look)
        looks.append((index, tuple(look.tags.look)))
    story = Story(cast, style, tuple(pages), tuple(looks))
    for index, (page, tags) in enumerate(zip(pages, story.anchor_tags, strict=True)):
        if idle := [name for name in page.tagged if name not in tags]:
            doubt = f"It is no anchor for {listed(idle)}, whose look is pinned. Unpin to change that."
            pages[index] = replace(page, doubts=(*page.doubts, doubt))
    return replace(story, pages=tuple(pages))


def _style_complaints(style: str, names: Names) -> Iterator[str]:
    yield from foreign_syntax(style)
    if len(PLACEHOLDER.findall(style)) > 1:
        yield "has {prompt} twice, so keep just one."
    # Only brackets are a tag here: `#` and `//` are the style's own.
    if split_tags(style.replace("#", "").replace("//", ""), names)[1] != Tags():
        yield "has a tag, which belongs to one page, so move it to that page's line."
