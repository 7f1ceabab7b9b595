"""Reading where each character is off cross-attention, for a whole batch."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor


def word_attention(q: Tensor, k: Tensor, heads: int) -> Tensor:
    """(rows, heads, tokens, prompt tokens). Scores are taken in fp32, since they can overflow fp16."""
    q, k = (rearrange(part.float(), "r n (h d) -> r h n d", h=heads) for part in (q, k))
    return torch.softmax(q @ (k.mT * q.shape[-1] ** -0.5), -1)


def subject_attention(attention: Tensor, weights: Tensor) -> Tensor:
    """How much each token attends to each character: (rows, characters, tokens), averaged over heads.

    `weights` is (rows, characters, prompt tokens). It is linear, so layers' `attention` can be summed first.
    """
    return weights @ attention.mean(1).mT


def sharpened(maps: Tensor, features: Tensor, grid: tuple[int, int]) -> Tensor:
    """Scales (rows, characters, tokens) maps by how like each token is to the tokens that its map favours.

    Attention is coarse, and may spill over a whole sky. (rows, tokens, width) features of a finer layer know the edge.
    A token that is like a quarter of the picture's border is background, and has little say in what is typical.
    """
    features = features.float()
    unit = F.normalize(features - features.mean(1, keepdim=True), dim=-1)
    picture = unit.unflatten(1, grid)
    border = torch.cat([picture[:, 0], picture[:, -1], picture[:, :, 0], picture[:, :, -1]], 1)
    backdrop = (unit @ border.mT).topk(border.shape[1] // 4).values.mean(2).clamp_min(0)
    favour = maps * (1 - backdrop[:, None]) ** 2
    typical = F.normalize((favour - favour.mean(2, keepdim=True)) @ unit, dim=-1)
    return maps.sqrt() * ((1 + typical @ unit.mT) / 2) ** 2
