"""One pass of the model over a group's frames: sources first, then their readers, a few at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.errors import SamecastError
from ...core.sharing.lineup import Frame
from ...core.speed.steps import Step
from ..families.unet import transformer_blocks
from ..features.freqts import Caches, Selector
from ..features.placing import Placer, is_placed
from ..features.pruning import Pruner
from ..features.sharing import Bank
from ..features.watching import Watcher
from ..job import Job
from .batch import Call, Options
from .conds import POSITIVE, Conds, Entry, Lane
from .layers import Layers


@dataclass
class Request:
    """What the host asked `calc_cond_batch` for."""

    run: Callable[..., list[Tensor]]
    model: Any
    conds: list[list[Entry] | None]
    branches: list[str | None]
    sigma: Tensor
    level: float
    options: Options


@dataclass
class Evaluation:
    job: Job
    conds: Conds
    request: Request
    step: Step
    bank: Bank | None = None
    watcher: Watcher | None = None
    caches: Caches | None = None
    prune_ratio: float = 0.0
    hooked: bool = True

    def run(
        self, inputs: Mapping[Frame, Callable[[], Tensor]], guided: Collection[Frame]
    ) -> Iterator[tuple[Frame, list[Tensor]]]:
        """Yields each frame's prediction for each branch. Frames that are not `guided` run the positive alone."""
        blocks = transformer_blocks(self.request.model) if self.caches else {}
        try:
            for frames in self._chunks(list(inputs), guided):
                x = torch.cat([inputs[frame]() for frame in frames])
                outputs = self._call(frames, x, frames[0] in guided, blocks)
                for index, frame in enumerate(frames):
                    yield frame, [output[index] for output in outputs]
        finally:
            if self.bank:
                self.bank.clear()

    def _chunks(self, frames: list[Frame], guided: Collection[Frame]) -> Iterator[list[Frame]]:
        yield from ([frame] for frame in frames if frame.picture is not None)
        live = [frame for frame in frames if frame.picture is None]
        if self.job.all_to_all:
            yield live
            return
        # An anchor may read the one before it, and a hidden one may lack a ControlNet hint, so each runs alone.
        yield from ([frame] for frame in live if frame.lends)
        readers = sorted((frame for frame in live if not frame.lends), key=lambda frame: self._kind(frame, guided))
        for _, alike in itertools.groupby(readers, lambda frame: self._kind(frame, guided)):
            own, size = list(alike), self.job.pages_at_once
            yield from (own[start : start + size] for start in range(0, len(own), size))

    def _kind(self, frame: Frame, guided: Collection[Frame]) -> tuple[bool, list[tuple[str, int]]]:
        """Frames of one kind do the same thing alone as together."""
        cached = self.caches.stacks.get(frame, {}) if self.caches else {}
        lanes = {(lane.branch, lane.index) for lane, _ in cached if frame in guided or lane.branch == POSITIVE}
        return frame in guided, sorted(lanes)

    def _call(self, frames: Sequence[Frame], x: Tensor, guided: bool, blocks: Mapping[Any, Any]) -> list[Tensor]:
        request, size = self.request, (x.shape[2], x.shape[3])
        conds: list[list[Entry] | None] = []
        lanes: dict[Any, Lane] = {}
        for entries, branch in zip(request.conds, request.branches, strict=True):
            if not entries or not branch or not (guided or branch == POSITIVE):
                conds.append(None)
                continue
            cut = self.conds.cut(entries, branch, frames, request.level, size)
            conds.append([entry for entry, _ in cut])
            lanes |= {entry["uuid"]: lane for entry, lane in cut}
            if self.bank and not any(lane.writes for _, lane in cut):
                for frame in frames:
                    self.bank.excuse(frame, branch)

        low_keep = self.step.low_keep
        if not self.caches or not all(self.caches.cover(frame, lanes.values()) for frame in frames):
            low_keep = None
        layers = self._layers(Call(frames, lanes), low_keep)
        with layers.installed(self._options(frames), blocks) as options:
            outputs = request.run(request.model, conds, x, request.sigma[:1].repeat(len(frames)), options)
        self.job.hooks_fired |= layers.fired
        if self.bank:
            self.bank.forget_indices()
        if self.watcher:
            self.watcher.report_to(self.job.regions)

        selection = None if low_keep is None or not self.caches else (self.caches.settings.high_share, low_keep)
        self.job.ledger.rows += len(lanes) * len(frames)
        self.job.ledger.flops += len(lanes) * len(frames) * self.job.layout.flops(size, self.prune_ratio, selection)
        return outputs

    def _layers(self, call: Call, low_keep: float | None) -> Layers:
        if not self.hooked:
            return Layers(call, self.job.layout)
        watched = self.watcher and any(frame in self.watcher.frames for frame in call.frames)
        placed = self.job.settings.active_sharing and any(is_placed(frame, self.job.regions) for frame in call.frames)
        return Layers(
            call,
            self.job.layout,
            self.bank,
            self.watcher if watched else None,
            Placer(self.job.regions) if placed else None,
            Pruner(self.prune_ratio, self.step.index, self.bank) if self.prune_ratio else None,
            Selector(self.caches, call.frames, low_keep) if self.caches else None,
        )

    def _options(self, frames: Sequence[Frame]) -> Options:
        """Says which pages these are, in the form that IPAdapter reads to pick its rows of a batch."""
        total = len(self.job.book.prompts) if self.job.book else len(self.job.lineup.frames)
        pages = [frame.page or 0 for frame in frames]
        if pages == list(range(total)):
            return self.request.options
        window = {"sub_idxs": pages, "full_length": total, "context_length": len(pages)}
        options = self.request.options
        return {**options, "transformer_options": {**options["transformer_options"], "ad_params": window}}


def check_finite(predictions: Mapping[Frame, Tensor]) -> None:
    """One broken anchor would spoil every page that reads it."""
    if predictions:
        finite = torch.stack([prediction.isfinite().all() for prediction in predictions.values()]).tolist()
        for frame, is_finite in zip(predictions, finite, strict=True):
            if not is_finite:
                raise SamecastError(
                    f"Shared Attention Patch: {frame.label}, which other pages read, turned to NaN or infinity, so "
                    "lower cfg or the LoRA strengths, or run the model in bf16 or fp32."
                )
