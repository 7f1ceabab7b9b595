"""Fitting a solver to pilots: trial pages that are sampled with many fine steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ....kernels.least_squares import robust_weights
from .solver import Predict, Solver, count_terms, walk

_ROUNDS = 3
# How hard the weights are held to the usual ones. With so few pilots, a free fit of the early steps can go far wrong.
_RIDGES = (1e-8, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
# How closely the sigmas follow the bends. Choosing it by the pilots gained nothing on other pages.
_POWER = 0.45


@dataclass(frozen=True)
class FineRun:
    """The finely sampled pilots, on the CPU. Latents and predictions are (sigmas, pilots, channels, height, width)."""

    sigmas: Sequence[float]
    latents: Tensor
    predictions: Tensor
    finished: Tensor

    def at(self, sigma: float) -> Tensor:
        """The latents at any level. Against 1 / sigma, the slope of latent / sigma is the prediction."""
        if not sigma:
            return self.finished
        first = min(max(sum(level >= sigma for level in self.sigmas) - 1, 0), len(self.sigmas) - 2)
        high, low = self.sigmas[first : first + 2]
        gap = 1 / low - 1 / high
        t = (1 / sigma - 1 / high) / gap
        # Hermite's cubic.
        start = (1 + 2 * t) * self.latents[first] / high + t * gap * self.predictions[first]
        end = (3 - 2 * t) * self.latents[first + 1] / low - (1 - t) * gap * self.predictions[first + 1]
        return sigma * ((1 - t) ** 2 * start + t**2 * end)

    def spread(self, evaluations: int, by_ratio: bool = True) -> list[float]:
        """Sigmas that lie close where the predictions bend, and where a step takes out much of the noise.

        With `by_ratio`, the noise taken out counts as a share of what is left. Otherwise it counts by its amount.
        """
        sigmas = np.array([*self.sigmas, 0])
        bends = self.predictions.diff(n=2, dim=0).flatten(2).norm(dim=2).mean(1).double().numpy()
        taken = 1 - sigmas[1:] / sigmas[:-1] if by_ratio else -np.diff(sigmas)
        need = (np.pad(bends, 1, "edge") * taken + 1e-12) ** _POWER
        along = np.cumsum([0, *need])
        # The last fine step goes to 0, where the model is not trained.
        wanted = np.linspace(0, min(along[-1] * (1 - 1 / evaluations), along[-2]), evaluations)
        spread: list[float] = (1 / np.interp(wanted, along[:-1], 1 / sigmas[:-1])).tolist()
        return spread


def fit_solver(predict: Predict, x: Tensor, fine: FineRun, sigmas: Sequence[float]) -> tuple[Solver, Tensor]:
    """A solver, and each pilot as it is drawn by weights that were fitted to the other pilots alone.

    So every pilot is also a test. The fit goes on from those results, and later steps learn to undo earlier errors.
    """
    weights: list[tuple[float, ...]] = []
    # For each ridge, a fit without each pilot, and one with them all.
    counted = (1 - torch.eye(len(x) + 1, len(x))).repeat(len(_RIDGES), 1)
    ridges = torch.tensor(_RIDGES).repeat_interleave(len(x) + 1)

    def advance(step: int, terms: list[Tensor]) -> Tensor:
        stacked, usual = torch.stack(terms, 1).flatten(2).cpu().double(), _usual_weights([*sigmas, 0], step)
        target = fine.at([*sigmas, 0][step + 1]).flatten(1)
        changes = robust_weights(stacked, target - usual @ stacked, counted, ridges, _ROUNDS)
        found = usual + changes.unflatten(0, (len(_RIDGES), -1))
        unseen = torch.einsum("rpt,ptn->rpn", found[:, :-1], stacked)
        best = max(range(len(_RIDGES)), key=lambda ridge: float(nearness(unseen[ridge], target).mean()))
        weights.append(tuple(found[best, -1].tolist()))
        return unseen[best].view(x.shape).float().to(x)

    drawn = walk(predict, x, sigmas, advance)
    return Solver(tuple(sigmas), tuple(weights)), drawn.cpu()


def _usual_weights(sigmas: Sequence[float], step: int) -> Tensor:
    """The weights that DPM++ 2M uses at this step."""
    weights, (now, after) = torch.zeros(count_terms(step), dtype=torch.float64), sigmas[step : step + 2]
    lean = math.log(now / after) / math.log(sigmas[step - 1] / now) / 2 if step and after else 0
    weights[0], weights[-2] = after / now, (1 - after / now) * (1 + lean)
    if lean:
        weights[-4] = -(1 - after / now) * lean
    return weights


def nearness(drawn: Tensor, finished: Tensor) -> Tensor:
    """How near each page is to its finished latent, in decibels. A page that is not finite counts as far off."""
    return -10 * (drawn - finished).square().flatten(1).mean(1).nan_to_num(1e12, 1e12).clamp_min(1e-12).log10()
