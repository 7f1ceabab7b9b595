"""A prompt, and where its characters stand in it."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from .text import Span

Edit = tuple[Span, str]


@dataclass(frozen=True)
class Appearance:
    """A character on a page. Spans are positions in the page's prompt."""

    name: str
    description: Span
    subject: tuple[Span, ...]
    # The part at the end of the description that names the outfit.
    outfit: Span | None = None
    is_place: bool = False


@dataclass(frozen=True)
class Wording:
    text: str
    # What the page's own line became, without the style.
    body: Span
    appearances: tuple[Appearance, ...] = ()

    def edited(self, edits: Iterable[Edit]) -> Wording:
        """Applies the edits, and moves the spans with their words. The edits may not overlap."""
        edits = sorted(edits)
        starts, ends = [span[0] for span, _ in edits], [span[1] for span, _ in edits]
        growth = list(itertools.accumulate((len(new) - end + start for (start, end), new in edits), initial=0))
        kept = [self.text[end:start] for end, start in zip([0, *ends], [*starts, len(self.text)], strict=True)]
        text = "".join(old + new for old, new in zip(kept, [*(new for _, new in edits), ""], strict=True))

        def moved(span: Span) -> Span:
            done = [bisect.bisect_right(ends, position) for position in span]
            start, end = (min([at, *starts[n : n + 1]]) + growth[n] for at, n in zip(span, done, strict=True))
            return start, end

        appearances = (
            replace(
                appearance,
                description=moved(appearance.description),
                subject=tuple(map(moved, appearance.subject)),
                outfit=appearance.outfit and moved(appearance.outfit),
            )
            for appearance in self.appearances
        )
        return Wording(text, moved(self.body), tuple(appearances))
