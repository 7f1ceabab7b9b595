"""Sampling as KSampler does, with previews of every page, and with the run's masks and report."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import comfy.sample
import comfy.utils
import einops
import latent_preview
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.masks.regions import labels_to_mask
from ..job import Job
from .run import LISTENER

Latent = dict[str, Any]

# The widest preview, in latent pixels.
_PREVIEW_SIDE = 256
_PIXELS = 8


@dataclass(frozen=True)
class Outcome:
    latent: Latent
    report: str
    # None if there was nothing to sample.
    job: Job | None

    def masks(self) -> Tensor:
        """One a page, at the pictures' size. Without Subject Mask they cover the page."""
        count, _, height, width = self.latent["samples"].shape
        masks = torch.ones(count, height, width)
        for row, frame in enumerate(self.job.lineup.shown if self.job else ()):
            regions = self.job.regions.get(frame) if self.job else None
            if regions and (labels := regions.labels((height, width))) is not None:
                masks[row] = labels_to_mask(labels, len(frame.names)).view(height, width)
        return F.interpolate(masks[None], scale_factor=_PIXELS)[0]


def sample(
    model: Any,
    seed: int,
    steps: int,
    cfg: float,
    sampler_name: str,
    scheduler: str,
    positive: Any,
    negative: Any,
    latent_image: Latent,
    denoise: float,
    callback: Callable[..., None] | None = None,
) -> Outcome:
    """`model` must carry our settings."""
    finished: list[tuple[Job, str]] = []
    model = model.clone()
    model.model_options[LISTENER] = lambda job, report: finished.append((job, report))
    latent = dict(latent_image)
    samples = comfy.sample.fix_empty_latent_channels(
        model, latent["samples"], latent.pop("downscale_ratio_spacial", None)
    )
    latent["samples"] = comfy.sample.sample(
        model,
        comfy.sample.prepare_noise(samples, seed, latent.get("batch_index")),
        steps,
        cfg,
        sampler_name,
        scheduler,
        positive,
        negative,
        samples,
        denoise=denoise,
        noise_mask=latent.get("noise_mask"),
        callback=callback or _preview_all_pages(model, steps),
        disable_pbar=callback is not None or not comfy.utils.PROGRESS_BAR_ENABLED,
        seed=seed,
    )
    # The host keeps the last model that it loaded, and through the listener it would keep the job.
    del model.model_options[LISTENER]
    job, report = finished[0] if finished else (None, "Nothing was sampled, because denoise is 0.")
    return Outcome(latent, report, job)


def contact_sheet(latents: Tensor) -> Tensor:
    """All the pages as one latent, since the host previews only the first of a batch."""
    columns = math.ceil(math.sqrt(len(latents)))
    scale = min(_PREVIEW_SIDE / (columns * max(latents.shape[2:])), 1)
    small = F.interpolate(latents, [max(int(side * scale), 1) for side in latents.shape[2:]])
    filled = F.pad(small, (0, 0, 0, 0, 0, 0, 0, -len(latents) % columns))
    return einops.rearrange(filled, "(r c) d h w -> 1 d (r h) (c w)", c=columns)


def _preview_all_pages(model: Any, steps: int) -> Callable[..., None]:
    preview = latent_preview.prepare_callback(model, steps)
    return lambda step, denoised, x, total: preview(step, contact_sheet(denoised), x, total)
