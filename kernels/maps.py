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


def spread(maps: Tensor, q: Tensor, k: Tensor, heads: int) -> Tensor:
    """Gives each query the mean of (rows, keys, maps) over the keys that it attends to: (rows, maps, queries)."""
    count, width = maps.shape[2], q.shape[2] // heads
    # The fused kernels want values as wide as the keys.
    v = F.pad(maps.to(q.dtype), (0, -count % width)).repeat(1, 1, heads)
    q, k, v = (rearrange(part.contiguous(), "r n (h d) -> r h n d", h=heads) for part in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v)[..., :count].float().mean(1).mT
