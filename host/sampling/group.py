"""Sampling one group of frames from first step to last. Most runs are a single group."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...core.errors import SamecastError
from ...core.guidance import Guidance
from ...core.masks.regions import Regions
from ...core.sharing.lineup import Frame, with_sources
from ...core.speed.forecast import Forecast, Hold
from ...core.speed.steps import FEW_STEPS, Step
from ..features.freqts import Caches
from ..features.sharing import Bank
from ..features.watching import Watcher
from ..job import Job
from ..steps.batch import Options
from ..steps.conds import POSITIVE, Conds, Entry, is_active
from ..steps.feature import Evaluation, Request, check_finite
from ..steps.finished import Held

Inputs = dict[Frame, Callable[[], Tensor]]


class Group:
    def __init__(self, job: Job, guider: Any, frames: list[Frame], like: Tensor) -> None:
        self._job = job
        self._model = guider.inner_model
        self._frames = frames
        # The sampler's rows: shown pages first, so that previews show them.
        live = [frame for frame in frames if frame.picture is None]
        self.live = sorted(live, key=lambda frame: (frame.row is None, frame.row or 0))
        self._conds = Conds(guider, job.book)
        self._held = {frame: Held(frame, self._model, like) for frame in frames if frame.picture is not None}
        for frame, held in self._held.items():
            self._conds.hold(frame, held.picture)
        self.regions = {frame: Regions(frame) for frame in frames} if job.settings.masking else {}
        job.regions |= self.regions
        self._guidance = Guidance(job.plan)
        # By pass within an evaluation, then by branch.
        self._forecasts: dict[int, dict[int, Forecast | Hold]] = {}
        self._caches = Caches(job.plan.selection) if job.plan.selection else None
        self._passes = 0
        self._begun = False
        # Anchors that an earlier group drew are extra work, which plain sampling would not do.
        self.new_pages = sum(frame.row is not None for frame in frames)

    def close(self) -> None:
        if self._caches:
            self._caches.clear()

    def predict_noise(self, executor: Any, *args: Any, **kwargs: Any) -> Any:
        """Marks a new evaluation. PAG and the like make further passes within one, which must not advance our state."""
        self._passes = 0
        return executor(*args, **kwargs)

    def calc_cond_batch(
        self, executor: Any, model: Any, conds: list[list[Entry] | None], x: Tensor, sigma: Tensor, options: Options
    ) -> list[Tensor]:
        job, level, nth = self._job, float(sigma[0]), self._passes
        self._passes += 1
        rows = sum(is_active(entry, level) for entries in conds for entry in entries or ()) * self.new_pages
        job.ledger.plain_rows += rows
        job.ledger.plain_flops += rows * job.layout.flops((x.shape[2], x.shape[3]))
        if job.is_plain:
            job.ledger.rows, job.ledger.flops = job.ledger.plain_rows, job.ledger.plain_flops
            return list(executor(model, conds, x, sigma, options))
        if len(x) != len(self.live):
            raise SamecastError("Samecast: the sampler or another node changed the batch mid-run, so remove it.")

        branches = [self._conds.branch_of(entries) for entries in conds]
        request = Request(executor, model, conds, branches, sigma, level, options)
        step = job.plan.at(level)
        # A pass without the positive prompt has nothing to stand in for a cut branch.
        guided = self._guidance.guided(self.live, level) if POSITIVE in branches else self.live
        forecasts = self._forecasts.setdefault(nth, {})
        slots = [slot for slot, branch in enumerate(branches) if branch]
        if step.forecast and all(slot in forecasts for slot in slots):
            outputs = [
                forecasts[slot].predict(step.index, level, x) if slot in slots else torch.zeros_like(x)
                for slot in range(len(conds))
            ]
            return self._cut(outputs, branches, guided)

        outputs = self._evaluate(request, x, step, guided, first=nth == 0)
        if nth == 0 and POSITIVE in branches and "negative" in branches and guided:
            self._guidance.observe(self.live, outputs[branches.index(POSITIVE)], outputs[branches.index("negative")])
        outputs = self._cut(outputs, branches, guided)
        if job.plan.forecasts:
            # A branch that sits a step out, as under CFGOverride, starts afresh when it comes back.
            own = {
                slot: forecasts.get(slot) or (Hold() if job.stochastic else Forecast(job.plan.sigmas)) for slot in slots
            }
            self._forecasts[nth] = own
            for slot, forecast in own.items():
                outputs[slot] = forecast.learn(step.index, level, x, outputs[slot])
            outputs = self._cut(outputs, branches, guided)
        return outputs

    def _cut(self, outputs: list[Tensor], branches: list[str | None], guided: list[Frame]) -> list[Tensor]:
        """Gives unguided pages their positive prediction in every branch, which any CFG formula leaves as it is."""
        still = set(guided)
        if rows := [row for row, frame in enumerate(self.live) if frame not in still]:
            positive = outputs[branches.index(POSITIVE)][rows]
            for output, branch in zip(outputs, branches, strict=True):
                if branch:
                    output[rows] = positive
        return outputs

    def _evaluate(self, request: Request, x: Tensor, step: Step, guided: list[Frame], first: bool) -> list[Tensor]:
        job = self._job
        shares = job.plan.shares_at(request.level) and request.model is self._model
        rows = {frame: row for row, frame in enumerate(self.live)}
        inputs: Inputs = {
            frame: partial(x.narrow, 0, rows[frame], 1)
            if frame in rows
            else partial(self._held[frame].at, request.level)
            for frame in self._frames
            if frame in rows or shares
        }
        if first and not self._begun:
            self._begun = True
            self._find_first_masks(request, step, inputs if shares else {})

        bank = Bank(job.settings, self.regions, step.index, job.ledger) if shares else None
        # A source keeps its unconditional pass while a reader needs it, though only to fill the bank.
        both = with_sources(guided, self._frames) if bank and bank.strength("negative") else guided
        if job.all_to_all and guided:
            both = self._frames
        watcher = self._watcher(self.live) if first else None
        caches = self._caches if first else None
        own_model = request.model is self._model
        evaluation = Evaluation(job, self._conds, request, step, bank, watcher, caches, job.plan.prune_ratio, own_model)
        outputs = [torch.zeros_like(x) for _ in request.conds]
        lent = {}
        for frame, predictions in evaluation.run(inputs, set(both)):
            if frame in rows:
                for output, prediction in zip(outputs, predictions, strict=True):
                    output[rows[frame]] = prediction
            if frame.lends:
                lent[frame] = torch.stack(predictions)
        if bank:
            job.check_hooks_fired()
        check_finite(lent)
        if caches:
            caches.rank()
        return outputs

    def _find_first_masks(self, request: Request, step: Step, inputs: Inputs) -> None:
        """Extra positive-only passes, for masks that cannot wait for the running average."""
        request = replace(request, conds=[self._conds.positive], branches=[POSITIVE])
        for frame, held in self._held.items() if self.regions else ():
            # A finished picture shows its character best under little noise.
            level = held.clear_level
            clear = replace(request, sigma=torch.full_like(request.sigma, level), level=level)
            self._look(clear, step, {frame: partial(held.at, level)})
            if frame.page is None:
                self.regions[frame].settle_polarity()
        # Those passes, or an earlier group, have been at later steps.
        self._conds.rewind()
        # With few steps, the first is too large to leave unshared.
        if len(self._job.plan.steps) < FEW_STEPS:
            self._look(request, step, {frame: own for frame, own in inputs.items() if frame.picture is None})

    def _look(self, request: Request, step: Step, inputs: Inputs) -> None:
        if watcher := self._watcher(list(inputs)):
            watched = {frame: own for frame, own in inputs.items() if frame in watcher.frames}
            for _ in Evaluation(self._job, self._conds, request, step, watcher=watcher).run(watched, ()):
                pass

    def _watcher(self, frames: list[Frame]) -> Watcher | None:
        watched = {frame for frame in frames if frame in self.regions and self.regions[frame].needs_maps}
        return Watcher(watched, as_published=self._job.all_to_all) if watched else None
