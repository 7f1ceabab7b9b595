"""Otsu's threshold."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def otsu(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which of the `values` lie above the cut that maximises the variance between the two classes.

    Every gap between sorted values is tried, so there are no histogram bins. Equal values give an empty class.
    """
    if values.size < 2:
        return np.zeros(values.shape, bool)
    ordered, below = np.sort(values, None).astype(np.float64), np.arange(1, values.size)
    between = (ordered - ordered.mean()).cumsum()[:-1] ** 2 / (below * (values.size - below))
    above: NDArray[np.bool_] = values > ordered[between.argmax()]
    return above
