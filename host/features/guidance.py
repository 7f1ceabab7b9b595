"""Adaptive CFG: equation 4 of the consistent-characters paper, decided page by page."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import NEGATIVE, POSITIVE
from ...core.errors import check_range
from ..compat.samplers import is_cfg_pp
from ..steps.evaluation import Evaluation
from ..steps.feature import Evaluate, Feature


@dataclass(frozen=True)
class Guidance:
    cutoff_percent: float = 1.0
    similarity: float = 1.0

    def __post_init__(self) -> None:
        check_range("Adaptive CFG", "cutoff_percent", self.cutoff_percent, 0, 1)
        check_range("Adaptive CFG", "similarity", self.similarity, 0, 1)


class AdaptiveCFG(Feature[Guidance]):
    order = 10
    saves_time = True

    def start(self) -> bool:
        self._cutoff = self.request.sigma_at(self.settings.cutoff_percent)
        self._settled: set[Picture] = set()
        return self.settings != Guidance() and self.may_save("Adaptive CFG", self._why_not())

    def _why_not(self) -> str | None:
        guider = self.request.guider
        if self.request.fit:
            return "Fitted Steps counts on guidance in every step"
        if is_cfg_pp(self.request.sampler) or guider.model_options.get("disable_cfg1_optimization"):
            return "the sampler or another patch needs the unconditional pass"
        if getattr(guider, "uncond_model_patcher", None) is not None:
            return "the negative prompt runs on another model"
        if all(math.isclose(getattr(guider, scale, 1.0), 1.0) for scale in ("cfg", "cfg1", "cfg2")):
            return "at cfg 1 there is no unconditional pass to save"
        if self.request.adds_noise and self.settings.cutoff_percent > 0 and self.request.steps.sigmas[0] < self._cutoff:
            return "this pass starts past the cut"
        return None

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        # A pass without the positive prompt has nothing to stand in for a cut branch.
        if POSITIVE not in evaluation.branches:
            return inner(evaluation)
        pictures, positive = evaluation.pictures, evaluation.branches.index(POSITIVE)
        # Any CFG formula leaves a prediction as it is if every branch has it.
        if evaluation.level < self._cutoff or len(self._settled) == len(pictures):
            conds = [prompts if slot == positive else None for slot, prompts in enumerate(evaluation.conds)]
            outputs = inner(replace(evaluation, conds=conds))
            return [
                outputs[positive].clone() if branch else out
                for out, branch in zip(outputs, evaluation.branches, strict=True)
            ]
        settled = [row for row, picture in enumerate(pictures) if picture in self._settled]
        outputs = inner(evaluation)
        for row, slot in itertools.product(settled, range(len(outputs))):
            if evaluation.branches[slot]:
                outputs[slot][row] = outputs[positive][row]
        return outputs

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        """Ends guidance for each page whose two predictions have come to agree."""
        outputs = inner(evaluation)
        ran = {
            name: out for name, out, conds in zip(evaluation.branches, outputs, evaluation.conds, strict=True) if conds
        }
        if self.settings.similarity < 1 and not evaluation.nth_pass and {POSITIVE, NEGATIVE} <= ran.keys():
            agreed = F.cosine_similarity(ran[POSITIVE].flatten(1), ran[NEGATIVE].flatten(1)) >= self.settings.similarity
            self._settled.update(itertools.compress(evaluation.pictures, agreed.tolist()))
        return outputs

    def end_batch(self) -> None:
        self._settled.clear()
