"""Step Forecast: predictions for skipped steps, extrapolated from the last real ones and made good at the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...kernels.extrapolation import extrapolate
from ..errors import check_range

MOST_SKIPPED = 0.9
FEWEST_REAL_STEPS = 10
_SIGMA_DATA = 0.5
# Two points make a straight line. A parabola gains little on a smooth run, and loses more where a mask changes.
_POINTS = 2
# Above this sigma a step counts for less and less. A zero-terminal-SNR model can have most of its steps up there.
_ALL_NOISE = 20.0


@dataclass(frozen=True)
class Forecasting:
    skip: float = 0.5

    def __post_init__(self) -> None:
        check_range("Step Forecast", "skip", self.skip, 0, MOST_SKIPPED)

    def skipped(self, sigmas: Sequence[float]) -> set[int]:
        """The steps to skip. Real ones are evenly spaced: extrapolating from close ones magnifies a mask's changes."""
        count = len(sigmas) - 1
        real = min(max(count - round(self.skip * count), FEWEST_REAL_STEPS), count)
        along = np.cumsum([0, *(min(_ALL_NOISE / sigma, 1) for sigma in sigmas[1:-1])])
        ideal = np.interp(np.linspace(0, along[-1], real), along, range(count)).round()
        # Where two fall on one step, the earlier ones move back.
        spare = np.minimum.accumulate((ideal - range(real))[::-1])[::-1]
        return set(range(count)) - {nth + int(offset) for nth, offset in enumerate(spare)}


class Frame(NamedTuple):
    """A prediction is `kept` of the latent and `scale` of a velocity, which is extrapolated against `position`.

    Both stay bounded from the first step to the last, which the denoised picture's slope does not.
    """

    position: float
    kept: float
    scale: float


def diffusion_frame(sigma: float) -> Frame:
    """A diffusion model's frame, which goes by the noise's angle, as in EDM's preconditioning."""
    angle = math.atan(sigma / _SIGMA_DATA)
    return Frame(angle, math.cos(angle) ** 2, math.sin(angle))


def flow_frame(sigma: float) -> Frame:
    return Frame(sigma, 1, sigma)


class Forecast:
    """One branch's predictions. All of it is linear and row by row, so it commutes with CFG and keeps pages apart."""

    def __init__(self, sigmas: Sequence[float], frame: Callable[[float], Frame] = diffusion_frame) -> None:
        self._sigmas, self._frame = sigmas, frame
        # One point a step: a second-order sampler's lie too close together to extrapolate from.
        self._real: dict[int, tuple[float, Tensor]] = {}
        self._skipped: set[int] = set()

    def predict(self, step: int, sigma: float, x: Tensor) -> Tensor:
        self._skipped.add(step)
        position, kept, scale = self._frame(sigma)
        return kept * x + scale * self._velocity(list(self._real)[-_POINTS:], position)

    def learn(self, step: int, sigma: float, x: Tensor, denoised: Tensor) -> Tensor:
        """Takes a real prediction, and returns it with what makes up for the forecasts just before it."""
        position, kept, scale = self._frame(sigma)
        self._real[step] = position, (denoised - kept * x) / scale
        for old in list(self._real)[: -_POINTS - 1]:
            del self._real[old]
        known = list(self._real)
        self._skipped = {skipped for skipped in self._skipped if len(known) > 1 and known[-2] < skipped < step}
        if not self._sigmas[step + 1]:
            return denoised
        # A skipped step now lies between real ones, so its error can be estimated. A sampler carries each step's
        # prediction into the latent in proportion to its rise in 1 / sigma.
        for skipped in sorted(self._skipped):
            at, _, scale = self._frame(self._sigmas[skipped])
            error = self._velocity(known, at) - self._velocity(known[:-1], at)
            denoised = denoised + self._rise(skipped) / self._rise(step) * scale * error
        return denoised

    def _velocity(self, steps: list[int], position: float) -> Tensor:
        points = dict(self._real[step] for step in steps)
        return extrapolate(list(points), list(points.values()), position)

    def _rise(self, step: int) -> float:
        return 1 / self._sigmas[step + 1] - 1 / self._sigmas[step]


class Hold:
    """Repeats the last prediction, which makes one longer step. It is for samplers whose fresh noise has no trend."""

    _denoised: Tensor

    def predict(self, step: int, sigma: float, x: Tensor) -> Tensor:
        return self._denoised.clone()

    def learn(self, step: int, sigma: float, x: Tensor, denoised: Tensor) -> Tensor:
        self._denoised = denoised.clone()
        return denoised
