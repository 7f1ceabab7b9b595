"""A line with each name swapped for one letter, its mark, so that the later rules see only who stands where."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .cast import Cast, Character
from .names import Mention

# `tidy` takes surrogates out of users' text, so none of theirs can pass for a mark.
_ONE, _SEVERAL = 0xD800, 0xD900
MARK = "[\ud800-\ud9ff]"
_REPEATED = re.compile(f"({MARK})(?: ?\\1)+")


def mark_of(cast: Cast, name: str, several: bool = False) -> str:
    return chr((_SEVERAL if several else _ONE) + [character.name for character in cast].index(name))


def character_of(cast: Cast, mark: str) -> Character:
    return cast[ord(mark) % (_SEVERAL - _ONE)]


def is_several(mark: str) -> bool:
    return ord(mark) >= _SEVERAL


def marked(cast: Cast, text: str, mentions: Sequence[Mention]) -> str:
    """The text with a mark for each mention. Pieces of one name that stand together, in any order, are one mark."""
    ends = [0, *(mention.span[1] for mention in mentions)]
    pairs = zip(ends, mentions, strict=False)
    parts = [text[end : mention.span[0]] + mark_of(cast, mention.name, mention.several) for end, mention in pairs]
    parts.append(text[ends[-1] :])
    # A bare apostrophe, as in `James' house`, becomes `'s`.
    for index, end in enumerate(ends[1:], 1):
        if text[end - 1 : end + 2].casefold() == "s' ":
            parts[index] = f"'s{parts[index][1:]}"
    return _REPEATED.sub(r"\1", "".join(parts))


def figures_in(cast: Cast, text: str) -> list[Character]:
    return [character for character in marked_in(cast, text) if not character.is_place]


def marked_in(cast: Cast, text: str) -> Iterator[Character]:
    return (character_of(cast, mark) for mark in dict.fromkeys(re.findall(MARK, text)))
