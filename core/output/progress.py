"""Progress and previews."""

from __future__ import annotations

import math
from collections.abc import Callable

import einops
import torch
import torch.nn.functional as F
from torch import Tensor

from ..book.pictures import Picture

# The widest preview, in latent pixels.
_PREVIEW_SIDE = 256


def contact_sheet(latents: Tensor) -> Tensor:
    """All the pages as one latent, since the host previews only the first of a batch."""
    columns = math.ceil(math.sqrt(len(latents)))
    scale = min(_PREVIEW_SIDE / (columns * max(latents.shape[2:])), 1)
    small = F.interpolate(latents, [max(int(side * scale), 1) for side in latents.shape[2:]])
    filled = F.pad(small, (0, 0, 0, 0, 0, 0, 0, -len(latents) % columns))
    return einops.rearrange(filled, "(r c) d h w -> 1 d (r h) (c w)", c=columns)


class Progress:
    """Shows the host one run over the user's pages, whatever the groups and hidden anchors."""

    def __init__(self, callback: Callable[..., None] | None, groups: int, like: Tensor) -> None:
        self._callback = callback
        # It grows if pages are drawn again.
        self.groups = groups
        self._group = -1
        self._rows: list[int] = []
        self._whole = [torch.zeros_like(like)] * 2

    def begin(self, pictures: list[Picture]) -> list[int]:
        self._group += 1
        self._rows = [picture.row for picture in pictures if picture.row is not None]
        return self._rows

    def step(self, step: int, denoised: Tensor, x: Tensor, steps: int) -> None:
        if self._callback is None:
            return
        rows = torch.tensor(self._rows, device=x.device)
        parts = zip(self._whole, (denoised, x), strict=True)
        self._whole = [whole.to(part).index_copy(0, rows, part[: len(rows)]) for whole, part in parts]
        self._callback(self._group * steps + step, *self._whole, self.groups * steps)
