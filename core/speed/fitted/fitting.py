"""Fitting a solver to finely sampled pilots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ....kernels.least_squares import robust_weights
from .solver import Predict, Solver, walk

_ROUNDS = 3


@dataclass(frozen=True)
class FineRun:
    """On the CPU. `latents` and `predictions` are (sigmas, pilots, channels, height, width)."""

    sigmas: Sequence[float]
    latents: Tensor
    predictions: Tensor
    finished: Tensor

    def at(self, sigma: float) -> Tensor:
        """The latents at any level. Against 1 / sigma, the slope of latent / sigma is the prediction."""
        if not sigma:
            return self.finished
        first = min(max(sum(own >= sigma for own in self.sigmas) - 1, 0), len(self.sigmas) - 2)
        high, low = self.sigmas[first : first + 2]
        gap = 1 / low - 1 / high
        t = (1 / sigma - 1 / high) / gap
        # Hermite's cubic.
        start = (1 + 2 * t) * self.latents[first] / high + t * gap * self.predictions[first]
        end = (3 - 2 * t) * self.latents[first + 1] / low - (1 - t) * gap * self.predictions[first + 1]
        return sigma * ((1 - t) ** 2 * start + t**2 * end)

    def spread(self, evaluations: int, power: float) -> list[float]:
        """Sigmas that lie close where the predictions bend, and where a step takes out much of the noise."""
        sigmas = np.array([*self.sigmas, 0])
        bends = self.predictions.diff(n=2, dim=0).flatten(2).norm(dim=2).mean(1).double().numpy()
        need = (np.pad(bends, 1, "edge") * (1 - sigmas[1:] / sigmas[:-1]) + 1e-12) ** power
        along = np.cumsum([0, *need])
        # The last fine step goes to 0, where the model is not trained.
        wanted = np.linspace(0, min(along[-1] * (1 - 1 / evaluations), along[-2]), evaluations)
        spread: list[float] = (1 / np.interp(wanted, along[:-1], 1 / sigmas[:-1])).tolist()
        return spread


def fit_solver(predict: Predict, x: Tensor, fine: FineRun, sigmas: Sequence[float]) -> tuple[Solver, Tensor]:
    """A solver, and the pilots as it draws them. It goes on from its own results, to undo earlier errors."""
    weights: list[tuple[float, ...]] = []

    def weigh(step: int, terms: Sequence[Tensor]) -> Sequence[float]:
        target = fine.at([*sigmas, 0][step + 1]).flatten(1)
        weights.append(tuple(robust_weights(torch.stack(list(terms), 1).flatten(2).cpu(), target, _ROUNDS).tolist()))
        return weights[-1]

    drawn = walk(predict, x, sigmas, weigh)
    return Solver(tuple(sigmas), tuple(weights)), drawn.cpu()


def nearness(drawn: Tensor, finished: Tensor) -> Tensor:
    """Each page's, in decibels. One that is not finite is far off."""
    return -10 * (drawn - finished).square().flatten(1).mean(1).nan_to_num(1e12, 1e12).clamp_min(1e-12).log10()
