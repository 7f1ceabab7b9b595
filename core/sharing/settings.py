"""What the patch nodes record. One run reads them all, which is why their order does not matter."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import Tensor

from ..errors import SamecastError, check_range
from ..speed.schedule import BetaSchedule

SCORES = ("spatial", "amplitude")
MOST_ANCHORS = 16
MOST_AT_ONCE = 64
# Each 2x2 cell keeps one token.
MOST_PRUNED = 0.75
MOST_SKIPPED = 0.9


@dataclass(frozen=True)
class Sharing:
    strength: float = 1.0
    likeness_guidance: float = 0.125
    anchors: int = 2
    all_to_all: bool = False
    start_percent: float = 0.0
    end_percent: float = 1.0
    pages_at_once: int = 1

    def __post_init__(self) -> None:
        node = "Shared Attention Patch"
        for name in ("strength", "likeness_guidance", "start_percent", "end_percent"):
            check_range(node, name, getattr(self, name), 0, 1)
        check_range(node, "anchors", self.anchors, 1, MOST_ANCHORS)
        check_range(node, "pages_at_once", self.pages_at_once, 1, MOST_AT_ONCE)
        if self.start_percent >= self.end_percent:
            raise SamecastError(f"{node}: no step would share, so set start_percent below end_percent.")


@dataclass(frozen=True)
class Masking:
    dropout: float = 0.0
    # The user's own: (count, height, width).
    masks: Tensor | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_range("Subject Mask", "dropout", self.dropout, 0, 0.95)
        if self.masks is not None and not self.masks.isfinite().all():
            raise SamecastError("Subject Mask: the masks hold NaN or infinity, so make them again.")


@dataclass(frozen=True)
class Pruning:
    ratio: float = 0.3

    def __post_init__(self) -> None:
        check_range("Token Pruning", "ratio", self.ratio, 0, MOST_PRUNED)


@dataclass(frozen=True)
class Selection:
    high_share: float = 0.2
    low_keep: float = 0.125
    score: str = SCORES[0]
    schedule: BetaSchedule | None = None
    cache_megabytes: int = 4096

    def __post_init__(self) -> None:
        node = "FreqTS Selector"
        check_range(node, "high_share", self.high_share, 0, 1)
        check_range(node, "low_keep", self.low_keep, 0, 1)
        check_range(node, "cache_megabytes", self.cache_megabytes, 1, 2**20)
        if self.score not in SCORES:
            raise SamecastError(f"{node}: '{self.score}' is no score, so choose {' or '.join(SCORES)}.")


@dataclass(frozen=True)
class Forecasting:
    skip: float = 0.5

    def __post_init__(self) -> None:
        check_range("Step Forecast", "skip", self.skip, 0, MOST_SKIPPED)


@dataclass(frozen=True)
class Settings:
    """None where the node is not in the graph."""

    sharing: Sharing | None = None
    masking: Masking | None = None
    pruning: Pruning | None = None
    selection: Selection | None = None
    forecasting: Forecasting | None = None
    cutoff_percent: float = 1.0
    similarity: float = 1.0

    def __post_init__(self) -> None:
        check_range("Adaptive CFG", "cutoff_percent", self.cutoff_percent, 0, 1)
        check_range("Adaptive CFG", "similarity", self.similarity, 0, 1)

    @property
    def active_sharing(self) -> Sharing | None:
        return self.sharing if self.sharing and self.sharing.strength > 0 else None
