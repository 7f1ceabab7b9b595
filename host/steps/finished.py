"""A finished picture that pages read: a reference, or an anchor that is already drawn."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...core.sharing.lineup import Frame
from ..sampling.noise import seeded_noise

# A picture with more than this many times a page's area is scaled down to a page's.
_FAR_LARGER = 1.5
_SMALLEST_SIDE = 8
_CLEAR_PERCENT = 0.6


class Held:
    def __init__(self, frame: Frame, model: Any, like: Tensor) -> None:
        assert frame.picture is not None
        picture = frame.picture.float()
        height, width = picture.shape[2:]
        excess = height * width / (like.shape[2] * like.shape[3])
        scale = excess**-0.5 if excess > _FAR_LARGER else 1
        size = [max(round(side * scale), _SMALLEST_SIDE) for side in (height, width)]
        if size != [height, width]:
            picture = F.interpolate(picture, size, mode="area")
        self.picture: Tensor = model.process_latent_in(picture.to(like))
        self._noise = seeded_noise(self.picture, frame.seed)
        self._sampling = model.model_sampling
        self.clear_level = float(self._sampling.percent_to_sigma(_CLEAR_PERCENT))

    def at(self, level: float) -> Tensor:
        """The picture as a page would look at this noise level."""
        sigma = self.picture.new_tensor(level)
        noised: Tensor = self._sampling.noise_scaling(sigma, self._noise, self.picture)
        return noised
