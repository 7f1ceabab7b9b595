"""What a pass from noise leaves for a later one, such as an upscale, so that both read the same looks.

The host hands a sampler's wrapper nothing but tensors, so the later pass knows the earlier by its pictures.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# Enough for a story of many sizes under a few samplers.
MOST_PASSES = 64
# An upscaled or repainted page is over this alike to its first drawing, and another drawing is far under it.
_ALIKE = 0.8
_THUMBNAIL = 8


@dataclass(frozen=True)
class Pass:
    # By page index.
    thumbnails: Mapping[int, Tensor]
    # The latent of each source, by its index and view.
    sources: Mapping[tuple[int, int], Tensor]
    views: int
    finished: bool


def thumbnails_of(latents: Tensor) -> Tensor:
    """One unit vector a page, which hardly changes when the page is scaled."""
    small = F.adaptive_avg_pool2d(latents.cpu().float().flatten(1, -3), _THUMBNAIL)
    return F.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))


def pass_that_drew(passes: Iterable[Pass], pages: Sequence[int], latents: Tensor, finished: bool) -> Pass | None:
    """The pass that these pages' `latents` came from, if it is one of `passes`."""
    given, best = thumbnails_of(latents), _ALIKE
    found: Pass | None = None
    for earlier in passes:
        if earlier.finished == finished and all(page in earlier.thumbnails for page in pages):
            drawn = torch.stack([earlier.thumbnails[page] for page in pages])
            if drawn.shape == given.shape and (likeness := float((drawn * given).sum(1).mean())) >= best:
                best, found = likeness, earlier
    return found
