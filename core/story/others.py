"""The other things that a prompt names and that could be somebody: `a tin robot`, but not `his bushy tail`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .mentions import Appearance
from .text import Span

# Attention to these is spread over the whole picture.
FUNCTION_WORDS = "a an the and or with without in on at of to by for from his her its their who that is has , . - 's"

_MOST = 8
# A weight's brackets and number are passed over.
_WORD = re.compile(r":[\d.]+|[()]|([^\W_]+(?:-[^\W_]+)*|\S)")
_OWNING = {"his", "her", "its", "their"}
_DETERMINERS = {"a", "an", "the", "another", "some", "two", "three", *_OWNING}
_WEARING = {"in", "wear", "wears", "wearing", "wore"}
_ENDS = {*FUNCTION_WORDS.split(), *_DETERMINERS, *_WEARING}
_PARTS = re.compile(
    "(?:tail|ear|paw|claw|wing|horn|antler|antennae?|fin|beak|snout|nose|whisker|mane|fur|feather|shell|belly|face|eye"
    "|head|hair|beard|arm|hand|leg|foot|feet|smile|grin"
    "|.*coat|jacket|cloak|cape|robe|gown|dress|skirt|.*shirt|sweater|jumper|hoodie|vest|.*suit|costume|uniform|armou?r"
    "|apron|scarf|scarves|(?:sun)?hat|cap|hood|helmet|crown|mask|glasses|goggle|boot|shoe|sock|glove|mitten|trouser"
    "|shorts|p[ay]jama|backpack|satchel)(?:e?s)?"
)
_COMPANIONS = re.compile(
    "(?:friend|pal|companion|neighbou?r|teacher|owner|rival|enemy|family|parent|(?:grand)?(?:m[ou]m|mother|dad|father"
    "|ma|pa|son|daughter)|m[ou]mmy|daddy|granny|sister|brother|twin|cousin|aunt|uncle|wife|husband|baby|child|children"
    "|cub|pet|dog|puppy|cat|kitten|horse|pony|bird|rabbit|fish|bear|teddy|doll|dragon|robot|ghost)s?"
)


def find_others(prompt: str, start: int, appearances: Sequence[Appearance]) -> list[Span]:
    """Each run of words after a determiner, from `start` on and outside the characters' own words."""
    own = {at for one in appearances for span in (one.description, *one.subject) for at in range(*span)}
    words = [found for found in _WORD.finditer(prompt, start) if found[1]]
    # A character's words end a phrase, as a comma does.
    texts = ["," if found.start() in own else found[1].casefold() for found in words]
    others = [
        (words[first].start(), words[end - 1].end())
        for first, end in _phrases(texts)
        if not _belongs(texts[first - 2] if first > 1 else "", texts[first - 1], texts[first:end])
    ]
    return others[:_MOST]


def _phrases(words: list[str]) -> Iterator[Span]:
    for first in (index + 1 for index, word in enumerate(words) if word in _DETERMINERS):
        end = first
        while end < len(words) and words[end] not in _ENDS and words[end][0].isalnum():
            end += 1
        if end > first:
            yield first, end


def _belongs(before: str, determiner: str, words: list[str]) -> bool:
    """Whether a phrase is part of somebody, or something that they wear or own."""
    if any(map(_COMPANIONS.fullmatch, words)) and not _PARTS.fullmatch(words[-1]):
        return False
    return before in _WEARING or determiner in _OWNING or any(map(_PARTS.fullmatch, words))
