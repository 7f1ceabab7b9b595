"""Token Pruning. It prunes before self-attention's projections and restores after them, so their cost is saved too."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from comfy.model_management import cast_to_device
from torch import Tensor

from ...core.errors import check_range
from ...core.masks.regions import BACKGROUND
from ...core.seeds import generator
from ...kernels.pruning import prune, take
from ..compat.neighbours import why_no_subsets
from ..steps.evaluation import Evaluation, Options
from ..steps.feature import Evaluate, Feature
from ..steps.layers import SELECTED, SLOTS, grid_of, on_grid, upload, with_options

# Each 2x2 cell keeps one token.
MOST_PRUNED = 0.75
# Equation 3's sigma, as its source sets it.
NOISE = 0.1


@dataclass(frozen=True)
class Pruning:
    ratio: float = 0.3

    def __post_init__(self) -> None:
        check_range("Token Pruning", "ratio", self.ratio, 0, MOST_PRUNED)


class TokenPruning(Feature[Pruning]):
    order = 50
    patches_layers = saves_time = True

    def start(self) -> bool:
        return (
            self.settings.ratio > 0
            and self.has_attention("Token Pruning")
            and self.may_save("Token Pruning", why_no_subsets(self.request.guider.model_options))
        )

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        patches = dict(evaluation.options["transformer_options"].get("patches", {}))
        # Innermost, so that other packs' output patches see every token.
        patches["attn1_patch"] = [*patches.get("attn1_patch", []), partial(self._prune, evaluation, {})]
        patches["attn1_output_patch"] = [on_grid, *patches.get("attn1_output_patch", [])]
        return inner(with_options(evaluation, patches=patches))

    def _prune(
        self, evaluation: Evaluation, known: dict[Hashable, Any], q: Tensor, k: Tensor, v: Tensor, options: Options
    ) -> tuple[Tensor, Tensor, Tensor]:
        if options.get(SELECTED) is not None:
            return q, k, v
        if (alike := (tuple(options["uuids"]), grid_of(options))) not in known:
            known[alike] = _noise_and_labels(evaluation, q, options)
        positions, options[SLOTS] = prune(q, grid_of(options), self.settings.ratio, *known[alike])
        (rows, tokens, width), count = q.shape, positions.shape[1]
        saved = 4 * width * (tokens - count) + 2 * (tokens**2 - count**2) - tokens * (tokens // 4)
        self.flops -= 2 * rows * width * saved
        kept = take(q, positions)
        return kept, kept, kept


def _noise_and_labels(evaluation: Evaluation, q: Tensor, options: Options) -> tuple[Tensor, Tensor | None]:
    rows, grid, count = evaluation.rows(options, len(q)), grid_of(options), q.shape[1]
    draws = [generator(row.picture.seed, "pruning", evaluation.step, *grid) for row in rows]
    noise = cast_to_device(NOISE * torch.stack([torch.randn(count, generator=draw) for draw in draws]), q.device, None)
    labels = [evaluation.labels(row, grid) if evaluation.shares else None for row in rows]
    if all(found is None for found in labels):
        return noise, None
    filled = np.stack([np.full(count, BACKGROUND) if found is None else found for found in labels])
    return noise, upload(torch.from_numpy(filled), q)
