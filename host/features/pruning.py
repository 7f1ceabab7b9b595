"""Token Pruning's hooks around self-attention."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from ...core.masks.regions import BACKGROUND, Grid
from ...core.seeds import generator
from ...kernels.pruning import prune
from ..steps.batch import Row, upload
from .sharing import Bank

# Equation 3's sigma, as its source sets it.
NOISE = 0.1


class Pruner:
    """Prunes before the projections and restores after them, so that their cost is saved too."""

    def __init__(self, ratio: float, step: int, bank: Bank | None) -> None:
        self._ratio = ratio
        self._step = step
        self._bank = bank
        self._inputs: dict[Hashable, tuple[Tensor, Tensor | None]] = {}
        # Set from pruning a layer until restoring it.
        self.slots: Tensor | None = None

    def prune(self, rows: Sequence[Row], tokens: Tensor, grid: Grid) -> Tensor:
        key = (tuple(rows), grid)
        if key not in self._inputs:
            self._inputs[key] = self._noise_and_labels(rows, grid, tokens.device)
        kept, self.slots = prune(tokens, grid, self._ratio, *self._inputs[key])
        return take(tokens, kept)

    def restore(self, out: Tensor) -> Tensor:
        slots, self.slots = self.slots, None
        return out if slots is None else take(out, slots)

    def _noise_and_labels(self, rows: Sequence[Row], grid: Grid, device: torch.device) -> tuple[Tensor, Tensor | None]:
        count = grid[0] * grid[1]
        draws = [generator(row.frame.seed, "pruning", self._step, *grid) for row in rows]
        noise = NOISE * torch.stack([torch.randn(count, generator=draw) for draw in draws])
        labels = [self._bank.labels(row, grid) if self._bank else None for row in rows]
        if all(own is None for own in labels):
            return upload(noise, device), None
        filled = torch.stack([torch.full((count,), BACKGROUND) if own is None else own for own in labels])
        return upload(noise, device), upload(filled, device)


def take(tokens: Tensor, positions: Tensor) -> Tensor:
    """(rows, tokens, width) at (rows, count) positions."""
    return tokens[torch.arange(len(tokens), device=tokens.device)[:, None], positions]
