"""Which pages set each character's look, and the order that keeps them from reading one another in a circle."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..errors import SamecastError

# By look.
Anchors = dict[str, list[int]]


class Candidate(NamedTuple):
    """What makes a page a better or worse anchor."""

    names: Collection[str]
    # Those of its characters, and its place, that it is tagged as an anchor for.
    tagged: Collection[str] = ()
    whole: bool = True
    # Its place among the pinned looks, which stays when pages move.
    pinned: float = math.inf
    outfits: Mapping[str, str] = {}
    place: str | None = None
    close: bool = False
    sized: bool = False

    @property
    def looks(self) -> dict[str, str]:
        """For each character and its place. The usual look goes by the name, which can hold no brackets."""
        names = [*self.names, *filter(None, [self.place])]
        return {name: f"[{name} wears {self.outfits[name]}]" if name in self.outfits else name for name in names}


def choose_anchors(pages: Sequence[Candidate], count: int, referenced: Collection[str] = ()) -> Anchors:
    """Each look's anchor pages, in running order. Tagged pages, where it has any, are the only candidates."""
    tagged: Anchors = {}
    for index in ranked(pages):
        for look in (look for name, look in pages[index].looks.items() if name in pages[index].tagged):
            tagged |= {} if look in referenced else {look: [*tagged.get(look, []), index][:count]}

    def first_in(order: list[int]) -> Anchors:
        showing: Anchors = {}
        for index in order:
            for look in pages[index].looks.values():
                if look not in referenced and (look in tagged or not pages[index].close):
                    showing.setdefault(look, []).append(index)
        # A cover that joined the usual pages' anchors would change them all.
        alike = {look: [n for n in own if pages[n].sized == pages[own[0]].sized] for look, own in showing.items()}
        chosen = {look: tagged.get(look, own[:count]) for look, own in alike.items()}
        places = {index: place for place, index in enumerate(running_order(pages, chosen, referenced))}
        return {look: sorted(own, key=places.__getitem__) for look, own in chosen.items()}

    try:
        anchors = first_in(ranked(pages))
    except SamecastError:
        # The best page for one character reads a tagged page that shows it too, so that page must lend it as well.
        anchors = first_in(running_order(pages, tagged, referenced))
    _refuse_unanchored(pages, {*anchors, *referenced})
    return anchors


def _refuse_unanchored(pages: Sequence[Candidate], known: Collection[str]) -> None:
    settled = {*known, *(name for page in pages for name, look in page.looks.items() if look in known)}
    for name, count in Counter(name for page in pages for name in page.looks).items():
        if count > 1 and name not in settled:
            raise SamecastError(
                f"Story Prompts: {name} is only in close-ups, which set no look, so add [anchor {name}] to one."
            )


def anchored_by(index: int, page: Candidate, anchors: Mapping[str, Collection[int]]) -> tuple[str, ...]:
    """The characters and the place whose look this page sets."""
    return tuple(name for name, look in page.looks.items() if index in anchors.get(look, ()))


def running_order(
    pages: Sequence[Candidate], anchors: Mapping[str, Collection[int]], referenced: Collection[str]
) -> list[int]:
    """Page indices, each after the anchors that it reads. Tags play no part, so pinning the anchors changes nothing."""
    best = ranked(pages)
    ranks = {index: rank for rank, index in enumerate(best)}
    lending = [index for index in best if any(index in own for own in anchors.values())]
    # For each anchor, all that it waits for, however indirectly.
    waits: defaultdict[int, set[int]] = defaultdict(set)

    def wait(page: int, source: int) -> None:
        for other in (own for own in lending if own == page or page in waits[own]):
            waits[other] |= {source, *waits[source]}

    lenders = defaultdict(list)
    for index in lending:
        for name in anchored_by(index, pages[index], anchors):
            lenders[name].append(index)
    reads = [(page, name, source) for page in lending for name in pages[page].looks for source in lenders[name]]
    for page, name, source in reads:
        own = anchors.get(pages[page].looks[name])
        # A page whose look has no anchors takes the body from the reference or, failing that, from any other look.
        if page in lenders[name] or (source not in own if own else name in referenced):
            continue
        if page in waits[source]:
            raise SamecastError(
                f"Story Prompts: pages {min(page, source) + 1} and {max(page, source) + 1} each take a look from the "
                f"other, so add [anchor {name}] to page {page + 1}, or take a tag off one of them."
            )
        if source not in waits[page]:
            wait(page, source)
    # One character's anchors go by rank, wherever the others allow. So the usual clothes come first.
    for page, name, source in reads:
        if (
            page in lenders[name]
            and ranks[source] < ranks[page]
            and page not in waits[source]
            and source not in waits[page]
        ):
            wait(page, source)
    return list(dict.fromkeys([*sorted(lending, key=lambda page: len(waits[page])), *best]))


def ranked(pages: Sequence[Candidate]) -> list[int]:
    """Pinned looks first, then the usual size and clothes, whole views, fewer characters, and earlier pages."""
    ranks = [(own.pinned, own.sized, len(own.outfits), not own.whole, len(own.names)) for own in pages]
    return sorted(range(len(pages)), key=ranks.__getitem__)
