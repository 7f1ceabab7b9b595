"""Reading where each character is off cross-attention, for a whole batch."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor


def word_attention(q: Tensor, k: Tensor, heads: int) -> Tensor:
    """Attention as (rows, heads, tokens, prompt tokens). Scores are taken in fp32, since they can overflow fp16."""
    q, k = (rearrange(part.float(), "r n (h d) -> r h n d", h=heads) for part in (q, k))
    return torch.softmax(q @ (k.mT * q.shape[-1] ** -0.5), -1)


def subject_attention(attention: Tensor, weights: Tensor) -> Tensor:
    """How much each token attends to each character: (rows, characters, tokens), averaged over heads.

    `weights` is (rows, characters, prompt tokens). It is linear, so layers' `attention` can be summed first.
    """
    return weights @ attention.mean(1).mT


def directions(features: Tensor) -> Tensor:
    """Which way each of (rows, tokens, width) features lies from its picture's mean."""
    features = features.float()
    return F.normalize(features - features.mean(1, keepdim=True), dim=-1)


def like_backdrop(unit: Tensor, grid: tuple[int, int]) -> Tensor:
    """(rows, tokens), from 0 to 1: how like each token's direction is to a quarter of the picture's border."""
    picture = unit.unflatten(1, grid)
    border = torch.cat([picture[:, 0], picture[:, -1], picture[:, :, 0], picture[:, :, -1]], 1)
    return (unit @ border.mT).topk(border.shape[1] // 4).values.mean(2).clamp_min(0)


def sharpened(maps: Tensor, unit: Tensor, backdrop: Tensor) -> Tensor:
    """Scales (rows, characters, tokens) maps by how like each token is to the tokens that its map favours.

    Attention is coarse, and may spill over a whole sky. A finer layer's directions know the edge. The backdrop has
    little say in what is typical.
    """
    favour = maps * (1 - backdrop[:, None]) ** 2
    typical = F.normalize((favour - favour.mean(2, keepdim=True)) @ unit, dim=-1)
    return maps.sqrt() * ((1 + typical @ unit.mT) / 2) ** 2
