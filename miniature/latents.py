"""A miniature's latent is the picture at an eighth of its size, and the characters' mask. No ComfyUI is needed here."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

# A latent spans -AMPLITUDE to AMPLITUDE: any louder and SDXL's noisiest step would still show the picture.
AMPLITUDE = 0.6
SCALE = 8


def to_latent(picture: Tensor) -> Tensor:
    return (2 * picture - 1) * AMPLITUDE


def to_picture(latent: Tensor) -> Tensor:
    return (latent / AMPLITUDE / 2 + 0.5).clamp(0, 1)


def from_pixels(pixels: Tensor) -> Tensor:
    """Encodes (pages, 3, height, width) pixels from 0 to 1. The mask is read off their saturation."""
    colours = F.avg_pool2d(pixels, SCALE)
    saturation = 1 - colours.amin(1, keepdim=True) / colours.amax(1, keepdim=True).clamp_min(1e-3)
    return to_latent(torch.cat([colours, ((saturation - 0.5) / 0.4).clamp(0, 1)], 1))
