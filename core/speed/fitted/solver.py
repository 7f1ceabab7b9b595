"""The solver. Each latent is a weighted sum of the last one, the last few predictions, and their guidance."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

# From a latent and its sigma: the guided prediction, and how far guidance moved it from the positive's.
Predict = Callable[[Tensor, float], tuple[Tensor, Tensor]]
# From a step's number and its terms: a weight for each term.
Weigh = Callable[[int, Sequence[Tensor]], Sequence[float]]

_REMEMBERED = 4


def count_terms(step: int) -> int:
    return 1 + 2 * min(step + 1, _REMEMBERED)


def walk(predict: Predict, x: Tensor, sigmas: Sequence[float], weigh: Weigh) -> Tensor:
    """Evaluates at each of `sigmas`. It is linear and row by row, so pages stay apart."""
    history: deque[Tensor] = deque(maxlen=2 * _REMEMBERED)
    for step, sigma in enumerate(sigmas):
        history.extend(predict(x, sigma))
        terms = [x, *history]
        x = x.new_zeros(x.shape)
        for term, weight in zip(terms, weigh(step, terms), strict=True):
            x.add_(term, alpha=weight)
    return x


@dataclass(frozen=True)
class Solver:
    # One of each for each evaluation.
    sigmas: tuple[float, ...]
    weights: tuple[tuple[float, ...], ...]

    def __call__(self, predict: Predict, x: Tensor) -> Tensor:
        return walk(predict, x, self.sigmas, lambda step, _: self.weights[step])
