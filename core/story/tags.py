"""The bracketed tags on a story's line."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .. import limits
from ..errors import SamecastError
from .cast import Cast
from .text import nearest, plain, same_word, tidy

PLACES = {"left": "left", "right": "right", "centre": "centre", "center": "centre", "middle": "centre"}

# One level of nesting, so that a caption may hold brackets. Wide brackets are what a CJK keyboard types.
_OPEN, _CLOSE = "[\\[\uff3b\u3010]", "[\\]\uff3d\u3011]"
_INSIDE = "[^\\[\\]\uff3b\uff3d\u3010\u3011]"
_BRACKETS = re.compile(f"{_OPEN}((?:{_INSIDE}|{_OPEN}{_INSIDE}*{_CLOSE})*){_CLOSE}")
_UNCLOSED = re.compile(r"\[ ?(caption|seed|anchor|nobody)\b", re.IGNORECASE)
_KEYWORD = re.compile(r"([^\W\d_]*) ?[:=\uff1a]? ?(.*)")
# High enough that [action shot] and [body] stay prompt text.
_TYPO = 0.82


@dataclass
class Tags:
    seed: int | None = None
    anchor: bool = False
    nobody: bool = False
    caption: str | None = None
    places: dict[str, str] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)


def split_tags(line: str, cast: Cast, where: str) -> tuple[str, Tags]:
    """The line's prompt text, and its tags."""
    tags = Tags()
    names = [character.name for character in cast]
    rest = plain(_BRACKETS.sub(lambda match: " " if _read(tidy(match[1]), tags, names, where) else match[0], line))
    if unclosed := _UNCLOSED.search(_BRACKETS.sub("", rest)):
        raise SamecastError(f"{where}: [{unclosed[1]} is never closed, so add its ] on the same line.")
    # Taking out a tag can leave a space before a comma, or a comma at the end.
    return re.sub(r" (?=[,.](?: |$))", "", rest).strip(" ,"), tags


def _read(inside: str, tags: Tags, names: list[str], where: str) -> bool:
    """Records a tag. False if the brackets hold prompt text."""
    keyword, value = _KEYWORD.findall(inside)[0]
    keyword = plain(keyword).casefold()
    if keyword == "caption":
        tags.caption = value if tags.caption is None else f"{tags.caption} {value}"
    elif keyword == "anchor" and not value:
        tags.anchor = True
    elif keyword == "nobody" and not value:
        tags.nobody = True
    elif keyword == "no" and (name := _named(plain(value), names)):
        tags.absent.add(name)
    elif keyword == "seed" and (not value or re.search(r"\d", value)):
        _read_seed(plain(value), tags, where)
    elif not _read_place(plain(inside), tags, names, where):
        if meant := _misspelt_tag(keyword, value, names):
            raise SamecastError(f"{where}: [{inside}] is no tag; did you mean [{meant}]? If not, drop the brackets.")
        return False
    return True


def _named(word: str, names: list[str]) -> str | None:
    return next((name for name in names if same_word(name, word)), None)


def _read_seed(value: str, tags: Tags, where: str) -> None:
    if not re.fullmatch(r"\d{1,20}", value) or int(value) > limits.SEED:
        raise SamecastError(f"{where}: a seed is a whole number from 0 to {limits.SEED}, so write it as [seed 123].")
    if tags.seed not in (None, int(value)):
        raise SamecastError(f"{where} has two seeds, so remove one.")
    tags.seed = int(value)


def _read_place(inside: str, tags: Tags, names: list[str], where: str) -> bool:
    who, _, side = inside.rpartition(" ")
    who = re.sub(r"(?:[:,]| (?:on|at|in|to) the)$", "", who, flags=re.IGNORECASE)
    name, place = _named(who, names), PLACES.get(side.casefold())
    if name and place:
        if tags.places.setdefault(name, place) != place:
            raise SamecastError(f"{where} places {name} twice, so remove one tag.")
        return True
    likely_name, likely_place = name or nearest(who, names), place or nearest(side, PLACES, 0.75)
    if (name or place) and likely_name and likely_place:
        raise SamecastError(
            f"{where}: [{inside}] is no tag; did you mean [{likely_name} {likely_place}]? If not, drop the brackets."
        )
    return False


def _misspelt_tag(keyword: str, value: str, names: list[str]) -> str | None:
    if value.isdecimal() and nearest(keyword, ["seed"], 0.75):
        return f"seed {value}"
    if value and nearest(keyword, ["caption"], _TYPO):
        return f"caption {value}"
    if keyword == "no" and value[:1].isupper() and (name := nearest(value, names)):
        return f"no {name}"
    return nearest(keyword + value, ["anchor", "nobody"], _TYPO)
