"""A finished picture that pages read: a reference, or an anchor that is already drawn."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...core.book.pictures import Picture
from .noise import seeded_noise

# A picture with more than this many times a page's area is scaled down to a page's.
_FAR_LARGER = 1.5
_SMALLEST_SIDE = 8


class Finished:
    def __init__(self, picture: Picture, model: Any, like: Tensor) -> None:
        assert picture.finished is not None
        latent = picture.finished.float()
        height, width = latent.shape[2:]
        excess = height * width / (like.shape[2] * like.shape[3])
        scale = excess**-0.5 if excess > _FAR_LARGER else 1
        size = [max(round(side * scale), _SMALLEST_SIDE) for side in (height, width)]
        if size != [height, width]:
            latent = F.interpolate(latent, size, mode="area")
        self.latent: Tensor = model.process_latent_in(latent.to(like))
        self._noise = seeded_noise(self.latent, picture.seed)
        self._sampling = model.model_sampling

    def at(self, level: float) -> Tensor:
        """The picture as a page would look at this noise level."""
        sigma = self.latent.new_tensor(level)
        noised: Tensor = self._sampling.noise_scaling(sigma, self._noise, self.latent)
        return noised
