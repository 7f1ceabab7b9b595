"""What a sampler was asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Course:
    guider: Any
    sampler: Any
    sigmas: Tensor
    noise: Tensor
    latent: Tensor
    masked: bool
    seed: int
    # From a feature that has changed it, or chosen not to.
    notes: Sequence[str] = ()
    asked_steps: int | None = None
    fit: str = ""

    @property
    def steps(self) -> int:
        return max(len(self.sigmas) - 1, 1)

    @property
    def sampling(self) -> Any:
        return self.guider.model_patcher.get_model_object("model_sampling")

    @property
    def adds_noise(self) -> bool:
        return bool(self.noise.any())

    @property
    def midway(self) -> bool:
        """Whether it starts from pictures."""
        return bool(self.latent.any()) and float(self.sigmas[0]) < 0.99 * float(self.sampling.sigma_max)
