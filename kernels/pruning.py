"""Similarity-based token pruning: equation 3 of the consistent-characters paper."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def take(tokens: Tensor, positions: Tensor) -> Tensor:
    """Gathers from (rows, tokens, width) at (rows, count) positions."""
    return tokens.gather(1, positions[..., None].expand(-1, -1, tokens.shape[2]))


def total_similarity(unit: Tensor) -> Tensor:
    """Each token's summed cosine with all tokens, in linear time: (rows, tokens) from unit (rows, tokens, width)."""
    return (unit @ unit.sum(1)[..., None])[..., 0]


def base_tokens(scores: Tensor, grid: tuple[int, int]) -> Tensor:
    """The best-scoring token of each 2x2 cell: (rows, cells). An odd edge has smaller cells."""
    _, best = F.max_pool2d(scores.unflatten(1, (1, *grid)), 2, ceil_mode=True, return_indices=True)
    return best.flatten(1)


def prune(
    tokens: Tensor, grid: tuple[int, int], ratio: float, noise: Tensor, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Chooses which of (rows, tokens, width) to keep.

    Returns the kept grid positions (rows, kept) and, for every position, the index among the kept of the token that
    stands for it (rows, tokens). With `labels` (rows, tokens), a token prefers a base of its own label, so that a
    character's edge never copies the background.
    """
    count = tokens.shape[1]
    unit = F.normalize(tokens.float(), dim=-1)
    bases = base_tokens(total_similarity(unit) + noise, grid)
    similarity = unit @ take(unit, bases).mT
    if labels is not None:
        similarity -= 2 * (labels[..., None] != labels.gather(1, bases)[:, None])
    closeness, nearest = similarity.max(-1)
    order = closeness.scatter(1, bases, -torch.inf).argsort(dim=1, stable=True)
    kept_count = max(count - int(ratio * count), bases.shape[1])
    ranks = torch.arange(count, device=tokens.device).expand_as(order)
    rank = torch.empty_like(order).scatter_(1, order, ranks)
    return order[:, :kept_count], torch.where(rank < kept_count, rank, rank.gather(1, bases.gather(1, nearest)))
