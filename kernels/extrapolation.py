"""Polynomial extrapolation of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor


def extrapolate(times: Sequence[float], values: Sequence[Tensor], time: float) -> Tensor:
    """The value at `time` of the polynomial through the given points, in Lagrange's form. Times must differ."""
    weights = [math.prod((time - other) / (known - other) for other in times if other != known) for known in times]
    total = values[0] * weights[0]
    for value, weight in zip(values[1:], weights[1:], strict=True):
        total.add_(value, alpha=weight)
    return total
