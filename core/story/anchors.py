"""Which pages set each character's look, and the order that keeps them from reading one another in a circle."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Candidate(NamedTuple):
    """What makes a page a better or worse anchor."""

    names: Collection[str]
    tagged: bool = False
    whole: bool = True


def running_order(pages: Sequence[Candidate]) -> list[int]:
    """Page indices: tagged anchors first, then whole views, then pages with fewer characters, then earlier pages."""
    return sorted(range(len(pages)), key=lambda n: (not pages[n].tagged, not pages[n].whole, len(pages[n].names), n))


def choose_anchors(pages: Sequence[Candidate], count: int) -> dict[str, list[int]]:
    """Each character's anchor pages, in running order. Tagged pages, where it has any, are the only candidates."""
    showing: dict[str, list[int]] = {}
    for index in running_order(pages):
        for name in pages[index].names:
            showing.setdefault(name, []).append(index)
    return {name: ([n for n in own if pages[n].tagged] or own)[:count] for name, own in showing.items()}
