"""One set of weights that brings every page's terms near its target."""

from __future__ import annotations

import torch
from torch import Tensor

# Both are shares of the terms' own power. They keep terms that repeat, or are zero, and exact fits from doing harm.
_RIDGE, _LEAST_ERROR = 1e-8, 1e-12


def robust_weights(terms: Tensor, targets: Tensor, rounds: int) -> Tensor:
    """Least squares for (pages, terms, numbers) and (pages, numbers), in float64.

    Each further round counts a page by 1 / its squared error, so that one which went its own way cannot rule the rest.
    """
    both = torch.cat([terms, targets[:, None]], 1).double()
    products = both @ both.mT
    counts = products.new_ones(len(products))
    for _ in range(rounds + 1):
        total = torch.tensordot(counts / counts.mean(), products, 1)
        ridge = _RIDGE * (total.diag()[:-1] + _LEAST_ERROR * total.trace())
        weights: Tensor = torch.linalg.solve(total[:-1, :-1] + ridge.diag(), total[:-1, -1])
        residual = torch.cat([weights, weights.new_tensor([-1])])
        counts = 1 / (products @ residual @ residual).clamp_min(_LEAST_ERROR * total.trace())
    return weights
