"""Step Forecast: a prediction for a skipped step, extrapolated from the last real ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from torch import Tensor

from ..kernels.extrapolation import extrapolate

POINTS = 3
SPREAD = 0.5


class Forecaster:
    def __init__(self, stochastic: bool) -> None:
        # Fresh noise at every step makes the trend meaningless, so the last prediction is carried forward instead.
        self._points = 1 if stochastic else POINTS
        self._history: defaultdict[Hashable, dict[int, tuple[float, Tensor]]] = defaultdict(dict)

    def record(self, key: Hashable, step: int, sigma: float, x: Tensor, denoised: Tensor) -> None:
        # One point a step: a second-order sampler's lie too close together to extrapolate from.
        points = self._history[key]
        points[step] = (_angle(sigma), (denoised - _passed(sigma) * x) / _scale(sigma))
        for old in list(points)[: -self._points]:
            del points[old]

    def knows(self, key: Hashable) -> bool:
        return key in self._history

    def forget(self, key: Hashable) -> None:
        self._history.pop(key, None)

    def predict(self, key: Hashable, sigma: float, x: Tensor) -> Tensor:
        by_angle = dict(self._history[key].values())
        return _passed(sigma) * x + _scale(sigma) * extrapolate(list(by_angle), list(by_angle.values()), _angle(sigma))


def _angle(sigma: float) -> float:
    return math.atan(sigma / SPREAD)


def _passed(sigma: float) -> float:
    return math.cos(_angle(sigma)) ** 2


def _scale(sigma: float) -> float:
    return math.sin(_angle(sigma))
