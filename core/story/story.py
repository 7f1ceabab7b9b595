"""A story's text, read into pages."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .. import limits
from ..errors import SamecastError
from .anchors import Candidate
from .cast import Cast, Character
from .foreign import foreign_syntax
from .lines import page_lines
from .marks import mark_of
from .names import Names
from .pages import Draft, Page
from .phrasing import PLACEHOLDER, write_prompt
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
    # After the pages come the pinned looks that no page draws any more. They are drawn hidden.
    pages: tuple[Page, ...]
    # Each pinned look in its order: the index that draws it, and whose look it is.
    looks: tuple[tuple[int, tuple[str, ...]], ...] = ()

    @cached_property
    def count(self) -> int:
        return sum(bool(page.number) for page in self.pages)

    @cached_property
    def slots(self) -> list[int | None]:
        """Each one's place among the pages. A hidden look has that of the reworded page that kept its seed."""
        seeded = {page.tags.seed: index for index, page in enumerate(self.pages[: self.count])} | {None: None}
        return [index if page.number else seeded.get(page.tags.seed) for index, page in enumerate(self.pages)]

    @property
    def pinned(self) -> set[str]:
        """Looks, as the anchors go by them."""
        return {_candidate(self.pages[index]).looks[name] for index, names in self.looks for name in names}

    @property
    def candidates(self) -> list[Candidate]:
        """A look that is pinned has no other anchors."""
        pinned = self.pinned
        candidates = [
            own._replace(tagged={name for name in own.tagged if own.looks[name] not in pinned})
            for own in map(_candidate, self.pages)
        ]
        for place, (index, names) in enumerate(self.looks):
            own = candidates[index]
            candidates[index] = own._replace(tagged={*own.tagged, *names}, pinned=min(own.pinned, place))
        return candidates

    def character(self, name: str) -> Character:
        return next(character for character in self.cast if character.name == name)

    def by_size(self, indices: Iterable[int], usual: tuple[int, int] | None = None) -> list[tuple[int, ...]]:
        """Those pages, in a group for each size. Pages with no [size] have the `usual` one."""
        groups = defaultdict(list)
        for index in indices:
            groups[self.pages[index].tags.size or usual].append(index)
        return [tuple(own) for own in groups.values()]

    def hooks_of(self, names: Collection[str]) -> tuple[Hashable, ...]:
        """In the cast's order, so that one set is always one tuple."""
        return tuple(dict.fromkeys(hook for own in self.cast if own.name in names for hook in own.hooks))

    def portrait(self, character: Character) -> Wording:
        """The prompt that a character's references are drawn with."""
        return write_prompt(self.cast, self.style, mark_of(self.cast, character.name), Tags())[0]


def _candidate(page: Page) -> Candidate:
    close, sized = bool(page.tags.close), bool(page.tags.size)
    return Candidate(page.names, page.tagged, page.whole, math.inf, page.outfits, page.place, close, sized)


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
    drafts = [draft for line in page_lines(text) if not (draft := Draft(line, names)).is_a_title]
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
    """While a look's page is still as it was pinned, that page draws it."""
    pages, looks = [line for line in lines if line.number], []
    free = defaultdict(list)
    for index, page in enumerate(pages):
        free[page.drawn_from].append(index)
    for look in (line for line in lines if not line.number):
        # Of like lines with one typed seed, the tagged one was the anchor.
        like, names = free[look.drawn_from], {*look.tags.look}
        index = max(like, key=lambda own: len(names & {*pages[own].tagged}), default=len(pages))
        if like:
            like.remove(index)
        else:
            pages.append(look)
        looks.append((index, tuple(look.tags.look)))
    story = Story(cast, style, tuple(pages), tuple(looks))
    for index, (page, candidate) in enumerate(zip(pages, story.candidates, strict=True)):
        if idle := [name for name in page.tagged if name not in candidate.tagged]:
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
