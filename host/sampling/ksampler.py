"""Sampling as KSampler does, with previews of every page, and with the run's whole result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import comfy.sample
import comfy.utils
import latent_preview

from ...core.output.progress import contact_sheet
from ...core.output.result import Result
from .patch import collecting

Latent = dict[str, Any]


def sample(
    model: Any,
    latent_image: Latent,
    seed: int,
    steps: int,
    callback: Callable[..., None] | None = None,
    **settings: Any,
) -> Result:
    """`settings` are KSampler's other inputs."""
    samples = comfy.sample.fix_empty_latent_channels(
        model, latent_image["samples"], latent_image.get("downscale_ratio_spacial")
    )
    # Whoever brings a callback is counting steps, which a remembered page does not take.
    with collecting(model, remember=callback is None) as (collected, results):
        samples = comfy.sample.sample(
            collected,
            comfy.sample.prepare_noise(samples, seed, latent_image.get("batch_index")),
            steps,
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
