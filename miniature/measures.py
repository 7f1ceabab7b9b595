"""What can be read straight off the miniature's latents, (pages, 4, height, width). Colours run from 0 to 1."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .latents import to_picture
from .pictures import GROUNDS, KINDS, Figure, draw

# The smallest figure covers about 6% of a page.
_PRESENT = 0.03


def true_masks(latents: Tensor) -> Tensor:
    return to_picture(latents)[:, 3] > 0.5


def colours(latents: Tensor, masks: Tensor | None = None) -> Tensor:
    """Each page's median colour under its mask, by default the characters'. NaN where that is empty."""
    masks = true_masks(latents) if masks is None else masks
    pixels = to_picture(latents)[:, :3].masked_fill(~masks[:, None], torch.nan)
    return pixels.flatten(2).nanmedian(2).values


def identity(latents: Tensor) -> float:
    """The mean distance between the pages' characters' colours."""
    return _spread(colours(latents))


def sky(latents: Tensor) -> float:
    clear = ~true_masks(latents)
    clear[:, latents.shape[2] // 2 :] = False
    return _spread(colours(latents, clear))


def centres(masks: Tensor) -> Tensor:
    """(pages, 2): x and y, in page widths."""
    weights = masks / masks.sum((1, 2), keepdim=True)
    x, y = (weights.sum(axis) @ (torch.arange(masks.shape[3 - axis]) + 0.5) for axis in (1, 2))
    return torch.stack([x, y], 1) / masks.shape[2]


def layout(latents: Tensor) -> float:
    return _spread(centres(true_masks(latents)))


def grounds(latents: Tensor) -> list[str]:
    low = ~true_masks(latents)
    low[:, : -latents.shape[2] // 8] = False
    nearest = torch.cdist(colours(latents, low), torch.tensor(list(GROUNDS.values()))).argmin(1)
    return [list(GROUNDS)[index] for index in nearest]


def present(latents: Tensor) -> Tensor:
    return true_masks(latents).float().mean((1, 2)) > _PRESENT


def silhouette_fits(mask: Tensor) -> dict[str, float]:
    """How well one figure's (height, width) mask matches each kind's, as an IoU of their bounding boxes' contents."""
    if not mask.any():
        return dict.fromkeys(KINDS, 0.0)
    own, fits = _boxed(mask), {}
    for kind in KINDS:
        ideal = _boxed(torch.from_numpy(draw([Figure(kind, 0, 0, 16, 16, 14)], "sea", (0, 0, 0))[3] > 0.5))
        fits[kind] = float((own & ideal).sum() / (own | ideal).sum())
    return fits


def _boxed(mask: Tensor) -> Tensor:
    (top, left), (bottom, right) = torch.aminmax(mask.nonzero(), dim=0)
    return F.interpolate(mask[None, None, top : bottom + 1, left : right + 1].float(), (24, 24), mode="bilinear") > 0.5


def iou(latents: Tensor, masks: Tensor) -> float:
    """The mean over pages. `masks` may be at the pictures' size."""
    ours, true = F.interpolate(masks[None], latents.shape[2:])[0] > 0.5, true_masks(latents)
    return float(((ours & true).sum((1, 2)) / (ours | true).sum((1, 2))).mean())


def psnr(latents: Tensor, reference: Tensor) -> float:
    """From the squared error of the colours, pooled over all pages."""
    error = float((to_picture(latents) - to_picture(reference))[:, :3].square().mean())
    return -10 * math.log10(error) if error else math.inf


def _spread(points: Tensor) -> float:
    return float(torch.pdist(points).nanmean())
