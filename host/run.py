"""A run: one object that reads all the nodes' settings, owns the hooks, and dies with the sampling."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import comfy.model_management
import comfy.model_patcher
import comfy.utils
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from comfy_api.torch_helpers.torch_compile import COMPILE_KEY
from torch import Tensor

from ..core.errors import SamecastError
from ..core.frames import Frame, in_groups, line_up
from ..core.plan import Circumstances, make_plan
from ..core.report import write_report
from ..core.settings import Settings
from . import checks
from .call import Options
from .group import Group
from .job import Job
from .noise import Draw, is_stochastic, is_stock_noise, seeded_noise, with_own_noise
from .prompts import book_in
from .unet import read_layout

KEY = "samecast"
# Under this key a caller may put a function that is given the finished Job and its report.
LISTENER = "samecast_listener"
# What a mask is taken to cover, when reserving memory for the bank.
_MASK_SHARE = 0.5


def outer_sample(
    executor: Any,
    noise: Tensor,
    latent: Tensor,
    sampler: Any,
    sigmas: Tensor,
    denoise_mask: Tensor | None = None,
    callback: Any = None,
    disable_pbar: bool = False,
    seed: int | None = None,
    **kwargs: Any,
) -> Any:
    guider = executor.class_obj
    # The guider's options are this run's own copy, so nothing here outlives it.
    options = guider.model_options
    job = _make_job(guider, options[KEY], noise, latent, sampler, sigmas, denoise_mask is not None, seed or 0)
    run = Run(job, guider, (latent.shape[2], latent.shape[3]), seed or 0)
    if not job.is_plain:
        splits = len(job.lineup.frames) > min(job.pages_at_once, run.group_size) or job.plan.similarity < 1
        splits = splits or any(frame.lends and not job.all_to_all for frame in job.lineup.frames)
        checks.check_neighbours(guider, sampler, job.lineup, job.book is not None, splits, job.needs_hooks)
    if job.book and is_stock_noise(noise, seed or 0):
        noise = torch.cat([seeded_noise(noise, frame.seed) for frame in job.lineup.shown])
    if job.needs_hooks and options["transformer_options"]["wrappers"].get(WrappersMP.APPLY_MODEL, {}).pop(
        COMPILE_KEY, 0
    ):
        job.plan.notes.append("TorchCompileModel is off, because a compiled model would ignore Samecast's hooks.")
    add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, KEY, run.prepare_sampling, options, is_model_options=True)
    add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, KEY, run.sampler_sample, options, is_model_options=True)

    samples = executor(noise, latent, sampler, sigmas, denoise_mask, callback, disable_pbar, seed, **kwargs)

    if job.settings.active_sharing and len(sigmas) > 1:
        _check_sharing(job)
    report = write_report(job.book, job.lineup, job.regions, job.ledger, job.plan.notes)
    if listener := options.get(LISTENER):
        listener(job, report)
    else:
        logging.info("Samecast:\n%s", report)
    return samples


def _make_job(
    guider: Any,
    settings: Settings,
    noise: Tensor,
    latent: Tensor,
    sampler: Any,
    sigmas: Tensor,
    masked: bool,
    seed: int,
) -> Job:
    layout = read_layout(guider.model_patcher.model, "Samecast")
    book = book_in(guider.conds.get("positive", []))
    checks.check_inputs(guider, book, settings, len(latent))
    sampling = guider.model_patcher.get_model_object("model_sampling")
    adds_noise = bool(noise.any())
    midway = bool(latent.any()) and float(sigmas[0]) < 0.99 * float(sampling.sigma_max)
    lineup = line_up(book, len(latent), seed, settings, retouching=adds_noise and (midway or masked))
    for frame in lineup.frames:
        hidden = frame.row is None and frame.picture is None
        if hidden and midway and not (book and book.latents and frame.page in book.latents):
            raise SamecastError(
                f"Pick Pages: this pass starts from pictures but has none of {frame.label.lower()}, which is an "
                "anchor, so connect the whole book's sampled latent to Pick Pages."
            )
    circumstances = Circumstances(
        sigmas.tolist(),
        sampling.percent_to_sigma,
        adds_noise,
        checks.why_no_speed(sampler),
        checks.why_no_cut(guider, sampler),
        checks.why_no_subsets(guider.model_options),
    )
    plan = make_plan(settings, circumstances)
    if book and not settings.sharing:
        plan.notes.append("The pages share nothing, because the model has no Shared Attention Patch.")
    return Job(settings, layout, book, lineup, plan, is_stochastic(sampler))


def _check_sharing(job: Job) -> None:
    in_range = any(job.plan.shares_at(sigma) for sigma in job.plan.sigmas[:-1])
    if in_range and not job.hooks_fired:
        raise SamecastError(
            "Shared Attention Patch: its hooks never ran, so remove the node that replaces or compiles the model."
        )
    if not job.ledger.shared_layers:
        if not any(frame.sources for frame in job.lineup.frames):
            reason = "no page has an anchor or reference before it"
        else:
            reason = "no mask found anybody" if in_range else "no step lies between start_percent and end_percent"
        job.plan.notes.append(f"Nothing was shared, because {reason}.")


@dataclass
class Run:
    job: Job
    guider: Any
    size: tuple[int, int]
    seed: int

    @property
    def _row_bytes(self) -> int:
        """The bytes that one number takes across all of a page's branches."""
        dtype = self.guider.model_patcher.model.manual_cast_dtype or self.guider.model_patcher.model_dtype()
        return int(comfy.model_management.dtype_size(dtype)) * sum(map(len, self.guider.original_conds.values()))

    @property
    def _cache_bytes(self) -> int:
        return self.job.layout.cache_values(self.size) * self._row_bytes if self.job.plan.selection else 0

    @property
    def group_size(self) -> int:
        """How many frames FreqTS's budget has caches for."""
        selection = self.job.plan.selection
        if not selection or self.job.all_to_all:
            return len(self.job.lineup.frames)
        return max(selection.cache_megabytes * 2**20 // self._cache_bytes, 1)

    def prepare_sampling(self, executor: Any, model: Any, shape: Any, *args: Any, **kwargs: Any) -> Any:
        """Has the host reserve memory for the pages that run at once, the bank and the caches, not for all pages."""
        job, frames = self.job, self.job.lineup.frames
        if not job.is_plain:
            lent = sum(bool(frame.lends) for frame in frames) * (_MASK_SHARE if job.settings.masking else 1)
            extra = lent * job.layout.bank_values(self.size) * self._row_bytes
            extra += max(map(len, in_groups(job.lineup, self.group_size))) * self._cache_bytes
            page = model.model.memory_required([2, *shape[1:]])
            shape = (min(job.pages_at_once, len(frames)) + math.ceil(extra / page), *shape[1:])
        return executor(model, shape, *args, **kwargs)

    def sampler_sample(
        self,
        executor: Any,
        guider: Any,
        sigmas: Tensor,
        extra_args: Options,
        callback: Callable[..., None] | None,
        noise: Tensor,
        latent: Tensor,
        denoise_mask: Tensor | None,
        disable_pbar: bool,
    ) -> Tensor:
        job = self.job
        groups = in_groups(job.lineup, self.group_size)
        if len(groups) > 1:
            job.plan.notes.append(f"FreqTS's cache_megabytes split the pages into {len(groups)} groups.")
        samples = torch.empty_like(noise)
        progress = _Progress(callback, len(groups), noise)
        for frames in groups:
            group = Group(job, guider, frames, noise)
            group.new_pages = sum(frame.row is not None and frame not in progress.drawn for frame in frames)
            options = comfy.model_patcher.create_model_options_clone(extra_args["model_options"])
            add_wrapper_with_key(WrappersMP.CALC_COND_BATCH, KEY, group.calc_cond_batch, options, True)
            predictors = guider.model_options["transformer_options"]["wrappers"].setdefault(
                WrappersMP.PREDICT_NOISE, {}
            )
            predictors[KEY] = [group.predict_noise]
            own = [self._start(frame, noise, latent, denoise_mask) for frame in group.live]
            own_noise, own_latent, own_mask = (torch.cat(parts) for parts in zip(*own, strict=True))
            inner = executor
            if job.book or len(groups) > 1:
                sampler = with_own_noise(executor.class_obj, self._draws(group.live, len(noise)))
                inner = type(executor)(sampler.sample, sampler, executor.wrappers, executor.idx)
            rows = progress.begin(group.live)
            try:
                drawn = inner(
                    guider,
                    sigmas,
                    {**extra_args, "model_options": options},
                    progress.step,
                    own_noise,
                    own_latent,
                    None if denoise_mask is None else own_mask,
                    disable_pbar,
                )
            finally:
                group.close()
                del predictors[KEY]
            if len(groups) == 1:
                samples = drawn[: len(rows)]
            else:
                samples[rows] = drawn[: len(rows)]
        return samples

    def _draws(self, frames: list[Frame], count: int) -> list[Draw]:
        if self.job.book:
            return [(frame.seed, 1, [0]) for frame in frames]
        return [(self.seed, count, [frame.row or 0 for frame in frames])]

    def _start(self, frame: Frame, noise: Tensor, latent: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """A frame's noise, latent and noise mask. A hidden anchor starts as it would in the whole book."""
        if frame.row is not None:
            row = slice(frame.row, frame.row + 1)
            return noise[row], latent[row], latent[:0] if mask is None else mask[row]
        book = self.job.book
        own = book.latents.get(frame.page or 0) if book and book.latents else None
        if own is None:
            own = torch.zeros_like(latent[:1])
        else:
            own = comfy.utils.common_upscale(own.to(latent), self.size[1], self.size[0], "bilinear", "disabled")
            own = self.guider.inner_model.process_latent_in(own)
        own_noise = seeded_noise(noise, frame.seed) if noise.any() else torch.zeros_like(own)
        return own_noise, own, torch.ones_like(own)


class _Progress:
    """Shows the host one run over the user's pages, whatever the groups and hidden anchors."""

    def __init__(self, callback: Callable[..., None] | None, groups: int, like: Tensor) -> None:
        self._callback = callback
        self._groups = groups
        self._group = -1
        self._rows: list[int] = []
        self._whole = [torch.zeros_like(like) for _ in range(2 * (groups > 1))]
        self.drawn: set[Frame] = set()

    def begin(self, frames: list[Frame]) -> list[int]:
        self._group += 1
        self._rows = [frame.row for frame in frames if frame.row is not None]
        self.drawn.update(frames)
        return self._rows

    def step(self, step: int, denoised: Tensor, x: Tensor, steps: int) -> None:
        if self._callback is None:
            return
        shown = [denoised[: len(self._rows)], x[: len(self._rows)]]
        for whole, part in zip(self._whole, shown, strict=False):
            whole[self._rows] = part
        self._callback(self._group * steps + step, *(self._whole or shown), self._groups * steps)
