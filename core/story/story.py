"""A story's text, read into pages."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from .. import limits
from ..errors import SamecastError
from ..seeds import derive_seed
from .anchors import Candidate
from .cast import Cast, Character
from .framing import shows_whole
from .mentions import Appearance, Mention, capitalised, expand, find_mentions, misspelt_name, real_mentions
from .tags import Tags, split_tags
from .text import listed, plain, refuse_random_choice, tidy

# A word processor's numbers and bullets. `3 foxes` and `2.5D` are not among them.
_LIST_MARK = re.compile(
    r"(?:page ?\d{1,4} ?[-.:)\u2013\u2014]|\(?\d{1,4}[.):\u3001\uff0e](?!\d)|[-*\u2013\u2014] |[\u2022\u25e6\u25aa"
    r"\u25cf\xb7\uf0b7]) ?",
    re.IGNORECASE,
)
_NUMBER_COLUMN = re.compile(r"^\s*\d{1,4}\t")


@dataclass(frozen=True)
class Page:
    number: int
    line: int
    # The line without its tags, and that with the style and descriptions written in.
    text: str
    prompt: str
    appearances: tuple[Appearance, ...]
    tags: Tags
    # How many earlier pages have the same text.
    repeat: int
    # A likely slip that is still a valid line.
    doubt: str | None
    # False for a close-up, a back view and the like.
    whole: bool

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(appearance.name for appearance in self.appearances)

    def seed(self, sampler_seed: int) -> int:
        """Does not depend on the page's place, so that moving or cutting pages redraws no other."""
        if self.tags.seed is not None:
            return self.tags.seed
        return derive_seed(sampler_seed, self.text.casefold(), self.repeat)


@dataclass(frozen=True)
class Mistake:
    number: int
    line: int
    message: str


@dataclass(frozen=True)
class Story:
    cast: Cast
    style: str
    pages: tuple[Page, ...]

    @property
    def candidates(self) -> list[Candidate]:
        return [Candidate(page.names, page.tags.anchor, page.whole) for page in self.pages]

    def character(self, name: str) -> Character:
        return next(character for character in self.cast if character.name == name)

    def portrait(self, character: Character) -> tuple[str, tuple[Appearance, ...]]:
        """The prompt that a character's references are drawn with."""
        return expand(self.style, character.name, [Mention(character, (0, len(character.name)), False)])


def parse_story(cast: Cast, style: str, text: str) -> Story:
    """Raises at the first mistake."""
    story, mistakes = read_story(cast, style, text)
    if mistakes:
        raise SamecastError(mistakes[0].message)
    return story


def read_story(cast: Cast, style: str, text: str) -> tuple[Story, list[Mistake]]:
    """The pages that can be read, and the mistake on each one that cannot."""
    if len(style) > limits.LINE_CHARACTERS:
        raise SamecastError(f"Story Prompts: the style is too long, so keep it to {limits.LINE_CHARACTERS} characters.")
    style = plain(style)
    refuse_random_choice(style, "Story Prompts: the style")
    mistakes, drafts = [], []
    for number, (line, typed) in enumerate(page_lines(text), 1):
        try:
            words, tags = split_tags(typed, cast, _where(number))
        except SamecastError as error:
            mistakes.append(Mistake(number, line, str(error)))
        else:
            mentions = [found for found in find_mentions(words, cast) if found.character.name not in tags.absent]
            drafts.append((number, line, words, tags, mentions))

    capitals = {name for *_, mentions in drafts for name in capitalised(mentions)}
    pages = []
    seen: Counter[str] = Counter()
    for number, line, words, tags, mentions in drafts:
        where = _where(number)
        try:
            refuse_random_choice(words, where)
            mentions = real_mentions(mentions, capitals, tags.places, where)
            prompt, appearances = expand(style, words, mentions)
            doubt = _check_names([appearance.name for appearance in appearances], words, tags, cast, where)
        except SamecastError as error:
            mistakes.append(Mistake(number, line, str(error)))
        else:
            repeat, whole = seen[words.casefold()], shows_whole(words, mentions)
            pages.append(Page(number, line, words, prompt, appearances, tags, repeat, doubt, whole))
            seen[words.casefold()] += 1
    return Story(cast, style, tuple(pages)), sorted(mistakes, key=lambda mistake: mistake.number)


def page_lines(text: str) -> list[tuple[int, str]]:
    """Each page's line number, from 1, and its text without list marks."""
    if len(text) > limits.STORY_CHARACTERS:
        raise SamecastError(f"Story Prompts: the story is over {limits.STORY_CHARACTERS} characters, so split it.")
    lines: list[tuple[int, str]] = []
    for line, typed in enumerate(text.splitlines(), 1):
        if not typed or not (typed := tidy(_NUMBER_COLUMN.sub("", typed))) or typed.startswith("//"):
            continue
        if mark := _LIST_MARK.match(typed):
            typed = typed[mark.end() :]
        if len(typed) > limits.LINE_CHARACTERS:
            raise SamecastError(
                f"{_where(len(lines) + 1)} is over {limits.LINE_CHARACTERS} characters, so put each page on a line "
                "of its own."
            )
        if len(lines) == limits.PAGES:
            raise SamecastError(f"Story Prompts: the story has over {limits.PAGES} pages, so split it into volumes.")
        lines.append((line, typed))
    if not lines:
        raise SamecastError("Story Prompts: the story has no pages, so type one line for each page.")
    return lines


def _where(number: int) -> str:
    return f"Story Prompts: page {number}"


def _check_names(names: list[str], words: str, tags: Tags, cast: Cast, where: str) -> str | None:
    """Raises if the names and the tags disagree. Returns a doubt about a word that looks like a missing name."""
    if tags.nobody and names:
        raise SamecastError(f"{where} says [nobody] but names {listed(names)}, so remove the tag or the name.")
    if missing := [name for name in tags.places if name not in names]:
        raise SamecastError(f"{where} places {listed(missing)} without naming them, so put the name in its text too.")
    if tags.nobody:
        return None
    others = [character.name for character in cast if character.name not in {*names, *tags.absent}]
    slip = misspelt_name(words, others, capitals_only=bool(names))
    if names:
        return f"Did you mean {slip[1]} by '{slip[0]}'?" if slip else None
    if slip:
        raise SamecastError(f"{where} names nobody; did you mean {slip[1]} by '{slip[0]}'? If not, add [nobody].")
    choice = f"name {listed(others, 'or')} on it, or " if others else ""
    raise SamecastError(f"{where} names nobody, so {choice}add [nobody].")
