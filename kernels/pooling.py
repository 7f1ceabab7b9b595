"""Tokens at half the resolution, and back. An odd edge has smaller cells."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor


def pool(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """Pools (rows, tokens, width) to the (rows, cell rows, cell columns, width) means of 2x2 cells."""
    return F.avg_pool2d(tokens.unflatten(1, grid).movedim(3, 1), 2, ceil_mode=True).movedim(1, 3)


def unpool(cells: Tensor, grid: tuple[int, int]) -> Tensor:
    """Expands (rows, cell rows, cell columns, width) to a new (rows, tokens, width). Tokens get their cell's mean."""
    doubled = F.interpolate(cells.movedim(3, 1), scale_factor=2).movedim(1, 3)
    return doubled[:, : grid[0], : grid[1]].flatten(1, 2)
