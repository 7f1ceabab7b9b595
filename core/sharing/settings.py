"""What Shared Attention Patch and Subject Mask record."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import Tensor

from ..errors import SamecastError, check_range

MOST_ANCHORS = 16
MOST_AT_ONCE = 64


@dataclass(frozen=True)
class Sharing:
    strength: float = 1.0
    likeness_guidance: float = 0.125
    # How many pictures set each look.
    anchors: int = 1
    all_to_all: bool = False
    start_percent: float = 0.0
    end_percent: float = 1.0
    # 0 leaves it to the memory that is free. It changes no picture, so it is no part of their keys.
    pages_at_once: int = field(default=0, compare=False)

    def __post_init__(self) -> None:
        node = "Shared Attention Patch"
        for name in ("strength", "likeness_guidance", "start_percent", "end_percent"):
            check_range(node, name, getattr(self, name), 0, 1)
        check_range(node, "anchors", self.anchors, 1, MOST_ANCHORS)
        check_range(node, "pages_at_once", self.pages_at_once, 0, MOST_AT_ONCE)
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
