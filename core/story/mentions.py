"""Finding who a line names, and writing their descriptions in."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass

from ..errors import SamecastError
from .cast import Cast, Character
from .text import Span, find_words, nearest

_EMBEDDING = re.compile(r"embedding:\S+")
_POSSESSIVE = re.compile(r"'s\b|(?<=s)'(?= )", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2,}")


@dataclass(frozen=True)
class Mention:
    character: Character
    span: Span
    lower_case: bool


@dataclass(frozen=True)
class Appearance:
    """A character on a page. Spans are positions in the page's prompt."""

    name: str
    description: Span
    subject: tuple[Span, ...]


def find_mentions(text: str, cast: Cast) -> list[Mention]:
    """Every place where a name stands, left to right. Where two overlap, the longer name wins."""
    taken = {position for match in _EMBEDDING.finditer(text) for position in range(*match.span())}
    mentions = []
    for character in sorted(cast, key=lambda character: -len(character.name)):
        for start, end in find_words(text, re.escape(character.name)):
            if taken.isdisjoint(range(start, end)):
                taken.update(range(start, end))
                mentions.append(Mention(character, (start, end), text[start:end].islower()))
    return sorted(mentions, key=lambda mention: mention.span)


def capitalised(mentions: list[Mention]) -> set[str]:
    return {mention.character.name for mention in mentions if not mention.lower_case}


def real_mentions(
    mentions: list[Mention], capitalised_in_story: Collection[str], placed: Collection[str], where: str
) -> list[Mention]:
    """Drops each lower-case name that is a plain word, as `rose` is beside `Rose`."""
    here = capitalised(mentions)
    for mention in mentions:
        name = mention.character.name
        if name in capitalised_in_story and name not in here and name not in placed:
            raise SamecastError(
                f"{where}: '{name.lower()}' could be the character or a plain word, so write "
                f"{name[0].upper()}{name[1:]} for the character, or add [no {name}]."
            )
    return [mention for mention in mentions if not (mention.lower_case and mention.character.name in here)]


def misspelt_name(text: str, names: Collection[str], capitals_only: bool) -> tuple[str, str] | None:
    """A word that looks like one of `names`, and that name."""
    for word in dict.fromkeys(_WORD.findall(text)):
        if capitals_only and word.islower():
            continue
        name = nearest(word, names, 0.75 if capitals_only or word.islower() else 0.66)
        if name and name.casefold() != word.casefold():
            return word, name
    return None


def expand(style: str, text: str, mentions: list[Mention]) -> tuple[str, tuple[Appearance, ...]]:
    """The prompt for a line: a name's first mention becomes the description, and later ones `the <subject>`."""
    runs_on = not style or style[-1] in ",.:;!" or style.casefold().endswith(" of")
    prompt = f"{style} ".lstrip() if runs_on else f"{style}, "
    descriptions: dict[str, Span] = {}
    subjects: dict[str, list[Span]] = {}
    done = 0
    for mention in mentions:
        character, (start, end) = mention.character, mention.span
        prompt += text[done:start]
        # In scripts without spaces, the description would run into its neighbours.
        prompt += " " * prompt[-1:].isalnum()
        first = character.name not in descriptions
        if first:
            offset = len(prompt)
            prompt += character.description
            descriptions[character.name] = (offset, len(prompt))
            subjects[character.name] = [(offset + low, offset + high) for low, high in character.subject_spans]
        if not first or _POSSESSIVE.match(text, end):
            prompt += ", the " if first else "the "
            subjects[character.name].append((len(prompt), len(prompt) + len(character.subject)))
            prompt += character.subject
        # James' house becomes the fox's house.
        if (possessive := _POSSESSIVE.match(text, end)) and possessive[0] == "'":
            prompt, end = f"{prompt}'s", end + 1
        prompt += " " * text[end : end + 1].isalnum()
        done = end
    appearances = (Appearance(name, span, tuple(subjects[name])) for name, span in descriptions.items())
    return prompt + text[done:], tuple(appearances)
