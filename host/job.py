"""What one run has been asked to do, and what it has done so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.book.book import Book
from ..core.errors import SamecastError
from ..core.layout import Layout
from ..core.masks.regions import Regions
from ..core.output.report import Ledger
from ..core.sharing.lineup import Frame, Lineup
from ..core.sharing.settings import Settings
from ..core.speed.steps import Plan


@dataclass
class Job:
    settings: Settings
    layout: Layout
    book: Book | None
    lineup: Lineup
    plan: Plan
    stochastic: bool
    ledger: Ledger = field(default_factory=Ledger)
    regions: dict[Frame, Regions] = field(default_factory=dict)
    hooks_fired: bool = False

    def check_hooks_fired(self) -> None:
        if not self.hooks_fired:
            raise SamecastError(
                "Shared Attention Patch: its hooks never ran, so remove the node that replaces or compiles the model."
            )

    @property
    def all_to_all(self) -> bool:
        sharing = self.settings.active_sharing
        return sharing is not None and sharing.all_to_all

    @property
    def pages_at_once(self) -> int:
        """An ordinary batch that shares nothing stays whole, as the host would run it."""
        if self.all_to_all or not (self.book or self.settings.active_sharing):
            return len(self.lineup.frames)
        return self.settings.sharing.pages_at_once if self.settings.sharing else 1

    @property
    def finds_masks(self) -> bool:
        return self.book is not None and self.settings.masking is not None

    @property
    def needs_hooks(self) -> bool:
        return bool(self.settings.active_sharing or self.finds_masks or self.plan.prune_ratio or self.plan.selection)

    @property
    def is_plain(self) -> bool:
        return not (self.book or self.needs_hooks or self.plan.speeds_up)
