"""Noise for each page alone, equal to what the stock sampler draws for one picture at that page's seed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import comfy.sample
import comfy.samplers
import torch
from comfy.k_diffusion.sampling import BrownianTreeNoiseSampler, default_noise_sampler
from torch import Tensor

from ...core import limits
from ...core.book.pictures import Page, Picture, Source
from ..compat.samplers import sampler_name
from .request import SampleRequest

# A seed, the size of the batch that the stock sampler would draw with it, and the rows of that draw which are wanted.
Draw = tuple[int, int, list[int]]


def start_of(request: SampleRequest, picture: Picture, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """One row each of noise, latent and mask, which is empty if the request has none.

    An anchor starts as its page would in the whole book, and a portrait from noise alone.
    """
    no_mask = torch.empty(0)
    if isinstance(picture, Page):
        row = slice(picture.row, picture.row + 1)
        noise = seeded_noise(request.noise, seed) if request.seeded else request.noise[row]
        return noise, request.latent[row], no_mask if request.mask is None else request.mask[row]
    latent = request.latent.new_zeros(1, *request.latent.shape[1:-2], *picture.size)
    if isinstance(picture, Source) and picture.start is not None:
        latent = picture.start.to(latent)
    noise = seeded_noise(latent, seed) if request.adds_noise or not request.from_pictures else torch.zeros_like(latent)
    return noise, latent, no_mask if request.mask is None else torch.ones_like(latent).to(request.mask)


def seeded_noise(like: Tensor, seed: int, rows: int = 1) -> Tensor:
    """The host's draw, without reseeding torch's global generator."""
    generator = torch.Generator().manual_seed(seed & limits.SEED)
    noise: Tensor = comfy.sample.prepare_noise_inner(like[:1].expand(rows, *like.shape[1:]), generator)
    return noise.to(like.device)


def with_room(seed: int) -> int:
    """Some of the host's samplers add one to their seed, which must not overflow."""
    return min(seed, limits.SEED - 1)


def with_own_noise(sampler: Any, draws: Sequence[Draw]) -> Any:
    """A sampler like this one whose ancestral, SDE and inpainting noise comes from `draws`."""
    if not isinstance(sampler, comfy.samplers.KSAMPLER):
        return sampler
    function, name = sampler.sampler_function, sampler_name(sampler)

    def sample(model: Any, x: Tensor, sigmas: Tensor, **options: Any) -> Any:
        if sampler.inpaint_options.get("random"):
            model.noise = torch.cat([seeded_noise(x, seed + 1, size)[rows] for seed, size, rows in draws])
        if "noise_sampler" in inspect.signature(function).parameters and not options.get("noise_sampler"):
            parts = [(_stock_noise_sampler(name, x, sigmas, seed, size), rows) for seed, size, rows in draws]
            options["noise_sampler"] = lambda *levels: torch.cat([draw(*levels)[rows] for draw, rows in parts])
        return function(model, x, sigmas, **options)

    sample.__name__ = name
    return comfy.samplers.KSAMPLER(sample, sampler.extra_options, sampler.inpaint_options)


def _stock_noise_sampler(name: str, x: Tensor, sigmas: Tensor, seed: int, size: int) -> Callable[..., Tensor]:
    like = x[:1].expand(size, *x.shape[1:])
    draw: Callable[..., Tensor]
    if re.match(r"sample_dpmpp_.*sde", name) and len(sigmas) > 1:
        draw = BrownianTreeNoiseSampler(like, sigmas[sigmas > 0].min(), sigmas.max(), seed, cpu="gpu" not in name)
    else:
        draw = default_noise_sampler(like, seed=with_room(seed))
    return draw
