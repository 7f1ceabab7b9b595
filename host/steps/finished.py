"""A finished picture that pages read: a reference, or an anchor that is already drawn."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...core.book.pictures import Picture
from .noise import seeded_noise

_SMALLEST_SIDE = 8
# Noise is evened out over this many patches each way, none narrower than so many latent pixels.
_PATCHES, _NARROWEST = 8, 4


class Finished:
    def __init__(self, picture: Picture, model: Any, like: Tensor) -> None:
        assert picture.finished is not None
        latent = picture.finished.float()
        height, width = latent.shape[2:]
        scale = picture.scale_for(like.shape[2], like.shape[3])
        size = [max(round(side * scale), _SMALLEST_SIDE) for side in (height, width)]
        if size != [height, width]:
            latent = F.interpolate(latent, size, mode="area" if scale < 1 else "bicubic")
        self.latent: Tensor = model.process_latent_in(latent.to(like))
        self._noise = _untinted(seeded_noise(self.latent, picture.seed))
        self._sampling = model.model_sampling

    def at(self, level: float) -> Tensor:
        """The picture as a page would look at this noise level."""
        sigma = self.latent.new_tensor(level)
        noised: Tensor = self._sampling.noise_scaling(sigma, self._noise, self.latent)
        return noised


def _untinted(noise: Tensor) -> Tensor:
    """In the noisy steps the model would take the noise's broad tints for the picture's own colours."""
    patches = [min(_PATCHES, side // _NARROWEST) for side in noise.shape[2:]]
    untinted: Tensor = noise - F.interpolate(F.interpolate(noise, patches, mode="area"), noise.shape[2:])
    return untinted
