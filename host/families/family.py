"""What Samecast asks of a kind of model. As it stands, it fits any transformer that draws still pictures."""

from __future__ import annotations

import enum
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from ...core.layout import Layout, Size, StackKey


class Route(enum.Enum):
    """How a character's look reaches a page."""

    # Through the host's attention patches, which also serve masks, placing and pruning.
    ATTENTION = enum.auto()
    # From finished pictures, as the host's `reference_latents`.
    REFERENCES = enum.auto()
    NONE = enum.auto()


class StackHooks(Protocol):
    """What FreqTS does in each run of blocks."""

    def enter(self, tokens: Tensor, stack: StackKey, grid: Size, options: dict[str, Any]) -> Tensor:
        """Returns the tokens that are to run."""

    def attend(self, block: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns the whole grid's keys and values, or None if `k` and `v` already cover it."""

    def leave(self, out: Tensor) -> Tensor:
        """Returns the result at every token."""


@dataclass(frozen=True)
class Family:
    route: Route
    # An empty layout has no stacks for FreqTS, and its work is counted in rows.
    layout: Layout = field(default_factory=lambda: Layout((), ()))

    def hook_stacks(self, model: Any, hooks: StackHooks, until: ExitStack) -> None:
        """Installs `hooks` in the layout's stacks. Blocks are looked up each time, as the host may reload a model."""
