"""The pictures of one run, and whom each of them reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from ..book.book import Book
from ..book.pictures import Picture, pages_of, references_of
from ..errors import SamecastError
from ..seeds import derive_seed
from ..story.anchors import Candidate, anchored_by, choose_anchors, running_order
from .routing import Routing, Trait
from .settings import Masking

# The pictures that a page takes one trait from: its sources.
Look = tuple[Picture, ...]


@dataclass(frozen=True)
class Lineup:
    # Each after its sources.
    pictures: list[Picture]
    routing: Routing | None = None
    looks: Mapping[Picture, Mapping[Trait, Look]] = field(default_factory=dict)
    # Each look's anchor pages.
    anchors: Mapping[str, list[int]] = field(default_factory=dict)

    @cached_property
    def shown(self) -> list[Picture]:
        return sorted((own for own in self.pictures if own.row is not None), key=lambda own: own.row or 0)

    @cached_property
    def lends(self) -> dict[Picture, list[Trait]]:
        """The sources, and the traits that others read from each."""
        read = defaultdict(set)
        for picture in self.pictures:
            for trait, look in self.looks.get(picture, {}).items():
                for source in look:
                    read[source].add(trait)
        return {own: sorted(read[own]) for own in self.pictures if own in read}

    @cached_property
    def changing(self) -> set[Picture]:
        """Those that lend or read a body without its clothes."""
        bare = ((own, look) for own in self.pictures for trait, look in self.looks.get(own, {}).items() if trait.bare)
        return {picture for own, look in bare for picture in (own, *look)}

    @property
    def mutual(self) -> bool:
        return self.routing is not None and self.routing.mutual

    @property
    def in_turn(self) -> bool:
        return self.routing is not None and self.routing.in_turn

    def sources(self, picture: Picture) -> list[Picture]:
        """In the order of its looks."""
        return list(dict.fromkeys(source for look in self.looks.get(picture, {}).values() for source in look))

    def with_sources(self, pictures: Iterable[Picture], kept: Container[Picture] = ()) -> list[Picture]:
        """`pictures` and all that they depend on, in order. What `kept` sources lend is remembered."""
        needed = set(pictures)
        waiting = list(needed)
        while waiting:
            new = {own for own in self.sources(waiting.pop()) if own not in needed and own not in kept}
            needed |= new
            waiting += new
        return [picture for picture in self.pictures if picture in needed]


def line_up(
    book: Book | None,
    count: int,
    seed: int,
    routing: Routing | None,
    masking: Masking | None,
    retouching: bool = False,
    midway: bool = False,
) -> Lineup:
    """`count` is the number of latents. `midway` means that the pass starts from them, and `retouching` that they are
    finished pictures, as in an upscale."""
    pages = pages_of(book, count, seed)
    indices = book.shown if book else range(count)
    own_pages = pages[: book.story.count] if book else pages
    masks = _shared_out(masking.masks, own_pages, indices) if masking and masking.masks is not None else {}
    pages = [replace(page, masks=masks.get(page.slot)) for page in pages]
    finished = (book.latents if book and retouching else None) or {}

    shown = []
    for row, index in enumerate(indices):
        take = book.take_of(index) if book else 0
        own = derive_seed(pages[index].seed, "variation", take) if take else pages[index].seed
        shown.append(replace(pages[index], row=row, seed=own, take=take))
    if not routing:
        return Lineup(shown)

    references = references_of(book) if book else {}
    candidates = book.story.candidates if book else [Candidate(page.names) for page in pages]
    if midway or finished:
        # A pinned look that is no longer a page has no picture to start from.
        candidates[len(own_pages) :] = [Candidate(())] * (len(pages) - len(own_pages))
    anchors = choose_anchors(candidates, routing.sharing.anchors, references)
    # Another take, or a retouched page, is a picture of its own, so that the page as it was can stay an anchor.
    picked = bool(book and book.latents is not None)
    same = {own.page: own for own in shown if not finished and (not own.take or (midway and not picked))}
    if finished:
        lending = range(len(own_pages)) if routing.mutual else _needed_by(indices, candidates, anchors, references)
        pictures = {n: finished.get(n) for n in lending}
    else:
        pictures = _of_other_sizes(book)
    pages = [same.get(n) or replace(page, finished=pictures.get(n)) for n, page in enumerate(pages)]

    everybody = {name for page in pages for name in page.subjects}
    showing = {name: [own for own in pages[: len(own_pages)] if name in own.subjects] for name in everybody}
    views = [view for own in references.values() for view in own]
    order = [n for n in running_order(candidates, anchors, references) if candidates[n].looks or n < len(own_pages)]
    ordered = list(dict.fromkeys([*views, *(pages[index] for index in order), *shown]))

    looks: dict[Picture, dict[Trait, Look]] = {}
    # Each character's look on the first anchor that shows it.
    firsts = {name: candidates[n].looks[name] for n in order[::-1] for name in anchored_by(n, candidates[n], anchors)}

    def earlier(look: str) -> list[Picture]:
        """A retouch has all of its anchors from the start."""
        own = (pages[n] for n in anchors.get(look, ()))
        return [page for page in own if page in looks or (finished and page.finished is not None)]

    def read_by(page: Picture) -> Iterator[tuple[Trait, Look]]:
        """A page in other clothes takes the body from the character's first look too, lest it copy a copy."""
        for name, worn in candidates[page.page or 0].looks.items():
            for look in dict.fromkeys([worn, name if name in references else firsts.get(name, worn)]):
                if sources := routing.look(
                    page, references.get(name if routing.mutual else look, []), earlier(look), showing[name]
                ):
                    yield Trait(name, bare=look != worn), tuple(sources)
                    # A retouch has its body already, and a whole picture would bring the old clothes.
                    if finished or not routing.undresses:
                        break

    for page in ordered:
        looks[page] = dict(read_by(page)) if page.finished is None else {}
    used = {} if routing.mutual else anchors
    return Lineup(Lineup(ordered, routing, looks).with_sources(shown), routing, looks, used)


def _of_other_sizes(book: Book | None) -> dict[int, Tensor | None]:
    if not book:
        return {}
    return {page: own for page, own in book.beforehand.items() if book.size_of(page) != book.size_of(book.shown[0])}


def _needed_by(
    shown: Iterable[int], pages: Sequence[Candidate], anchors: Mapping[str, list[int]], referenced: Container[str]
) -> set[int]:
    """The anchors that the shown pages may need, when they are finished. Only those are fetched from a saved book."""
    wanted = {(name, look) for index in shown for name, look in pages[index].looks.items()}
    unset = {name for name, look in wanted if look not in anchors and look not in referenced}
    return {
        index
        for look, own in anchors.items()
        for index in own
        for name in anchored_by(index, pages[index], anchors)
        if (name, look) in wanted or name in unset
    }


def _shared_out(masks: Tensor, pages: list[Picture], shown: Iterable[int]) -> dict[int | None, Tensor]:
    """The user's masks, by page index."""
    counts, shown = [len(page.names) for page in pages], list(shown)
    if len(masks) == 1:
        return dict.fromkeys([None, *range(len(pages))], masks)
    if len(masks) in (len(pages), len(shown)):
        return dict(zip(range(len(pages)) if len(masks) == len(pages) else shown, masks.split(1), strict=True))
    if len(masks) == sum(counts):
        return dict(enumerate(masks.split(counts)))
    raise SamecastError(
        f"Subject Mask: {len(masks)} masks came with {len(pages)} pages, so give one mask, one a page, or one "
        "for each character on each page."
    )
