"""Cutting a plan into batches, each of which is sampled from first step to last."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from ..book.pictures import Picture
from .plan import Plan


def in_batches(
    plan: Plan,
    pictures: Iterable[Picture],
    kind: Callable[[Picture], Hashable],
    fits: Callable[[Sequence[Picture]], bool],
) -> list[list[Picture]]:
    """Batches of one kind each, in the plan's order. A picture's sources are finished in earlier ones."""
    batches: list[list[Picture]] = []
    newest: dict[Hashable, int] = {}
    placed: dict[Picture, int] = {}
    for picture in pictures:
        earliest = max((placed[source] + 1 for source in plan.sources(picture) if source in placed), default=0)
        number = newest.get(its_kind := kind(picture), -1)
        if number < earliest or not fits([*batches[number], picture]):
            number = newest[its_kind] = len(batches)
            batches.append([])
        batches[number].append(picture)
        placed[picture] = number
    return batches
