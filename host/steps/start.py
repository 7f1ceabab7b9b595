"""What each picture is sampled from."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ...core.book.pictures import Page, Picture, Source
from .noise import seeded_noise
from .request import SampleRequest


class Start(NamedTuple):
    """One row of each. The mask is empty if the request has none."""

    noise: Tensor
    latent: Tensor
    mask: Tensor


def start_of(request: SampleRequest, picture: Picture, seed: int) -> Start:
    """An anchor starts as its page would in the whole book, and a portrait from noise alone."""
    no_mask = torch.empty(0)
    if isinstance(picture, Page):
        row = slice(picture.row, picture.row + 1)
        noise = seeded_noise(request.noise, seed) if request.seeded else request.noise[row]
        return Start(noise, request.latent[row], no_mask if request.mask is None else request.mask[row])
    latent = request.latent.new_zeros(1, *request.latent.shape[1:-2], *picture.size)
    if isinstance(picture, Source) and picture.start is not None:
        latent = picture.start.to(latent)
    noise = seeded_noise(latent, seed) if request.adds_noise or not request.from_pictures else torch.zeros_like(latent)
    return Start(noise, latent, no_mask if request.mask is None else torch.ones_like(latent).to(request.mask))
