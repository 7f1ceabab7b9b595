"""Subject Mask: reading off cross-attention where each character is."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import POSITIVE
from ...core.masks.maps import MapCollector
from ...core.sharing.settings import Masking
from ...core.speed.steps import FEW_STEPS
from ..compat.neighbours import coupled
from ..steps.evaluation import Evaluation, Options
from ..steps.feature import Evaluate, Feature
from ..steps.layers import SELECTED, Attention, grid_of, hooked
from .placing import Placing


class SubjectMasks(Feature[Masking]):
    order = 70
    patches_layers = True
    _begun = False

    def start(self) -> bool:
        return self.has_attention("Subject Mask") and self.request.book is not None

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        """With few steps the first is too large to leave unshared, so an extra pass finds its masks."""
        first, self._begun = not self._begun, True
        if first and evaluation.shares and self.request.steps.count < FEW_STEPS and self._watched(evaluation):
            features = [feature for feature in evaluation.features if isinstance(feature, Placing | SubjectMasks)]
            positive = evaluation.conds[evaluation.branches.index(POSITIVE)]
            inner(replace(evaluation, conds=[positive], branches=[POSITIVE], features=features, shares=False))
        return inner(evaluation)

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        if evaluation.nth_pass or not (watched := self._watched(evaluation)):
            return inner(evaluation)
        # The paper's maps count the subject's words alone, are not sharpened, and weigh every step alike.
        layout, refined = self.request.layout, not self.plan.all_to_all
        maps, stacks = MapCollector(layout, watched, refined), {*layout.watched, layout.shared[-1]}
        outputs = inner(hooked(evaluation, "attn2", stacks, partial(_watch, evaluation, maps)))
        for picture, seen in maps.read():
            evaluation.regions[picture].observe(seen, refined * evaluation.step / self.request.steps.count)
        return outputs

    def end_batch(self) -> None:
        self._begun = False

    def _watched(self, evaluation: Evaluation) -> list[Picture]:
        return [picture for picture in evaluation.pictures if evaluation.regions[picture].needs_maps]


def _watch(
    evaluation: Evaluation, maps: MapCollector, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options
) -> Tensor:
    if options.get(SELECTED) is None:
        layer = (*options["block"], options["block_index"])
        maps.add(layer, evaluation.rows(options, len(q), coupled), q, k, options["n_heads"], grid_of(options))
    return owner(q, k, v, options)
