"""The other things that a prompt names and that could be somebody: `a tin robot`, but not `his bushy tail`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .text import Span
from .wording import Wording

# Attention to these is spread over the whole picture.
FUNCTION_WORDS = "a an the and or with without in on at of to by for from his her its their who that is has , . - 's"
# Body parts and clothes. Words such as `hands` and `faces` are left out, because they are as often verbs.
_LIMBS = (
    "tail|ear|paw|claw|wing|horn|antler|antennae?|fin|beak|snout|nose|whisker|mane|fur|feather|shell|belly|hair|beard"
    "|arm|leg|foot|feet"
)
CLOTHES = (
    "(?:(?:rain|over|waist)?coat|jacket|cloak|cape|poncho|robe|gown|dress|skirt|shirt|sweater"
    "|jumper|hoodie|vest|(?:space|swim)?suit|onesie|costume|uniform|armou?r|apron|scarf|scarves|tie|ribbon|(?:sun)?hat"
    "|cap|hood|helmet|crown|mask|glasses|goggles|boot|shoe|sock|glove|mitten|trousers|shorts|p[ay]jamas|backpack"
    "|satchel)(?:e?s)?"
)
PARTS = f"(?:(?:{_LIMBS})(?:e?s)?|{CLOTHES})"
# More body parts. After `his` or `Pip's`, none of them is a verb.
BODY = f"(?:{_LIMBS}|face|eye|hand|head|back|shadow|lap|shoulder|knee|neck|cheek)(?:e?s)?"

_MOST = 8
# Hyphens, underscores, and a weight's brackets and number are passed over.
_WORD = re.compile(r":[\d.]+|[()_]|(?<=\w)-(?=\w)|([^\W_]+|\S)")
OWNING = ("his", "her", "its", "their")
_DETERMINERS = {"a", "an", "the", "another", "some", "two", "three", *OWNING}
_WEARING = {"wear", "wears", "wearing", "wore"}
_ENDS = {*FUNCTION_WORDS.split(), *_DETERMINERS, *_WEARING}
# A phrase goes on past a comma or an `and` after one of these.
_ADJECTIVES = re.compile(
    "long|short|big|small|little|tall|thick|warm|soft|old|new|bright|dark|shiny|fluffy|bushy|woolly|striped|red|orange"
    "|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y"
)
_PART = re.compile(PARTS)
RELATIVES = (
    "(?:friend|pal|budd(?:y|ie)|companion|neighbou?r|teacher|owner|rival|enem(?:y|ie)|family|parent|[mp]a[mp]a"
    "|(?:grand)?(?:m[ou]m|mother|dad|father|ma|pa|son|daughter|child|children)|m[ou]mmy|daddy|granny|sister|brother"
    "|twin|cousin|aunt|uncle|nephew|niece|wife|husband|bab(?:y|ie)|cub|pet|dog|pupp(?:y|ie)|cat|kitten|horse|pony|lamb"
    "|bird|rabbit|fish|bear|teddy|doll|dragon|robot|ghost)s?"
)


_COMPANION = re.compile(RELATIVES)


def find_others(wording: Wording) -> list[Span]:
    """Each run of words after a determiner, in the page's own line and outside the characters' own words."""
    taken = {at for shown in wording.appearances for span in (shown.description, *shown.subject) for at in range(*span)}
    words = [found for found in _WORD.finditer(wording.text, *wording.body) if found[1]]
    # A character's words end a phrase, as a comma does.
    texts = ["," if found.start() in taken else found[1].casefold() for found in words]
    others = [
        (words[first].start(), words[end - 1].end())
        for first, end in _phrases(texts)
        if not _belongs(texts[first - 2] if first > 1 else "", texts[first - 1], texts[first:end])
    ]
    return others[:_MOST]


def _phrases(words: list[str]) -> Iterator[Span]:
    def goes_on(at: int) -> bool:
        if words[at] in (",", "and") and _ADJECTIVES.fullmatch(words[at - 1]):
            return at + 1 < len(words) and bool(_ADJECTIVES.fullmatch(words[at + 1]))
        return words[at] not in _ENDS and words[at][0].isalnum()

    for first in (index + 1 for index, word in enumerate(words) if word in _DETERMINERS):
        end = next((at for at in range(first, len(words)) if not goes_on(at)), len(words))
        if end > first:
            yield first, end


def _belongs(before: str, determiner: str, words: list[str]) -> bool:
    """Whether a phrase is part of somebody, or something that they wear or own, or are in or on."""
    if before in _WEARING or any(map(_PART.fullmatch, words)):
        return True
    return (before in ("in", "on") or determiner in OWNING) and not any(map(_COMPANION.fullmatch, words))
