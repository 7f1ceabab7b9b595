"""FreqTS's choice of tokens: its equation 8."""

from __future__ import annotations

import torch
from torch import Tensor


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
