"""The solver. Each latent is a weighted sum of the last one, the last few predictions, and their guidance."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

# From a latent and its sigma: the guided prediction, and how far guidance moved it from the positive's.
Predict = Callable[[Tensor, float], tuple[Tensor, Tensor]]
# From a step's number and its terms: the next latent.
Advance = Callable[[int, list[Tensor]], Tensor]

_REMEMBERED = 4


def count_terms(step: int) -> int:
    return 1 + 2 * min(step + 1, _REMEMBERED)


def walk(predict: Predict, x: Tensor, sigmas: Sequence[float], advance: Advance) -> Tensor:
    """Runs the model at each of `sigmas`, with `advance` making each next latent, and returns the last."""
    history: deque[Tensor] = deque(maxlen=2 * _REMEMBERED)
    for step, sigma in enumerate(sigmas):
        history.extend(predict(x, sigma))
        x = advance(step, [x, *history])
    return x


@dataclass(frozen=True)
class Solver:
    """A fitted sampler. It is linear and row by row, so pages stay apart."""

    # Each evaluation has one sigma and one row of weights.
    sigmas: tuple[float, ...]
    weights: tuple[tuple[float, ...], ...]

    def __call__(self, predict: Predict, x: Tensor) -> Tensor:
        return walk(predict, x, self.sigmas, self._advance)

    def _advance(self, step: int, terms: list[Tensor]) -> Tensor:
        x = terms[0].new_zeros(terms[0].shape)
        for term, weight in zip(terms, self.weights[step], strict=True):
            x.add_(term, alpha=weight)
        return x
