"""Progress and previews."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeGuard

import einops
import torch.nn.functional as F
from torch import Tensor

from ..book.pictures import Page, Picture
from ..cache import Drawing

# The widest preview, in latent pixels.
_PREVIEW_SIDE = 256


def contact_sheet(latents: Tensor) -> Tensor:
    """All the pages as one latent, since the host previews only the first of a batch."""
    if latents.ndim > 4:
        return contact_sheet(latents[:, :, 0])[:, :, None]
    columns = math.ceil(math.sqrt(len(latents)))
    scale = min(_PREVIEW_SIDE / (columns * max(latents.shape[2:])), 1)
    small = F.interpolate(latents, [max(int(side * scale), 1) for side in latents.shape[2:]])
    filled = F.pad(small, (0, 0, 0, 0, 0, 0, 0, -len(latents) % columns))
    return einops.rearrange(filled, "(r c) d h w -> 1 d (r h) (c w)", c=columns)


class Progress:
    """Shows the host all of a run's batches as one sampling: the portraits as they form, and then the whole book."""

    def __init__(self, callback: Callable[..., None] | None, blank: Tensor) -> None:
        """`blank` is an empty latent of all the pages, on the sampling device."""
        self._callback = callback
        self._denoised, self._latents = blank, blank.clone()
        # How many batches are expected, and how many have begun.
        self.batches = self._begun = 0
        self._steps, self._shows_pages = 1, False
        self._pictures: Sequence[Picture] = ()
        # The running batch's last prediction.
        self.prediction: Tensor | None = None

    def begin(self, pictures: Sequence[Picture]) -> None:
        self._begun += 1
        self._pictures, self.prediction = pictures, None

    def step(self, step: int, denoised: Tensor, x: Tensor, steps: int) -> None:
        self._steps, self.prediction = steps, denoised
        rows = [(row, page.row) for row, page in enumerate(self._pictures) if self._has_room(page, denoised)]
        for row, place in rows:
            self._denoised[place], self._latents[place] = denoised[row], x[row]
        self._shows_pages = bool(rows)
        shown = (self._denoised, self._latents) if rows else (denoised, x)
        self._call((self._begun - 1) * steps + step, *shown)

    def show(self, drawings: Mapping[Picture, Drawing]) -> None:
        """Puts finished pages in the preview. It writes in place, as some nodes keep the last one that they saw."""
        for page, drawing in drawings.items():
            if self._has_room(page, drawing.denoised):
                self._denoised[page.row] = self._latents[page.row] = drawing.denoised[0].to(self._denoised)

    def finish(self) -> None:
        if not self._shows_pages:
            self.batches = max(self._begun, 1)
            self._call(self.batches * self._steps - 1, self._denoised, self._latents)

    def _has_room(self, picture: Picture, latent: Tensor) -> TypeGuard[Page]:
        """Whether it is a page of the preview's size. SamplerLCMUpscale enlarges its latent as it goes."""
        return isinstance(picture, Page) and latent.shape[1:] == self._denoised.shape[1:]

    def _call(self, step: int, denoised: Tensor, x: Tensor) -> None:
        if self._callback:
            self._callback(step, denoised, x, self.batches * self._steps)
