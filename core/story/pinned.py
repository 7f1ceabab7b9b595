"""The `[look]` lines that Pin wrote at the end of a story in release 0.2.0, which stories still hold."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .lines import Line
from .names import Names

HEADING = "// Pinned looks. They hold when their pages are reworded or cut."
LOOK_LINE = re.compile(r"\[look ([^\]]*)\](.*\[seed \d+\])")


def for_the_cast(text: str, lines: Iterable[Line], names: Names) -> Iterator[Line]:
    """`lines` without the pinned looks of those who have left the cast, which would otherwise be read as pages."""
    start = next((number for number, line in enumerate(text.splitlines(), 1) if line.strip() == HEADING), None)
    for line in lines:
        found = LOOK_LINE.fullmatch(line.text) if start and line.number > start else None
        if not found or names.called(found[1]):
            yield line
        elif known := [name for name in re.split(", | and ", found[1]) if names.called(name)]:
            yield line._replace(text=f"[look {', '.join(known)}]{found[2]}")
