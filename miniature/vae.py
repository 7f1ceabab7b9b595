"""The miniature's stand-in for a VAE, inside the host's own VAE object."""

from __future__ import annotations

import logging

import comfy.model_patcher
import comfy.sd
import torch
import torch.nn.functional as F

from .model import to_latent, to_picture

_SCALE = 8


class _Codec(torch.nn.Module):
    """A latent is the picture at an eighth of its size, and the mask, which saturation gives away."""

    def decode(self, latent: torch.Tensor) -> torch.Tensor:
        return F.interpolate(2 * to_picture(latent[:, :3]) - 1, scale_factor=_SCALE)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        colours = F.avg_pool2d((pixels + 1) / 2, _SCALE)
        saturation = 1 - colours.amin(1, keepdim=True) / colours.amax(1, keepdim=True).clamp_min(1e-3)
        return to_latent(torch.cat([colours, ((saturation - 0.5) / 0.4).clamp(0, 1)], 1))


def load_vae() -> comfy.sd.VAE:
    # The host warns that it found no weights, and leaves the rest for us to set.
    logging.disable(logging.WARNING)
    try:
        vae = comfy.sd.VAE(sd={})
    finally:
        logging.disable(logging.NOTSET)
    vae.first_stage_model = _Codec()
    vae.device = vae.output_device = torch.device("cpu")
    vae.vae_dtype = torch.float32
    vae.patcher = comfy.model_patcher.ModelPatcher(vae.first_stage_model, vae.device, vae.device)
    return vae
