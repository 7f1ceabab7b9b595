"""Drawing the pages that are not remembered, group after group."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import comfy.model_patcher
import comfy.utils
import torch
from torch import Tensor

from ...core.book.pictures import Picture
from ...core.masks.regions import Regions
from ...core.memory.shelf import Drawing
from ...core.output.progress import Progress
from ...core.output.result import Work
from ...core.sharing.batches import in_groups
from ...core.sharing.redraws import Sitting, faded, redraws
from ..compat.refusals import broken_anchor
from ..remembering.recall import Recall, regions_for
from ..steps.batch import Options
from ..steps.feature import Feature, Setup
from ..steps.noise import seeded_noise, with_own_noise, with_room
from .group import Group


@dataclass(frozen=True)
class Sampling:
    """The host's call to its sampler."""

    executor: Any
    guider: Any
    sigmas: Tensor
    extra_args: Options
    callback: Callable[..., None] | None
    noise: Tensor
    latent: Tensor
    mask: Tensor | None
    disable_pbar: bool


@dataclass
class Sittings:
    setup: Setup
    features: Sequence[Feature[Any]]
    recall: Recall
    seed: int
    # Whether pages have masks, and whether one whose character fades out is drawn again.
    masked: bool
    may_redraw: bool
    drawings: dict[Picture, Drawing]
    # Each picture's first drawing, which is the one that lends.
    regions: dict[Picture, Regions] = field(default_factory=dict)
    sampled: set[Picture] = field(default_factory=set)
    work: Work = field(default_factory=Work)
    plain_work: Work = field(default_factory=Work)

    @property
    def group_size(self) -> float:
        return min((own.group_size for own in self.features), default=math.inf)

    @property
    def waiting(self) -> list[Picture]:
        return [page for page in self.setup.lineup.shown if page not in self.drawings]

    def draw(self, call: Sampling, at_once: int) -> Tensor:
        lineup, progress = self.setup.lineup, Progress(call.callback, call.noise)
        progress.show(self.drawings)
        (self._in_turn if lineup.in_turn else self._together)(call, at_once, progress)
        progress.finish(self.drawings)
        return torch.cat([self.drawings[page].latent for page in lineup.shown]).to(call.noise.device)

    def _in_turn(self, call: Sampling, at_once: int, progress: Progress) -> None:
        """One page at a time, each after its sources."""
        lineup = self.setup.lineup
        pages = [own for own in lineup.with_sources(self.waiting, self.drawings) if own.finished is None]
        progress.expect(len(pages))
        for page in pages:
            # FluxKVCache keeps the first references' keys until it is cleaned up. The oldest hosts have neither.
            if call_patches := getattr(call.guider.model_patcher, "model_patches_call_function", None):
                call_patches(function_name="cleanup")
            self.drawings |= (drawn := self._sit(call, Sitting([page]), [page], at_once, progress))
            if page in lineup.lends and not drawn[page].latent.isfinite().all():
                raise broken_anchor(page.label)
            self.recall.keep_drawings(drawn)

    def _references(self, call: Sampling, page: Picture) -> list[Tensor]:
        sources = self.setup.lineup.sources(page)
        as_decoded = call.guider.inner_model.process_latent_out
        return [as_decoded(self.drawings[own].latent) if own.finished is None else own.finished for own in sources]

    def _together(self, call: Sampling, at_once: int, progress: Progress) -> None:
        lineup, book = self.setup.lineup, self.setup.book
        for source, lending in self.recall.lendings().items():
            if regions := regions_for(source, lending.regions):
                self.regions[source] = regions
        while waiting := self.waiting:
            most = min(self.recall.group_size(at_once), self.group_size)
            kept = self.recall.lendings(apart_from=set(waiting))
            pictures = next(in_groups(lineup, waiting, most, kept))
            pages = [picture for picture in pictures if picture.row is not None and picture not in self.drawings]
            progress.expect(math.ceil(len(waiting) / len(pages)))
            drawn = self._sit(call, Sitting(pictures), pages, at_once, progress)
            lost = faded(book.story, lineup, pages, self.regions) if book and self.may_redraw else []
            for sitting in redraws(lineup, lost, most, self.recall.lendings()):
                progress.expect(1 + math.ceil(len(waiting) / len(pages) - 1))
                drawn |= self._sit(call, sitting, [own for own in pages if own in sitting.again], at_once, progress)
            self.drawings |= drawn
            self.recall.keep_drawings(drawn)

    def _sit(
        self, call: Sampling, sitting: Sitting, wanted: Sequence[Picture], at_once: int, progress: Progress
    ) -> dict[Picture, Drawing]:
        setup, pictures = self.setup, sitting.pictures
        regions = {picture: Regions(picture) for picture in pictures} if self.masked else {}
        lenders = self.recall.lenders(pictures, sitting.again)
        references = {page: self._references(call, page) for page in pictures} if setup.lineup.in_turn else {}
        group = Group(setup, self.features, pictures, regions, lenders, at_once, call.noise, references)
        rows, several = progress.begin(group.pages), len(pictures) < len(setup.lineup.pictures) or bool(sitting.again)
        options = comfy.model_patcher.create_model_options_clone(call.extra_args["model_options"])
        if several and (cache := options["transformer_options"].get("easycache")):
            # A new one, because after its own reset it skips every step.
            sampling = call.guider.inner_model.model_sampling
            options["transformer_options"]["easycache"] = cache.clone().prepare_timesteps(sampling)
        inner, extra_args = call.executor, call.extra_args | {"model_options": options}
        if setup.book or several:
            own_seeds = [(sitting.seed(page), 1, [0]) for page in group.pages]
            sampler = with_own_noise(inner.class_obj, own_seeds if setup.book else [(self.seed, len(call.noise), rows)])
            inner = type(inner)(sampler.sample, sampler, inner.wrappers, inner.idx)
            extra_args["seed"] = with_room(self.seed)
        noise, latent, mask = map(
            torch.cat, zip(*(self._start(call, own, sitting) for own in group.pages), strict=True)
        )
        with group.answering(options):
            starts = (noise, latent, None if call.mask is None else mask)
            samples = inner(call.guider, call.sigmas, extra_args, progress.step, *starts, call.disable_pbar)

        self.recall.keep_lendings(lenders, regions)
        self.regions |= {picture: own for picture, own in regions.items() if picture not in sitting.again}
        self.sampled.update(pictures)
        self.work += group.work
        # Anchors and second drawings are extra work, which plain sampling would not do.
        self.plain_work += group.work_of_a_plain_page * (
            0 if sitting.again else sum(own.row is not None for own in wanted)
        )
        return {
            page: Drawing(
                sample.cpu().clone(),
                sample.cpu().clone() if page.row is None else progress.denoised(page),
                regions.get(page),
                page in sitting.again,
            )
            for page, sample in zip(group.pages, samples.split(1), strict=True)
            if page in wanted
        }

    def _start(self, call: Sampling, page: Picture, sitting: Sitting) -> tuple[Tensor, Tensor, Tensor]:
        """A page's noise, latent and noise mask. A hidden anchor starts as it would in the whole book."""
        noise, latent = call.noise, call.latent
        if page.row is not None:
            row = slice(page.row, page.row + 1)
            own_noise = seeded_noise(noise, sitting.seed(page)) if page in sitting.again else noise[row]
            return own_noise, latent[row], latent[:0] if call.mask is None else call.mask[row]
        book, (height, width) = self.setup.book, self.setup.size
        own = book.latents.get(page.page or 0) if book and book.latents else None
        if own is None:
            own = torch.zeros_like(latent[:1])
        else:
            own = comfy.utils.common_upscale(own.to(latent), width, height, "bilinear", "disabled")
            own = call.guider.inner_model.process_latent_in(own)
        return seeded_noise(noise, page.seed) if noise.any() else torch.zeros_like(own), own, torch.ones_like(own)
