"""Otsu's threshold."""

from __future__ import annotations

import torch
from torch import Tensor


def otsu(values: Tensor) -> Tensor:
    """Which of the 1-D `values` lie above the cut that maximises the variance between the two classes.

    Every gap between sorted values is tried, so there are no histogram bins. Equal values give an empty class.
    """
    count = len(values)
    if count < 2:
        return torch.zeros_like(values, dtype=torch.bool)
    ordered = values.sort().values
    below = torch.arange(1, count, dtype=torch.float64)
    centred = ordered.double() - ordered.double().mean()
    between = centred.cumsum(0)[:-1] ** 2 / (below * (count - below))
    return values > ordered[between.argmax()]
