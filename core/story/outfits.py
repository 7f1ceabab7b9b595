"""Clothes: when two tags mean one outfit, and how an outfit follows its character's description."""

from __future__ import annotations

import re

from . import english
from .others import CLOTHES

_NOTHING = re.compile("(?:nothing|none|no (?:clothes|clothing|outfit))(?: at all)?", re.IGNORECASE)
_WORN = re.compile(r"(?:wear(?:s|ing)|dressed in|in|with) ", re.IGNORECASE)
_CLOTHES = re.compile(rf"\b{CLOTHES}\b", re.IGNORECASE)
_DRESSING = re.compile(
    rf",? (?:(?:is )?(?:wear(?:s|ing)|dressed in)\b|(?:in|puts on) (?:[\w-]+ ){{0,3}}{CLOTHES}\b)", re.IGNORECASE
)


def read_outfit(text: str) -> str:
    """The clothes that an outfit's text names. `nothing` is no outfit, and must not reach the prompt as a word."""
    text = text.strip(' .,"')
    text = text[found.end() :] if (found := _WORN.match(text)) else text
    return "" if _NOTHING.fullmatch(text) else text


def outfit_key(outfit: str) -> str:
    """A key for comparing outfits, under which `a yellow raincoat` equals `his Yellow Raincoat`."""
    words = re.findall(r"[^\W_]+", re.sub(r":[\d.]+", "", outfit).casefold())
    return " ".join(word for word in words if word not in english.DETERMINERS and word != "and") or "nothing"


def dresses(after: str) -> bool:
    """Whether the words after a name say what it wears."""
    return bool(_DRESSING.match(after))


def clothes_in(description: str) -> str | None:
    return found[0] if (found := _CLOTHES.search(description)) else None
