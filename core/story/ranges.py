"""Page ranges, as a print dialogue takes them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from .. import limits
from ..errors import SamecastError
from .text import listed, plain

_RANGE = re.compile(r"(\d{1,9})(?:(-)(\d{1,9})?)?")
_EXAMPLE = "write pages like 17, or 1-12, or 2, 5"


def page_list(numbers: Iterable[int]) -> str:
    """Writes page numbers as `page 3`, or `pages 1-5, 7 and 8`."""
    numbers, parts = sorted(set(numbers)), list[object]()
    for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        consecutive = [number for _, number in run]
        parts += consecutive if len(consecutive) < 3 else [f"{consecutive[0]}-{consecutive[-1]}"]
    return f"page{'s' * (len(numbers) > 1)} {listed(parts)}"


def parse_pages(text: str, count: int, node: str = "Pick Pages") -> tuple[int, ...]:
    """The page numbers that `text` picks from 1 to `count`, in the book's order. `7-` runs to the end."""
    if len(text) > 8 * limits.PAGES:
        raise SamecastError(f"{node}: the list of pages is too long, so {_EXAMPLE}.")
    parts = re.findall(r"[^,;\u3001 ]+", re.sub(r" ?- ?", "-", plain(text)))
    if not parts:
        raise SamecastError(f"{node}: no pages are picked, so {_EXAMPLE}.")
    picked: set[int] = set()
    for part in parts:
        match = _RANGE.fullmatch(part)
        if not match:
            raise SamecastError(f"{node}: '{part}' is not a page or a range, so {_EXAMPLE}.")
        first = int(match[1])
        last = int(match[3] or max(count, first)) if match[2] else first
        if first > last:
            raise SamecastError(f"{node}: {part} runs backwards, so write {last}-{first}.")
        if first < 1 or last > count:
            raise SamecastError(f"{node}: {part} lies outside the story, so pick from 1 to {count}.")
        picked.update(range(first, last + 1))
    return tuple(sorted(picked))
