"""The miniature's stand-in for a VAE, inside the host's own VAE object."""

from __future__ import annotations

import logging

import comfy.model_patcher
import comfy.sd
import torch
import torch.nn.functional as F

from .latents import SCALE, from_pixels, to_picture


class _Codec(torch.nn.Module):
    def decode(self, latent: torch.Tensor) -> torch.Tensor:
        return F.interpolate(2 * to_picture(latent[:, :3]) - 1, scale_factor=SCALE)

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        return from_pixels((pixels + 1) / 2)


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
