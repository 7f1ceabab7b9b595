"""Sampling as KSampler does, with previews of every page, and with the run's whole result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import comfy.sample
import comfy.samplers
import comfy.utils
import latent_preview
from torch import Tensor

from ...core.output.progress import contact_sheet
from ...core.output.result import Result
from ..caching.caches import CacheFor, MemoryCache, RunCache
from .patch import collecting

Latent = dict[str, Any]


def sample(
    model: Any,
    latent_image: Latent,
    seed: int,
    steps: int,
    sampler_name: str,
    scheduler: str,
    denoise: float = 1.0,
    sampler: Any = None,
    sigmas: Tensor | None = None,
    callback: Callable[..., None] | None = None,
    cache: CacheFor = MemoryCache,
    **settings: Any,
) -> Result:
    """`settings` are KSampler's cfg, positive and negative. `sampler` and `sigmas` take the place of its own."""
    samples = comfy.sample.fix_empty_latent_channels(
        model, latent_image["samples"], latent_image.get("downscale_ratio_spacial")
    )
    stock = comfy.samplers.KSampler(model, steps, model.load_device, sampler_name, scheduler, denoise)
    sigmas = stock.sigmas if sigmas is None else sigmas[-round((len(sigmas) - 1) * denoise) - 1 :]
    # Whoever brings a callback is counting steps, which a remembered page does not take.
    with collecting(model, RunCache if callback else cache) as (collected, results):
        samples = comfy.sample.sample_custom(
            collected,
            comfy.sample.prepare_noise(samples, seed, latent_image.get("batch_index")),
            sampler=sampler or comfy.samplers.sampler_object(stock.sampler),
            sigmas=sigmas,
            latent_image=samples,
            noise_mask=latent_image.get("noise_mask"),
            callback=callback or _preview_all_pages(model, steps),
            disable_pbar=callback is not None or not comfy.utils.PROGRESS_BAR_ENABLED,
            seed=seed,
            **settings,
        )
        return replace(results[0], latents=samples) if results else Result(samples)


def _preview_all_pages(model: Any, steps: int) -> Callable[..., None]:
    preview = latent_preview.prepare_callback(model, steps)
    return lambda step, denoised, x, total: preview(step, contact_sheet(denoised), x, total)
