"""What a run tells its user."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ..book.book import Book
from ..book.zones import automatic_places
from ..masks.regions import Regions
from ..sharing.lineup import Frame, Lineup
from ..story.text import listed


@dataclass
class Ledger:
    """The UNet's work, beside what the same sampler would do for the same pages without Samecast."""

    rows: int = 0
    plain_rows: int = 0
    flops: int = 0
    plain_flops: int = 0
    shared_layers: int = 0

    def __str__(self) -> str:
        line = f"UNet rows: {self.rows}, against {self.plain_rows} plain."
        if not self.flops or not self.plain_flops:
            return line
        share = self.flops / self.plain_flops
        change = f"{1 - share:.0%} saved" if share <= 1 else f"{share - 1:.0%} more"
        return f"{line} Estimated compute: {share:.2f} of plain ({change})."


def write_report(
    book: Book | None, lineup: Lineup, regions: Mapping[Frame, Regions], ledger: Ledger, notes: list[str]
) -> str:
    """What needs attention comes first, since a long book's seeds fill the box."""
    remarks: defaultdict[str, list[Frame]] = defaultdict(list)
    for frame in sorted(lineup.frames, key=lambda frame: frame.page or 0):
        for remark in _remarks(book, frame, regions.get(frame), ledger):
            remarks[remark].append(frame)
    lines = [str(ledger), *notes, *(f"{_labels(frames)}: {remark}" for remark, frames in remarks.items())]
    for name, pages in lineup.anchors.items():
        if any(name in frame.names for frame in lineup.frames):
            lines.append(f"Anchors for {name}: {_pages(pages)}.")
    for name in book.portraits if book else ():
        if views := sum(frame.page is None and name in frame.names for frame in lineup.frames):
            lines.append(f"References for {name}: {views}.")
    return "\n".join([*lines, *(_page_line(frame, lineup) for frame in lineup.shown if book)])


def _remarks(book: Book | None, frame: Frame, regions: Regions | None, ledger: Ledger) -> Iterator[str]:
    if book and frame.page is not None and frame.row is not None:
        page = book.story.pages[frame.page]
        if page.doubt:
            yield page.doubt
        if ledger.shared_layers and (places := automatic_places(book.story, page)):
            tags = " ".join(f"[{name} {place}]" for name, place in places.items())
            yield f"masks cannot tell characters of one kind apart, so it ran as {tags}."
    if regions:
        for name in regions.missing():
            yield f"the mask found nobody for {name}."
        for first, second in regions.confused():
            yield f"{first} and {second} were parted by position. If they mix, add [{first} left] [{second} right]."


def _page_line(frame: Frame, lineup: Lineup) -> str:
    anchor = any(frame.page in pages for pages in lineup.anchors.values())
    return f"{frame.label}: {listed(frame.names or ['nobody'])}, seed {frame.seed}{', anchor' * anchor}."


def _labels(frames: list[Frame]) -> str:
    pages = {frame.page for frame in frames if frame.page is not None}
    views = [frame.label for frame in frames if frame.page is None]
    return ", ".join([*views, _pages(pages).capitalize()] if pages else views)


def _pages(indices: Collection[int]) -> str:
    return f"page{'s' * (len(indices) > 1)} {listed(sorted(index + 1 for index in indices))}"
