"""What a sampler was asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from ...core.speed.steps import Steps
from ..families.family import Family
from ..families.known import family_of
from ..families.noise import noise_of


@dataclass(frozen=True)
class Course:
    guider: Any
    sampler: Any
    sigmas: Tensor
    noise: Tensor
    latent: Tensor
    mask: Tensor | None
    seed: int
    # From a feature that has changed it, or chosen not to.
    notes: Sequence[str] = ()
    asked_steps: int | None = None
    fit: str = ""

    @cached_property
    def family(self) -> Family:
        return family_of(self.guider.model_patcher.model, "Samecast")

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.sigmas.tolist())

    @property
    def masked(self) -> bool:
        return self.mask is not None

    @cached_property
    def has_pictures(self) -> bool:
        return bool(self.latent.any())

    @property
    def sampling(self) -> Any:
        return self.guider.model_patcher.get_model_object("model_sampling")

    @cached_property
    def adds_noise(self) -> bool:
        return bool(self.noise.any())

    @property
    def midway(self) -> bool:
        """Whether it starts from pictures."""
        return self.has_pictures and float(self.sigmas[0]) < noise_of(self.sampling).whole

    @property
    def retouching(self) -> bool:
        """Whether those are finished pictures, as in an upscale or an inpaint."""
        return self.adds_noise and (self.midway or self.masked)
