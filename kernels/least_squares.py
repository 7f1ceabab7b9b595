"""Weights that bring every page's terms near its target."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

# A share of the terms' power. It keeps a term that is zero, or an exact fit, from doing harm.
_LEAST_ERROR = 1e-12


def robust_weights(terms: Tensor, targets: Tensor, counted: Tensor, ridges: Tensor, rounds: int) -> Tensor:
    """Least squares for (pages, terms, numbers) and (pages, numbers), in float64. Gives (fits, terms).

    `counted`, (fits, pages), says which pages each fit sees, and `ridges`, (fits,), what share of a term's power its
    weight costs. Each further round counts a page by 1 / its squared error, so that one which went its own way cannot
    rule the rest.
    """
    both = torch.cat([terms, targets[:, None]], 1).double()
    products, counts = both @ both.mT, counted.double()
    for _ in range(rounds + 1):
        total = torch.tensordot(counts / counts.sum(1, keepdim=True), products, 1)
        powers = total.diagonal(dim1=1, dim2=2)
        least = _LEAST_ERROR * powers.sum(1, keepdim=True)
        ridge = (ridges[:, None] * (powers[:, :-1] + least)).diag_embed()
        weights: Tensor = torch.linalg.solve(total[:, :-1, :-1] + ridge, total[:, :-1, -1])
        residual = F.pad(weights, (0, 1), value=-1)
        counts = counted / torch.einsum("fi,pij,fj->fp", residual, products, residual).clamp_min(least)
    return weights
