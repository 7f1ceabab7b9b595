"""Making each figure appear in its own part of the page."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.book.zones import slid
from ...core.masks.words import is_placed, placing_bias
from ...core.sharing.settings import Sharing
from ..compat.neighbours import coupled
from ..steps.evaluation import Evaluation, Options
from ..steps.feature import Evaluate, Feature
from ..steps.layers import Attention, attention, biased_attention, grid_of, hooked, takes_bias, upload

# Until this share of the way, a picture is still rough enough to be moved.
_SETTLED_PERCENT = 0.35


class Placing(Feature[Sharing]):
    order = 30
    patches_layers = True

    def start(self) -> bool:
        request = self.request
        # A hint or a mask is tied to its place on the page.
        tied = request.mask is not None or any("control" in cond for conds in request.conds.values() for cond in conds)
        self._settled = math.inf if tied else request.sigma_at(_SETTLED_PERCENT)
        return self.plan.routing is not None and not self.plan.by_reference

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        """The noise says where a lone figure forms, whatever its words, so its whole picture is slid sideways.

        Only the model sees it slid. The sampler's earlier steps stay in line, and its result is slid at the end.
        """
        regions = [evaluation.regions.get(picture) for picture in evaluation.pictures]
        if any(offsets := [found.offset if found else 0.0 for found in regions]):
            outputs = inner(replace(evaluation, x=slid(evaluation.x, offsets)))
            outputs = [slid(output, [-offset for offset in offsets]) for output in outputs]
        else:
            outputs = inner(evaluation)
        for found in filter(None, regions) if evaluation.level >= self._settled else ():
            found.slide_to_its_side()
        return outputs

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
        rows, grid, keys = evaluation.rows(options, len(q), coupled), grid_of(options), k.shape[1]
        bias = torch.stack([placing_bias(row, evaluation.regions.get(row.picture), grid, keys) for row in rows])
        known[alike] = upload(bias, q), upload(bias[..., :keys].flatten(1).any(1)[:, None, None], q)
    bias, placed = known[alike]
    biased = biased_attention(options, q, k.repeat(1, 2, 1), F.pad(v, (0, 0, 0, v.shape[1])), bias)
    if owner is attention and takes_bias() and "optimized_attention_override" not in options:
        return biased
    out = owner(q, k, v, options)
    # What another pack adds to the plain attention is kept. Other rows stay on the user's backend.
    return torch.where(placed, biased if owner is attention else biased + (out - attention(q, k, v, options)), out)
