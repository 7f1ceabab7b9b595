"""The patterns of tags, shared by the code that reads them and the code that complains about them."""

from __future__ import annotations

import re

from .text import plain

_KEYWORD = re.compile(r"([^\W\d_]*) ?[:=\uff1a]? ?(.*)")
WEARS = re.compile(r"(.{1,200}?):? (?:(?:is |are )?wearing|wears?|wore)\b:? ?(.*)", re.IGNORECASE)
SIZE = re.compile(r"(\d{2,9}) ?(?:[x\xd7*\u0445]|by) ?(\d{2,9})(?: ?px| pixels)?", re.IGNORECASE)
SAYS = re.compile(r"(.{1,200}?):? says\b[:,\uff1a]? ?(.*)", re.IGNORECASE)


def keyword_of(inside: str) -> tuple[str, str]:
    """Splits a tag into its first word and the rest."""
    keyword, value = _KEYWORD.findall(inside)[0]
    return plain(keyword).casefold(), value
