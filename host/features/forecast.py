"""Step Forecast: the model sits some steps out."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.speed.forecast import FEWEST_REAL_STEPS, Forecast, Forecasting, Hold
from ..compat.samplers import is_stochastic
from ..families.noise import noise_of
from ..steps.evaluation import Evaluation
from ..steps.feature import Evaluate, Feature


class StepForecast(Feature[Forecasting]):
    order = 20
    saves_time = True

    def start(self) -> bool:
        fitted = "Fitted Steps leaves no step to spare" if self.request.fit else None
        if not self.settings.skip or not self.may_save("Step Forecast", fitted):
            return False
        count = self.request.steps.count
        self.skips = self.settings.skipped(self.request.steps.sigmas)
        if len(self.skips) < round(self.settings.skip * count):
            self.notes.append(
                f"Step Forecast skips {len(self.skips)} steps only, to leave {FEWEST_REAL_STEPS} real ones."
            )
        # By pass, then by the branch's place.
        self._forecasts: dict[int, dict[int, Forecast | Hold]] = {}
        return bool(self.skips)

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        known, now = self._forecasts.get(evaluation.nth_pass, {}), (evaluation.step, evaluation.level, evaluation.x)
        slots = [slot for slot, branch in enumerate(evaluation.branches) if branch]
        if evaluation.step in self.skips and all(slot in known for slot in slots):
            return [
                known[slot].predict(*now) if branch else torch.zeros_like(evaluation.x)
                for slot, branch in enumerate(evaluation.branches)
            ]
        # A branch that sits a step out, as under CFGOverride, starts afresh when it comes back.
        known = self._forecasts[evaluation.nth_pass] = {slot: known.get(slot) or self._fresh() for slot in slots}
        return [known[slot].learn(*now, out) if slot in known else out for slot, out in enumerate(inner(evaluation))]

    def _fresh(self) -> Forecast | Hold:
        request = self.request
        return (
            Hold()
            if is_stochastic(request.sampler)
            else Forecast(request.steps.sigmas, noise_of(request.sampling).frame)
        )

    def end_batch(self) -> None:
        self._forecasts.clear()
