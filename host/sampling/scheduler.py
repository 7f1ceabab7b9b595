"""Working through a plan: drawing, batch by batch, each picture that the cache lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...core.book.pictures import Finished, Page, Picture, size_near
from ...core.cache import Drawing, Flaw
from ...core.masks.regions import Regions
from ...core.output.progress import Progress
from ...core.output.result import Work
from ...core.sharing.batches import in_batches
from ...core.sharing.keys import KeyValues, Subject
from ...core.sharing.plan import Plan
from ...core.sharing.retries import flaw_of, seed_of
from ..caching.caches import RunCache
from ..compat.refusals import broken_source
from ..features.sharing import SharedAttention
from ..steps.conditioning import conditioning_for
from ..steps.feature import Feature
from ..steps.noise import with_own_noise
from ..steps.request import SampleRequest
from ..steps.start import start_of
from .batch import Batch
from .reading import Reader, RunHost
from .sizing import BatchSizing


class Scheduler:
    def __init__(
        self,
        request: SampleRequest,
        plan: Plan,
        features: Sequence[Feature[Any]],
        cache: RunCache,
        masked: bool,
        run_host: RunHost,
    ) -> None:
        self._request, self._plan, self._features, self._cache = request, plan, features, cache
        self._masked, self._run_host = masked, run_host
        self._reader = Reader(request, plan, features, run_host)
        self._sharing = next((feature for feature in features if isinstance(feature, SharedAttention)), None)
        self._work = Work()
        self.drawings = {picture: found for picture in plan.pictures if (found := cache.drawing(picture))}
        # What plain sampling would do for each picture that this run drew.
        self.drawn: dict[Picture, Work] = {}

    @property
    def work(self) -> Work:
        return self._work + self._reader.work

    def run(self, at_once: int, progress: Progress) -> Iterator[list[Picture]]:
        """Gives each batch once it is finished and in `drawings`. `at_once` is 0 to go by the memory that is free."""
        plan, waiting = self._plan, [picture for picture in self._plan.pictures if picture not in self.drawings]
        for picture in (picture for picture in waiting if isinstance(picture, Finished)):
            regions = self._reader.masks_of(picture) if self._masked else None
            self._keep({picture: Drawing(picture.latent.cpu().clone(), torch.empty(0), regions)})
        waiting = [picture for picture in waiting if picture not in self.drawings]
        if plan.all_to_all:
            batches = [sorted(waiting, key=lambda picture: not isinstance(picture, Page))]
        else:
            batches = in_batches(
                plan, waiting, self._kind, BatchSizing(self._request, self._features, waiting, at_once).fits
            )
        progress.batches = len(batches)
        progress.show(self.drawings)
        for batch in batches:
            self._keep(drawings := self._best_of_their_attempts(batch, progress))
            progress.show(drawings)
            yield batch
        progress.finish()

    def finished(self, picture: Picture) -> Tensor:
        """The picture as others read it. Where sampling stops part of the way, that is its last prediction."""
        drawing = self.drawings[picture]
        if self._request.finishes or isinstance(picture, Finished):
            return drawing.latent
        latent: Tensor = self._request.guider.model_patcher.model.process_latent_out(drawing.denoised)
        return latent

    def _kind(self, picture: Picture) -> tuple[Any, ...]:
        """Only pictures that are alike in all this can share a batch, and still each be what it is alone."""
        request = self._request
        if not request.book:
            return ()
        conds = [cond for prompts in request.conds.values() for cond in prompts]
        # The host would crop them all to the bounds of their masks together.
        alone = any(cond.get("set_area_to_bounds") and len(cond["mask"]) > 1 for cond in conds)
        # The host shifts an empty latent too, if another in the batch is not empty.
        empty = not isinstance(picture, Page) or not request.latent[picture.row].any()
        lengths = picture.prompt and picture.prompt.length, None if picture.negative is None else picture.negative.shape
        return type(picture), picture.slot is None, picture.size, picture.hooks, lengths, empty, alone and picture

    def _best_of_their_attempts(self, pictures: Sequence[Picture], progress: Progress) -> dict[Picture, Drawing]:
        best: dict[Picture, Drawing] = {}
        cached, attempt = self._keys_for(pictures), 0
        while pictures:
            for picture, drawing in self._sample(pictures, attempt, cached, progress).items():
                flaw = flaw_of(self._plan, picture, drawing.regions, self.drawings)
                if flaw is Flaw.SEVERAL and drawing.regions:
                    drawing.regions.keep_one_figure()
                if picture not in best or flaw < best[picture].flaw:
                    best[picture] = replace(drawing, flaw=flaw)
            attempt += 1
            pictures = [picture for picture in pictures if best[picture].flaw and attempt < picture.attempts]
            progress.batches += bool(pictures)
        return best

    def _sample(
        self, pictures: Sequence[Picture], attempt: int, cached: dict[Subject, KeyValues], progress: Progress
    ) -> dict[Picture, Drawing]:
        request, plan = self._request, self._plan
        regions = {picture: Regions(picture) for picture in pictures} if self._masked else {}
        batch, seeds = (
            Batch(request, pictures, self._features, regions, cached),
            [seed_of(picture, attempt) for picture in pictures],
        )
        starts = [start_of(request, picture, seed) for picture, seed in zip(pictures, seeds, strict=True)]
        noise, latent, mask = (torch.cat(parts) for parts in zip(*starts, strict=True))
        if request.book or plan.routing or len(pictures) < len(plan.pictures):
            references = [self.finished(source) for source in plan.sources(pictures[0])] if plan.by_reference else []
            conds = conditioning_for(request, pictures, references)
            ordinary = [(request.seed, len(request.latent), [picture.index for picture in pictures])]
            sampler = with_own_noise(request.sampler, [(seed, 1, [0]) for seed in seeds] if request.book else ordinary)
        else:
            conds, sampler = {branch: list(prompts) for branch, prompts in request.conds.items()}, request.sampler
        progress.begin(pictures)
        start = (noise, latent, sampler, request.sigmas, None if request.mask is None else mask, progress.step)
        samples = batch.sample(conds, partial(self._run_host, *start)).cpu()
        denoised = samples if progress.prediction is None else progress.prediction.cpu()
        self._work += batch.work
        self.drawn |= dict.fromkeys(pictures, batch.asked)
        return {
            picture: Drawing(samples[row, None].clone(), denoised[row, None].clone(), regions.get(picture), attempt)
            for row, picture in enumerate(pictures)
        }

    def _keys_for(self, pictures: Sequence[Picture]) -> dict[Subject, KeyValues]:
        """The keys and values of each finished source that these pictures read."""
        sharing, found = self._sharing, dict[Subject, KeyValues]()
        if not sharing or not sharing.levels:
            return found
        for subject in (subject for subject in sharing.subjects(pictures) if subject.source in self.drawings):
            latent, regions = self.finished(subject.source), self.drawings[subject.source].regions
            size = size_near((latent.shape[-2], latent.shape[-1]), pictures[0].size)
            read = partial(self._reader.keys_of, subject, latent, regions, size, sharing)
            found[subject] = self._cache.keys(subject, size, read)
        return found

    def _keep(self, drawings: dict[Picture, Drawing]) -> None:
        self.drawings |= drawings
        for picture, drawing in drawings.items():
            # A broken page may be the device's fault, and must get another chance.
            if drawing.latent.isfinite().all():
                self._cache.keep(picture, drawing)
            elif picture in self._plan.all_sources:
                raise broken_source(picture.label)
