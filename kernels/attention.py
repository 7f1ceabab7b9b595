"""Shared attention on packed keys.

Equation 2 of the consistent-characters paper adds log M to the scores. That equals attending to the kept keys alone,
so these gather them and call a fused attention with no mask. Tensors are (tokens, width) unless stated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

# Takes (rows, tokens, width) queries, keys and values.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
KeysValues = tuple[Tensor, Tensor]


def appended(attend: Attend, q: Tensor, k: Tensor, v: Tensor, bank: Sequence[KeysValues]) -> Tensor:
    """Equations 1 and 2: every query reads the given keys and the bank's."""
    keys = torch.cat([k, *(keys for keys, _ in bank)])
    values = torch.cat([v, *(values for _, values in bank)])
    return attend(q[None], keys[None], values[None])[0]


def routed_(
    out: Tensor,
    attend: Attend,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bank: Sequence[KeysValues],
    queries: Tensor,
    own_keys: Tensor,
    strength: float,
) -> None:
    """Moves `out[queries]` by `strength` towards what those queries get from `own_keys` and the bank."""
    shared = appended(attend, q[queries], k[own_keys], v[own_keys], bank)
    out[queries] = shared if strength == 1 else torch.lerp(out[queries], shared, strength)


def subject_attention(q: Tensor, k: Tensor, heads: int, weights: Tensor) -> Tensor:
    """How much each image token attends to each character: (characters, tokens), averaged over heads.

    `weights` is (characters, prompt tokens). Scores are taken in fp32, since they can overflow fp16.
    """
    q, k = (rearrange(part.float(), "n (h d) -> h n d", h=heads) for part in (q, k))
    attention = torch.softmax(q @ (k.mT * q.shape[-1] ** -0.5), -1).mean(0)
    return weights @ attention.T


def sharpened(maps: Tensor, features: Tensor) -> Tensor:
    """Scales (characters, tokens) maps by how like each token is to the tokens that its map favours.

    Attention is coarse and spills onto the background. (tokens, width) features of a finer layer know the outline.
    """
    unit = F.normalize(features.float() - features.float().mean(0), dim=-1)
    typical = F.normalize((maps - maps.mean(1, keepdim=True)) @ unit, dim=-1)
    return maps * (1 + typical @ unit.T) / 2
