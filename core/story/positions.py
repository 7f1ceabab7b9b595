"""Where on its page a character is put: across it, in depth, or both."""

from __future__ import annotations

import re
from typing import NamedTuple

ACROSS = ("far left", "left", "centre", "right", "far right")
DEPTHS = ("foreground", "background")

_ACROSS = "(?:far[ -]?)?(?:left|right)|cent(?:re|er)|middle"
_DEPTH = "|".join(DEPTHS)
_LEAD = "(?:(?:on|at|in|to|of)(?: the)? )?"
# `left`, `in the background`, `far left foreground`, or `background, on the right`.
PATTERN = f"{_LEAD}(?:(?:{_ACROSS})(?:,? {_LEAD}(?:{_DEPTH}))?|(?:{_DEPTH})(?:,? {_LEAD}(?:{_ACROSS}))?)"


class Position(NamedTuple):
    across: str = ""
    depth: str = ""

    @classmethod
    def read(cls, text: str) -> Position:
        across, depth = (
            found[0] if (found := re.search(pattern, text.casefold())) else "" for pattern in (_ACROSS, _DEPTH)
        )
        return cls(re.sub("center|middle", "centre", re.sub("far[ -]?", "far ", across)), depth)

    def __str__(self) -> str:
        return " ".join(filter(None, self))

    def is_level_with(self, other: Position) -> bool:
        """Whether the two share the page's width."""
        return self.depth == other.depth or not (self.depth and other.depth)
