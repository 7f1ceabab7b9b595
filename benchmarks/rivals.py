"""Implements two published recipes for the miniature, from their descriptions. Neither is its authors' code."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..core.book.rows import Row
from ..core.masks.regions import BACKGROUND, Grid
from ..core.seeds import generator
from ..host.sampling.patch import patched
from ..host.steps.evaluation import Evaluation, Options
from ..host.steps.feature import Evaluate, Feature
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

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        assert len(evaluation.pictures) == len(self.plan.pictures), "the whole story must fit in one batch"
        if evaluation.step:
            evaluation = hooked(evaluation, "attn1", self.request.layout.shared, partial(self._attend, evaluation))
        return inner(evaluation)

    def _attend(
        self, evaluation: Evaluation, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options
    ) -> Tensor:
        rows, grid = evaluation.rows(options, len(q)), grid_of(options)
        anchors = torch.tensor(
            [[rows.index(Row(picture, row.role)) for picture in evaluation.pictures[:_ANCHORS]] for row in rows]
        )
        kept = torch.rand(_ANCHORS, q.shape[1], generator=self._draws(evaluation, *grid)) >= _DROPOUT
        lent = torch.stack([self._lent(evaluation, row, grid) for row in rows])[anchors] & kept
        lent[anchors == torch.arange(len(rows))[:, None]] = False
        visible = torch.cat([torch.ones(q.shape[:2]), lent.flatten(1)], 1)
        k, v = (torch.cat([tokens, tokens[anchors].flatten(1, 2)], 1) for tokens in (k, v))
        return biased_attention(options, q, k, v, upload(visible.log()[:, None], q))

    def _lent(self, evaluation: Evaluation, row: Row, grid: Grid) -> Tensor:
        return torch.ones(grid[0] * grid[1], dtype=torch.bool)

    def _draws(self, evaluation: Evaluation, *parts: Any) -> torch.Generator:
        return generator(evaluation.pictures[0].seed, evaluation.step, *parts)


class StoryDiffusion(_Appending):
    """Shares without masks. A layer shares on 70% of its calls, and on 90% once 40% of the steps are done."""

    def _attend(
        self, evaluation: Evaluation, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options
    ) -> Tensor:
        chance = 0.7 if evaluation.step < 0.4 * self.request.steps.count else 0.9
        if torch.rand(1, generator=self._draws(evaluation, *options["block"], options["block_index"])) > chance:
            return owner(q, k, v, options)
        return super()._attend(evaluation, owner, q, k, v, options)


class ConsiStory(_Appending):
    """Shares the anchors' masked subjects. For a tenth of the steps, queries are blended with an unshared pass's."""

    def start(self) -> bool:
        self._unshared: dict[Hashable, Tensor] = {}
        return True

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        self._unshared.clear()
        if 0 < evaluation.step <= self._blended_steps:
            inner(replace(evaluation, nth_pass=1))
        return inner(evaluation)

    @property
    def _blended_steps(self) -> int:
        return max(self.request.steps.count // 10, 1)

    def _attend(
        self, evaluation: Evaluation, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options
    ) -> Tensor:
        layer = (options["block"], options["block_index"])
        if evaluation.nth_pass:
            self._unshared[layer] = q
            return owner(q, k, v, options)
        if layer in self._unshared:
            q = torch.lerp(q, self._unshared[layer], 0.9 - 0.08 * evaluation.step / self._blended_steps)
        return super()._attend(evaluation, owner, q, k, v, options)

    def _lent(self, evaluation: Evaluation, row: Row, grid: Grid) -> Tensor:
        return torch.as_tensor(evaluation.labels(row, grid) != BACKGROUND)
