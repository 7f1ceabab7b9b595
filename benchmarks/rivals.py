"""Two published recipes, written from their descriptions, for the miniature. Neither is its authors' code."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..core.book.rows import Row
from ..core.masks.regions import BACKGROUND, Grid
from ..core.seeds import generator
from ..host.sampling.patch import patched
from ..host.steps.batch import Batch, Evaluation, Options
from ..host.steps.feature import Call, Evaluate, Feature
from ..host.steps.layers import Attention, biased_attention, grid_of, hooked, upload

_ANCHORS = 2
_DROPOUT = 0.5


class _Appending(Feature[bool]):
    """From the second step, each page's decoder sees its own tokens and a random half of the first two pages'."""

    order = 40
    patches_layers = True

    @classmethod
    def on(cls, model: Any) -> Any:
        return patched(model, cls.__name__, {cls: True})

    def start(self, earlier: Sequence[Feature[Any]]) -> bool:
        return True

    def call(self, batch: Batch, inner: Call) -> list[Tensor]:
        assert len(batch.pictures) == len(batch.evaluation.pictures), "the whole story must fit in one batch"
        if batch.evaluation.step:
            batch = hooked(batch, "attn1", self.setup.layout.shared, partial(self._attend, batch))
        return inner(batch)

    def _attend(self, batch: Batch, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        rows, grid = batch.rows(options, len(q)), grid_of(options)
        anchors = torch.tensor([[rows.index(Row(own, row.role)) for own in batch.pictures[:_ANCHORS]] for row in rows])
        kept = torch.rand(_ANCHORS, q.shape[1], generator=self._draws(batch, *grid)) >= _DROPOUT
        lent = torch.stack([self._lent(batch, row, grid) for row in rows])[anchors] & kept
        lent[anchors == torch.arange(len(rows))[:, None]] = False
        visible = torch.cat([torch.ones(q.shape[:2]), lent.flatten(1)], 1)
        k, v = (torch.cat([own, own[anchors].flatten(1, 2)], 1) for own in (k, v))
        return biased_attention(options, q, k, v, upload(visible.log()[:, None], q))

    def _lent(self, batch: Batch, row: Row, grid: Grid) -> Tensor:
        return torch.ones(grid[0] * grid[1], dtype=torch.bool)

    def _draws(self, batch: Batch, *parts: Any) -> torch.Generator:
        return generator(batch.pictures[0].seed, batch.evaluation.step, *parts)


class StoryDiffusion(_Appending):
    """No masks. A layer shares on 70% of its calls, and on 90% once 40% of the steps are done."""

    def _attend(self, batch: Batch, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        chance = 0.7 if batch.evaluation.step < 0.4 * self.setup.steps.count else 0.9
        if torch.rand(1, generator=self._draws(batch, *options["block"], options["block_index"])) > chance:
            return owner(q, k, v, options)
        return super()._attend(batch, owner, q, k, v, options)


class ConsiStory(_Appending):
    """Anchors lend what Subject Mask finds. For a tenth of the steps, queries lean towards an unshared pass's."""

    def start(self, earlier: Sequence[Feature[Any]]) -> bool:
        self._unshared: dict[Hashable, Tensor] = {}
        return True

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        self._unshared.clear()
        if 0 < evaluation.step <= self._blended_steps:
            inner(replace(evaluation, nth_pass=1))
        return inner(evaluation)

    @property
    def _blended_steps(self) -> int:
        return max(self.setup.steps.count // 10, 1)

    def _attend(self, batch: Batch, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        layer = (options["block"], options["block_index"])
        if batch.evaluation.nth_pass:
            self._unshared[layer] = q
            return owner(q, k, v, options)
        if layer in self._unshared:
            q = torch.lerp(q, self._unshared[layer], 0.9 - 0.08 * batch.evaluation.step / self._blended_steps)
        return super()._attend(batch, owner, q, k, v, options)

    def _lent(self, batch: Batch, row: Row, grid: Grid) -> Tensor:
        return torch.as_tensor(batch.labels(row, grid) != BACKGROUND)
