"""Complaints about brackets that look like a mistyped tag, with what was likely meant."""

from __future__ import annotations

import re

from .. import limits
from .names import Names
from .positions import DEPTHS
from .tag_forms import SAYS, SIZE, WEARS, keyword_of
from .text import nearest

_THIRDS = ("left", "centre", "center", "middle", "right")
_HOLDS_A_KEYWORD = re.compile(
    rf"\b(?:seed|anchor|caption|nobody)\b|^(?:no|with|nc)\b|\b(?:{'|'.join(_THIRDS)})$", re.IGNORECASE
)
_NAMELESS = re.compile(r"(?:(?:s?he|they|it|both|all|every(?:one|body)) ){0,2}wear(?:s|ing)? .*|close", re.IGNORECASE)
# How alike a word and a keyword must be. It is high enough that [action shot] and [body] stay prompt text.
_TYPO = 0.82


def complaint_about(inside: str, names: Names) -> str | None:
    """The complaint about brackets that are no tag, or None for brackets that hold prompt text."""
    keyword, value = keyword_of(inside)
    start, named = f"has [{inside[:60]}], which is no tag", names.find(inside)
    if keyword == "seed":
        return f"{start}. A seed is a whole number from 0 to {limits.SEED}, so write it as [seed 123]."
    if (said := SAYS.fullmatch(inside)) and said[1].istitle():
        return f"{start}, since {said[1]} is not in the cast. Name one of the cast, or make it a [caption]."
    if keyword == "size" and re.search(r"^$|\d", value):
        return f"{start}. A size is a width and a height in pixels, so write it as [size 1216x832]."
    if keyword == "negative":
        return f"{start} that can be told from the prompt's own words, so write [negative: ...], or drop the brackets."
    if (worn := WEARS.fullmatch(inside)) and worn[1].istitle() and not named:
        return f"{start}, since {worn[1]} is not in the cast. Name one of the cast, or drop the brackets."
    if _NAMELESS.fullmatch(inside) and not named:
        return f"{start}, so say who it is about, as in [Pip wears a raincoat] or [Pip close]."
    if named and named[0].characters[0].is_place:
        return f"{start}, so write [with {named[0].name}] or [anchor {named[0].name}], or drop the brackets."
    if keyword == "take" and (len(value.split()) < 2 or value[0].isdigit()):
        return f"{start}. A take is a whole number, so write it as [take 2]."
    if re.fullmatch(r"kee?p[t.!]?|keep (?:it|this|page|picture|this page|this picture)", inside, re.IGNORECASE):
        return f"{start}; did you mean [keep]? If not, drop the brackets."
    if meant := _misspelt(inside, keyword, value, names):
        return f"{start}; did you mean [{meant}]? If not, drop the brackets."
    if named:
        name = named[0].name
        tags = f"[{name} left], [{name} background], [{name} close], [{name} wears ...], [with {name}], [no {name}]"
        tags += f" or [anchor {name}]"
        return f"{start}, so write {tags}, or drop the brackets."
    if _HOLDS_A_KEYWORD.search(inside):
        negative = " What must not be drawn goes in [negative ...]." * (keyword == "no")
        return f"{start}, so name one of the cast in it, or drop the brackets.{negative}"
    return None


def _misspelt(inside: str, keyword: str, value: str, names: Names) -> str | None:
    def name_like(text: str) -> str | None:
        cast = [character.name for character in names.cast]
        slips = (name for _, name in names.near_misses(text, (), cast) if " " not in text)
        return next(iter(names.called(text)), None) or next(slips, None)

    who, _, side = inside.rpartition(" ")
    if (place := nearest(side, [*_THIRDS, *DEPTHS, "close"], 0.75)) and (name := name_like(who.rstrip(":,"))):
        return f"{name} {place}"
    if value.isdecimal() and (tag := nearest(keyword, ["seed", "take"], 0.75)):
        return f"{tag} {value}"
    if value and (tag := nearest(keyword, ["caption", "negative"], _TYPO)) and keyword != "native":
        return f"{tag} {value}"
    if SIZE.fullmatch(inside) or (SIZE.fullmatch(value) and nearest(keyword, ["size"], 0.7)):
        return f"size {value}"
    if (tag := nearest(keyword, ["no", "with", "anchor"], 0.6)) and (name := name_like(value)):
        return f"{'no' if keyword == 'without' else tag} {name}"
    return nearest(keyword + value, ["anchor", "nobody"], _TYPO) or (name_like(inside) if inside.istitle() else None)
