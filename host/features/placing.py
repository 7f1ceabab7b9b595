"""Keeping each figure's words to its own part of the page, which is what makes it appear there."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...core.masks.words import is_placed, placing_bias
from ...core.sharing.settings import Sharing
from ..compat.neighbours import coupled
from ..steps.evaluation import Evaluation, Options
from ..steps.feature import Evaluate, Feature
from ..steps.layers import Attention, attention, biased_attention, grid_of, hooked, takes_bias, upload


class Placing(Feature[Sharing]):
    order = 30
    patches_layers = True

    def start(self) -> bool:
        return self.plan.routing is not None and not self.plan.by_reference

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        if any(is_placed(picture, evaluation.regions.get(picture)) for picture in evaluation.pictures):
            evaluation = hooked(evaluation, "attn2", self.request.layout.stacks, partial(_attend, evaluation, {}))
        return inner(evaluation)


def _attend(
    evaluation: Evaluation,
    known: dict[Hashable, Any],
    owner: Attention,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Options,
) -> Tensor:
    if (alike := (tuple(options["uuids"]), grid_of(options))) not in known:
        bias = torch.zeros(len(q), q.shape[1], k.shape[1])
        for scores, row in zip(bias, evaluation.rows(options, len(q), coupled), strict=True):
            regions = evaluation.regions.get(row.picture)
            if row.role.story and row.role.window is None and is_placed(row.picture, regions):
                scores.copy_(row.over_keys(placing_bias(row.picture, regions, grid_of(options)), k.shape[1]))
        known[alike] = upload(bias, q), upload(bias.flatten(1).any(1)[:, None, None], q)
    bias, placed = known[alike]
    biased = biased_attention(options, q, k, v, bias)
    if owner is attention and takes_bias() and "optimized_attention_override" not in options:
        return biased
    out = owner(q, k, v, options)
    # What another pack adds to the plain attention is kept. Other rows stay on the user's backend.
    return torch.where(placed, biased if owner is attention else biased + (out - attention(q, k, v, options)), out)
