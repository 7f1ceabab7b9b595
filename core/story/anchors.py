"""Which pages set each character's look, and the order that keeps them from reading one another in a circle."""

from __future__ import annotations

from collections.abc import Collection, Sequence


def running_order(casts: Sequence[Collection[str]], tagged: Collection[int]) -> list[int]:
    """Page indices: tagged anchors first, then pages with fewer characters, then earlier pages."""
    return sorted(range(len(casts)), key=lambda page: (page not in tagged, len(casts[page]), page))


def choose_anchors(casts: Sequence[Collection[str]], tagged: Collection[int], count: int) -> dict[str, list[int]]:
    """Each character's anchor pages, in running order. Tagged pages, where it has any, are the only candidates."""
    pages: dict[str, list[int]] = {}
    for page in running_order(casts, tagged):
        for name in casts[page]:
            pages.setdefault(name, []).append(page)
    return {name: ([page for page in own if page in tagged] or own)[:count] for name, own in pages.items()}
