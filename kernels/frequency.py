"""FreqTS's token scores. Each takes (tokens, width) and returns (tokens,), in fp32."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def amplitude(tokens: Tensor) -> Tensor:
    """Equations 6 and 7: the summed amplitude spectrum along a token's channels.

    The transform is a matrix product, because some devices have no FFT. A real signal's spectrum is symmetric, so
    half of it is computed.
    """
    width = tokens.shape[-1]
    channels = torch.arange(width, device=tokens.device)
    frequencies = channels[: width // 2 + 1]
    angles = (channels[:, None] * frequencies % width) * (2 * torch.pi / width)
    tokens = tokens.float()
    spectrum = ((tokens @ angles.cos()).square() + (tokens @ angles.sin()).square()).sqrt()
    return (spectrum * torch.where(2 * frequencies % width == 0, 1, 2)).sum(-1)


def spatial_detail(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """A spatial high-pass: each token's distance from the mean of its 3x3 neighbourhood."""
    planes: Tensor = tokens.float().T.unflatten(1, grid)
    blurred: Tensor = F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False)
    return (planes - blurred).square().sum(0).sqrt().flatten()
