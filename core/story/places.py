"""How a place's name stands among a line's words, in English."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import english
from .cast import Cast
from .marks import MARK, character_of

_NEXT_WORD = re.compile(r" ([a-z]+)\b", re.IGNORECASE)
_LAST_WORD = re.compile(r"(?<![\w'])([a-z]+) $", re.IGNORECASE)
_LOOK_BACK = 24
# What a place has, or lends its name to. Words that are as often verbs, such as `light` and `steps`, are left out.
_THINGS = re.compile(
    r"(?:window|windowsill|door|doorway|doorstep|entrance|gate|wall|floor|ceiling|roof|rooftop|chimney|stair|staircase"
    r"|ladder|porch|balcony|hall|hallway|corridor|room|cellar|tower|courtyard|yard|playground|lawn|fence|hedge|shed"
    r"|hut|cabin|house|path|trail|road|lane|street|square|bridge|bank|shore|edge|corner|centre|center|pond|pool"
    r"|fountain|tree|bench|table|chair|stool|desk|counter|shelf|shelve|cupboard|wardrobe|bed|rug|carpet|curtain|mirror"
    r"|clock|lamp|bell|sign|stove|oven|fireplace|hearth|bus|boat|ball|towel|umbrella|bag|basket|toy|uniform)(?:e?s)?",
    re.IGNORECASE,
)
_NO_NOUN = re.compile(r".*(?:ing|ed|ly|[^s]s)|a(?:sleep|wake|lone|fraid|live|head)|together|tonight|late|early")
_ARRIVING = re.compile(
    rf"\b(?:(?:walk|run|come|hurrie|flie|head|return|stay|goe|get)s|goes|went|came|ran|back) ({MARK})"
)


def leads_to_a_thing(after: str) -> bool:
    """Whether a name with this after it only says which thing is meant, as in `beach ball`."""
    word = _NEXT_WORD.match(after)
    return bool(word and _THINGS.fullmatch(word[1]))


def is_joined(before: str, after: str) -> bool:
    """As in `wood-burning`."""
    return bool(re.fullmatch(r"\w-", before[-2:]) or re.match(r"-\w", after))


def may_be_a_plain_word(before: str, after: str) -> bool:
    """Of a name in lower case: `chops wood`, `a pile of wood` and `wood smoke`, but not `in the wood`."""
    word = found[1].casefold() if (found := _LAST_WORD.search(before[-_LOOK_BACK:])) else ""
    return bool(_unknown_word(after) or word == "of" or (word and not english.is_plain(word)))


def _unknown_word(after: str) -> str | None:
    """The next word, if no list says whether it is a thing."""
    word = found[1].casefold() if (found := _NEXT_WORD.match(after)) else ""
    known = english.is_plain(word) or _NO_NOUN.fullmatch(word) or _THINGS.fullmatch(word)
    return word if word and not known else None


def with_owning_places(cast: Cast, text: str) -> str:
    """Of a marked line: `the Attic window` is the Attic's."""

    def owning(mark: re.Match[str]) -> str:
        return mark[0] + "'s" * (character_of(cast, mark[0]).is_place and leads_to_a_thing(text[mark.end() :]))

    return re.sub(MARK, owning, text)


def doubts_about_places(cast: Cast, text: str) -> Iterator[str]:
    """Of a marked line: where a description may not fit between the words around its name."""
    for place in (character_of(cast, found[1]) for found in _ARRIVING.finditer(text)):
        if place.is_place:
            yield f"{place.name} becomes '{place.description}', so it may need a word such as 'to' before it."
    for mark in re.finditer(MARK, text):
        place, word = character_of(cast, mark[0]), _unknown_word(text[mark.end() :])
        # `The dark wood glade` reads well either way.
        if place.is_place and word and not place.description.endswith(place.subject):
            yield f"If '{word}' is a part of {place.name}, write {place.name}'s {word}."
