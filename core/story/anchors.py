"""Anchors are the lines whose pictures set a look in place of a portrait."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..errors import SamecastError
from .looks import Look, looks_on
from .story import Story


class Anchors(NamedTuple):
    # Indices into the story's pages. Each reads only those before it.
    order: list[int]
    by_look: dict[Look, list[int]]
    # For each name, the look that its other outfits take the body from, if that look has anchors.
    bodies: dict[str, Look]

    def set_by(self, story: Story, index: int) -> list[Look]:
        return [look for look in looks_on(story.pages[index]) if index in self.by_look.get(look, ())]


def choose_anchors(story: Story, most: int, referenced: Collection[str], from_pages: bool = False) -> Anchors:
    """Up to `most` tagged or pinned lines for each look that has no reference.

    With `from_pages`, only pages count, and a look that has no tagged one takes its first plain pages.
    """
    lines = ranked(story, range(story.count if from_pages else len(story.pages)))
    references = {Look(name) for name in referenced}
    by_look: dict[Look, list[int]] = {}
    bodies: dict[str, Look] = {}

    def offer(index: int, look: Look) -> None:
        if look not in references and len(by_look.get(look, ())) < most:
            by_look.setdefault(look, []).append(index)
            bodies.setdefault(look.name, Look(look.name) if look.name in referenced else look)

    for index in lines:
        for look in (look for look in looks_on(story.pages[index]) if look.name in story.anchor_tags[index]):
            offer(index, look)
    tagged = {index for chosen in by_look.values() for index in chosen}
    order = _sources_first(story, [index for index in lines if index in tagged], by_look, bodies)
    if from_pages:
        settled, order = set(by_look), list(dict.fromkeys([*order, *lines]))
        for index in order:
            for look in (look for look in looks_on(story.pages[index]) if look not in settled):
                offer(index, look)
    return Anchors(order, by_look, bodies)


def ranked(story: Story, indices: Iterable[int]) -> list[int]:
    """Pinned looks first, then the usual size and clothes, no close-ups, fewer characters, and earlier pages."""
    pinned = {index: place for place, (index, _) in reversed(list(enumerate(story.looks)))}

    def rank(index: int) -> tuple[int, ...]:
        page = story.pages[index]
        place = pinned.get(index, len(story.looks))
        return place, bool(page.tags.size), len(page.outfits), bool(page.tags.close), len(page.names)

    return sorted(indices, key=rank)


def _sources_first(
    story: Story, anchors: list[int], by_look: Mapping[Look, list[int]], bodies: Mapping[str, Look]
) -> list[int]:
    """`anchors` in their order, except that each comes after the anchors of the looks that it does not set itself."""
    placed: dict[int, None] = {}
    waiting = anchors[::-1]
    entered: set[int] = set()
    while waiting:
        entered.add(index := waiting[-1])
        read = [wanted for look in looks_on(story.pages[index]) for wanted in (look, bodies.get(look.name, look))]
        needed = [
            (look, source)
            for look in read
            if index not in by_look.get(look, ())
            for source in by_look.get(look, ())
            if source not in placed
        ]
        if not needed:
            placed[waiting.pop()] = None
            continue
        look, source = needed[0]
        if source in entered:
            raise SamecastError(
                f"Story Prompts: pages {min(index, source) + 1} and {max(index, source) + 1} each take a look from the "
                f"other, so add [anchor {look.name}] to page {index + 1}, or take a tag off one of them."
            )
        waiting.append(source)
    return list(placed)
