"""FreqTS's choice of steps and tokens: its equation 8."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import SamecastError, check_range
from ...layout import WHOLE_EVERY, Size, Stack
from .schedule import BetaSchedule

SCORES = ("spatial", "amplitude")
# These steps run whole: the first share, the last two, and one in every few.
WHOLE_AT_START = 0.2
WHOLE_AT_END = 2
# With fewer steps than this, the first and the last two leave none to speed up.
FEWEST_STEPS = 4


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

    def partial_steps(self, count: int, skipped: Collection[int] = (), every: int = WHOLE_EVERY) -> dict[int, float]:
        """Lambda for each step that runs only some tokens."""
        keeps = self.schedule.draw(count) if self.schedule else [self.low_keep] * count
        real = [step for step in range(count) if step not in skipped]
        middle = real[max(round(WHOLE_AT_START * len(real)), 1) : -WHOLE_AT_END]
        return {step: keeps[step] for nth, step in enumerate(middle, 1) if nth % every and keeps[step] < 1}

    def flops_saved(self, stack: Stack, size: Size, low_keep: float) -> int:
        """The FLOPs that a partial step saves in this stack, for one batch row."""
        tokens = stack.tokens(size)
        return (tokens - selected_count(tokens, self.high_share, low_keep)) * stack.token_flops(tokens)


def selected_count(tokens: int, high_share: float, low_keep: float) -> int:
    high = round(high_share * tokens)
    return max(high + int(low_keep * (tokens - high)), 1)


class Ranking:
    """One page's tokens in one stack, ranked at its last whole step. Both CFG branches use it."""

    def __init__(self, scores: Tensor) -> None:
        self._order = scores.argsort(descending=True, stable=True)
        self._next_low = 0

    def select(self, high_share: float, low_keep: float) -> Tensor:
        """Grid positions: the highest-scoring tokens, and of the rest those that have waited longest."""
        tokens = len(self._order)
        high = round(high_share * tokens)
        low = selected_count(tokens, high_share, low_keep) - high
        turn = self._order[high:].roll(-self._next_low)[:low]
        self._next_low += low
        return torch.cat([self._order[:high], turn])
