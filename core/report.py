"""What a run tells its user."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .book import Book
from .frames import Frame, Lineup
from .regions import Regions
from .text import listed
from .zones import automatic_places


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
    lines = [_page_line(frame, lineup) for frame in lineup.shown] if book else [f"Pages: {len(lineup.shown)}."]
    for name, pages in lineup.anchors.items():
        if any(name in frame.names for frame in lineup.frames):
            lines.append(f"Anchors for {name}: {_pages(pages)}.")
    for name in book.portraits if book else ():
        if views := sum(frame.page is None and name in frame.names for frame in lineup.frames):
            lines.append(f"References for {name}: {views}.")
    for frame in lineup.frames:
        if book and frame.page is not None and frame.row is not None:
            page = book.story.pages[frame.page]
            if page.doubt:
                lines.append(f"{frame.label}: {page.doubt}")
            if ledger.shared_layers and (places := automatic_places(book.story, page)):
                tags = " ".join(f"[{name} {place}]" for name, place in places.items())
                lines.append(f"{frame.label}: masks cannot tell characters of one kind apart, so it ran as {tags}.")
        if frame in regions:
            lines += _mask_lines(frame, regions[frame])
    return "\n".join([*lines, *notes, str(ledger)])


def _page_line(frame: Frame, lineup: Lineup) -> str:
    anchor = any(frame.page in pages for pages in lineup.anchors.values())
    return f"{frame.label}: {listed(frame.names or ['nobody'])}, seed {frame.seed}{', anchor' * anchor}."


def _mask_lines(frame: Frame, regions: Regions) -> list[str]:
    lines = [f"{frame.label}: the mask found nobody for {name}." for name in regions.missing()]
    for first, second in regions.confused():
        lines.append(f"{frame.label}: masks cannot tell {first} from {second}, so add [{first} left] [{second} right].")
    return lines


def _pages(indices: list[int]) -> str:
    return f"page{'s' * (len(indices) > 1)} {listed(sorted(index + 1 for index in indices))}"
