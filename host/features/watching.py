"""Subject Mask: reading off cross-attention where each character is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from ...core.book.rows import POSITIVE
from ...core.masks.maps import Maps
from ...core.sharing.settings import Masking
from ...core.speed.steps import FEW_STEPS
from ..compat.neighbours import coupled
from ..steps.batch import Batch, Evaluation, Options
from ..steps.conds import rewind_hooks
from ..steps.feature import Call, Evaluate, Feature
from ..steps.layers import SELECTED, Attention, grid_of, hooked
from .placing import Placing

# A finished picture shows its character best under little noise.
_CLEAR_PERCENT = 0.6


class Watching(Feature[Masking]):
    order = 70
    patches_layers = True
    _begun = False

    def start(self, earlier: Sequence[Feature[Any]]) -> bool:
        return self.has_attention("Subject Mask") and self.setup.book is not None

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        """Begins with extra positive-only passes, for masks that cannot wait for the running average."""
        if not self._begun and not evaluation.nth_pass:
            self._begun = True
            features = [own for own in evaluation.features if isinstance(own, Placing | Watching)]
            glance = replace(evaluation, conds=[self.setup.guider.conds[POSITIVE]], branches=[POSITIVE])
            glance = replace(glance, features=features, shares=False)
            wanted = [picture for picture, regions in evaluation.regions.items() if regions.needs_maps]
            if finished := [picture for picture in wanted if picture.finished is not None]:
                inner(replace(glance, pictures=finished, level=self.setup.sigma_at(_CLEAR_PERCENT)))
                rewind_hooks(self.setup.guider)
                for reference in (picture for picture in finished if picture.page is None):
                    evaluation.regions[reference].settle_polarity()
            # With few steps, the first is too large to leave unshared.
            if self.setup.steps.count < FEW_STEPS and evaluation.shares:
                inner(replace(glance, pictures=[picture for picture in wanted if picture.finished is None]))
        return inner(evaluation)

    def call(self, batch: Batch, inner: Call) -> list[Tensor]:
        evaluation, routing, layout = batch.evaluation, self.setup.lineup.routing, self.setup.layout
        # On a step that shares, a finished picture is only there to lend.
        pictures = (own for own in batch.pictures if own.finished is None or not evaluation.shares)
        watched = {picture for picture in pictures if evaluation.regions[picture].needs_maps}
        if evaluation.nth_pass or not watched:
            return inner(batch)
        refined = not routing or routing.refined
        maps = Maps(layout, watched, refined)
        outputs = inner(hooked(batch, "attn2", {*layout.watched, layout.shared[-1]}, partial(_watch, batch, maps)))
        # The paper weighs every step alike.
        progress = refined * evaluation.step / self.setup.steps.count
        for picture, seen in maps.read():
            evaluation.regions[picture].observe(seen, progress)
        return outputs

    def forget(self) -> None:
        self._begun = False


def _watch(batch: Batch, maps: Maps, owner: Attention, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    if options.get(SELECTED) is None:
        layer = (*options["block"], options["block_index"])
        maps.add(layer, batch.rows(options, len(q), coupled), q, k, options["n_heads"], grid_of(options))
    return owner(q, k, v, options)
