"""How a place's name stands among a line's words, in English."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator

from . import english
from .cast import Cast, Character
from .marks import MARK, character_of
from .others import CLOTHES
from .text import Span, find_words, opens_a_sentence

_NEXT_WORD = re.compile(r" ([a-z]+)\b", re.IGNORECASE)
_LAST_WORD = re.compile(r"(?<![\w'])([a-z]+) $", re.IGNORECASE)
_LOOK_BACK = 24
# Words that are as often verbs, such as `light` and `trail`, are in neither list.
_PARTS = re.compile(
    r"(?:window|windowsill|door|doorway|doorstep|entrance|gate|wall|floor|ceiling|roof|rooftop|chimney|stair|staircase"
    r"|ladder|porch|balcony|hall|hallway|corridor|room|cellar|tower|courtyard|yard|playground|lawn|fence|hedge"
    r"|hut|path|road|lane|street|square|bridge|bank|shore|edge|corner|centre|center|pond|pool|fountain|tree"
    r"|bench|table|desk|counter|shelf|shelve|cupboard|wardrobe|rug|carpet|curtain|mirror|clock|lamp|bell|fireplace"
    r"|hearth)(?:e?s)?"
)
# These only take their name from a place, and may be anywhere.
_NAMESAKES = re.compile(
    rf"{CLOTHES}|(?:ball|towel|umbrella|chair|bag|basket|toy|book|slipper|bus|boat|stove|friend|teacher|trip)(?:e?s)?"
)
_NO_NOUN = re.compile(r".*(?:ing|ed|ly)|a(?:sleep|wake|lone|fraid|live|head)|together|tonight|late|early")
_NOT_A_WAY_IN = {"a", "an", "of", "for", "after", "before", "during", "until"}
_STAYING = re.compile(r"is|are|am|was|were|be|stay(?:s|ed|ing)?|arriv(?:es?|ed|ing)|safe|alone")
_GOING = re.compile(
    r"(?:walk|head|return|skip|hop|swim|sail|march|rush|trot|crawl|climb|run|get|go|fly|hurry)(?:e?s|.?ed|.?ing)?"
    r"|(?:com|rid|driv|rac|trudg|cycl)(?:e[sd]?|ing)|hurrie[sd]|flies|flew|went|gone|came|ran|got|rode|drove|swam|way|back"
)
_LEAVING = re.compile(r"leav(?:es?|ing)|left|(?:reach|miss|see|spot|remember)\w*|saw")
# These say where without a preposition, which their description needs.
_ADVERBS = {"home", "upstairs", "downstairs", "indoors", "outdoors"}


class Meant(enum.Enum):
    PLACE = enum.auto()
    PERHAPS = enum.auto()
    PLAIN_WORD = enum.auto()


def meant_by(text: str, span: Span, until: int) -> Meant:
    """Whether the word at `span` means the place. The next name starts at `until`. A chosen capital settles it."""
    before, typed, after = _before(text, span[0]), text[slice(*span)], text[span[1] : until]
    if not (typed.islower() or text.isupper() or (opens_a_sentence(before) and typed[1:].islower())):
        return Meant.PLACE
    last, word = _last_word(before), _next_word(after)
    # A hyphen may join it to another word, as in `Wood-burning`, but a dash is written the same way.
    joined = after[:1] == "-" and _next_word(f" {after[1:]}") not in {"", *english.FUNCTION}
    if _NAMESAKES.fullmatch(word) or joined or re.fullmatch(r"\w-", before[-2:]):
        return Meant.PLAIN_WORD
    # It is in doubt in `Chops wood`, `after school`, `wood smoke`.
    bare = last in _NOT_A_WAY_IN or (last and not english.is_plain(last))
    unsure = (bare and typed.casefold() not in _ADVERBS) or word == "of" or _is_unknown(word)
    return Meant.PERHAPS if unsure else Meant.PLACE


def with_places_fitted(cast: Cast, text: str) -> str:
    """Fixes the grammar around a marked line's places: `the Attic's window`, and `walks to Home`."""

    def fitted(mark: re.Match[str]) -> str:
        if not (place := character_of(cast, mark[0])).is_place:
            return mark[0]
        before, word = _before(text, mark.start()), _next_word(text[mark.end() :])
        owns = bool(_PARTS.fullmatch(word) or _NAMESAKES.fullmatch(word))
        return _preposition(before) * (place.name.casefold() in _ADVERBS and not owns) + mark[0] + "'s" * owns

    return re.sub(MARK, fitted, text)


def _preposition(before: str) -> str:
    # The word is `at` in `Back home, Bo naps` and `Bo is back home`.
    rest = re.sub(r"(?i)\bback $", "", before)
    if _STAYING.fullmatch(_last_word(rest)) or (rest != before and opens_a_sentence(rest)):
        return "at "
    return "to " * bool(_GOING.fullmatch(_last_word(before)))


def doubts_about_places(cast: Cast, text: str) -> Iterator[str]:
    """Yields a doubt where a place's description may not suit the words around it, in a marked and fitted line."""
    for mark in re.finditer(MARK, text):
        if not (place := character_of(cast, mark[0])).is_place:
            continue
        before, word = _before(text, mark.start()), _next_word(text[mark.end() :])
        last = _last_word(before)
        # A preposition may be missing, as in `Takes Bo home`.
        odd = re.search(f"{MARK} $", before) or (last and not (english.is_plain(last) or _LEAVING.fullmatch(last)))
        if _GOING.fullmatch(last) or (odd and place.name.casefold() in _ADVERBS):
            yield f"{place.name} becomes '{place.description}', so it may need a word such as 'to' before it."
        # `The dark wood glade` reads well either way, and a word in s is most likely a verb.
        if _is_unknown(word) and not word.endswith("s") and not place.description.endswith(place.subject):
            yield f"If '{word}' is a part of {place.name}, write {place.name}'s {word}."


def hint_of(place: Character, text: str) -> str | None:
    """The last word of the place's name, where a line has it: `her kitchen` may be Grandma's Kitchen."""
    found = next(find_words(text, re.escape(place.name.rpartition(" ")[2])), None)
    return found and text[slice(*found)]


def _before(text: str, at: int) -> str:
    return text[max(at - _LOOK_BACK, 0) : at]


def _next_word(after: str) -> str:
    return found[1].casefold() if (found := _NEXT_WORD.match(after)) else ""


def _last_word(before: str) -> str:
    return found[1].casefold() if (found := _LAST_WORD.search(before)) else ""


def _is_unknown(word: str) -> bool:
    """Whether the word is in none of the lists, so that it may or may not be a noun."""
    return bool(word) and not (english.is_plain(word) or _NO_NOUN.fullmatch(word) or _PARTS.fullmatch(word))
