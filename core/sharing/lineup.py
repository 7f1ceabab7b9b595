"""Everything that one run draws or looks at, and who reads whom."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from ..book.book import Book, Prompt
from ..book.zones import Zone, zones_of
from ..errors import SamecastError
from ..seeds import derive_seed
from ..story.anchors import choose_anchors, running_order
from .settings import Settings, Sharing

# The one character of an ordinary batch.
ANYONE = "the subject"


@dataclass(eq=False)
class Frame:
    """A page, or a reference view."""

    label: str
    seed: int
    names: tuple[str, ...]
    zones: tuple[Zone | None, ...]
    prompt: Prompt | None = None
    # The index in the story or batch. A reference has none.
    page: int | None = None
    # The row in the user's latent. A hidden anchor has none.
    row: int | None = None
    # A finished latent, which is noised to each level instead of being sampled.
    picture: Tensor | None = None
    # The user's: one for all of `names`, or one each.
    masks: Tensor | None = None
    # Whom it reads for each character, and the characters that others read from it.
    sources: dict[str, list[Frame]] = field(default_factory=dict)
    lends: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Lineup:
    """The frames of a run, each after its sources, and each character's anchor pages."""

    frames: list[Frame]
    anchors: dict[str, list[int]]

    @property
    def shown(self) -> list[Frame]:
        return sorted((frame for frame in self.frames if frame.row is not None), key=lambda frame: frame.row or 0)


def line_up(book: Book | None, count: int, seed: int, settings: Settings, retouching: bool) -> Lineup:
    """`count` is the number of latents. `retouching` means that they are finished pictures, as in an upscale."""
    if book:
        pages = [_story_frame(book, index, seed) for index in range(len(book.prompts))]
    else:
        pages = [Frame(f"Page {n + 1}", derive_seed(seed, n), (ANYONE,), (None,), page=n) for n in range(count)]
    indices = book.shown if book else range(count)
    if settings.masking and settings.masking.masks is not None:
        _hand_out(settings.masking.masks, pages, [pages[index] for index in indices])

    # Another take, or a retouched page, is a new frame, so that the page as it was can stay an anchor.
    held = book.latents if book and retouching else None
    variation = book.variation if book else 0
    shown = [replace(pages[index], sources={}, lends=set()) if held or variation else pages[index] for index in indices]
    for row, frame in enumerate(shown):
        frame.row = row
        frame.seed = derive_seed(frame.seed, "variation", variation) if variation else frame.seed
    for index, latent in (held or {}).items():
        pages[index].picture = latent

    sharing = settings.active_sharing
    if not sharing:
        return Lineup(shown, {})
    references = _references(book) if book else {}
    tagged = {index for index, page in enumerate(book.story.pages) if page.tags.anchor} if book else set()
    casts = [frame.names for frame in pages]
    chosen = choose_anchors(casts, tagged, len(pages) if sharing.all_to_all else sharing.anchors)
    anchors = {name: own for name, own in chosen.items() if name not in references}
    views = [view for own in references.values() for view in own]
    ordered = list(dict.fromkeys([*views, *(pages[index] for index in running_order(casts, tagged)), *shown]))
    _connect(ordered, pages, references, anchors, sharing)
    frames = with_sources(shown, ordered)
    for frame in frames:
        for name, sources in frame.sources.items():
            for source in sources:
                source.lends.add(name)
    return Lineup(frames, {} if sharing.all_to_all else anchors)


def with_sources(frames: Iterable[Frame], ordered: Sequence[Frame]) -> list[Frame]:
    """`frames` and all that they depend on, in the order of `ordered`."""
    needed = set(frames)
    waiting = list(needed)
    while waiting:
        new = {source for sources in waiting.pop().sources.values() for source in sources} - needed
        needed |= new
        waiting += new
    return [frame for frame in ordered if frame in needed]


def in_groups(lineup: Lineup, most: int) -> list[list[Frame]]:
    """Splits a run into groups of up to `most` frames, each with its sources. One page's needs are never split."""
    if len(lineup.frames) <= most:
        return [lineup.frames]
    groups: list[list[Frame]] = [[]]
    drawn: set[Frame] = set()
    for frame in lineup.shown:
        if frame not in drawn:
            group = with_sources([*groups[-1], frame], lineup.frames)
            if groups[-1] and len(group) > most:
                groups.append(with_sources([frame], lineup.frames))
            else:
                groups[-1] = group
            drawn.update(groups[-1])
    return groups


def _story_frame(book: Book, index: int, seed: int) -> Frame:
    page = book.story.pages[index]
    zones = zones_of(book.story, page)
    return Frame(f"Page {page.number}", page.seed(seed), page.names, zones, book.prompts[index], index)


def _references(book: Book) -> dict[str, list[Frame]]:
    references: dict[str, list[Frame]] = {}
    for name, portrait in book.portraits.items():
        character = book.story.character(name)
        masks = character.reference_mask
        for view, picture in enumerate(() if character.reference is None else character.reference.split(1)):
            seed = derive_seed("reference", name.casefold(), view)
            frame = Frame(f"{name}'s reference {view + 1}", seed, (name,), (None,), portrait.prompt, picture=picture)
            frame.masks = None if masks is None else masks[view % len(masks)][None]
            references.setdefault(name, []).append(frame)
    return references


def _connect(
    ordered: list[Frame],
    pages: list[Frame],
    references: dict[str, list[Frame]],
    anchors: dict[str, list[int]],
    sharing: Sharing,
) -> None:
    position = {frame: index for index, frame in enumerate(ordered)}
    for frame in ordered:
        for name in frame.names if frame.picture is None else ():
            if sharing.all_to_all:
                others = [page for page in pages if name in page.names and page is not frame]
                sources = [*references.get(name, []), *others]
            else:
                candidates = references.get(name) or [pages[index] for index in anchors[name]]
                sources = [
                    source for source in candidates if source.picture is not None or position[source] < position[frame]
                ]
            if sources:
                frame.sources[name] = sources


def _hand_out(masks: Tensor, pages: list[Frame], shown: list[Frame]) -> None:
    counts = [len(frame.names) for frame in pages]
    if len(masks) == 1:
        shares = [(frame, masks) for frame in pages]
    elif len(masks) in (len(pages), len(shown)):
        shares = list(zip(pages if len(masks) == len(pages) else shown, masks.split(1), strict=True))
    elif len(masks) == sum(counts):
        shares = list(zip(pages, masks.split(counts), strict=True))
    else:
        raise SamecastError(
            f"Subject Mask: {len(masks)} masks came with {len(pages)} pages, so give one mask, one a page, or one "
            "for each character on each page."
        )
    for frame, own in shares:
        frame.masks = own
