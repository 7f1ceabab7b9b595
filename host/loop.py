"""The sampler's loop over a job's frames: memory, groups, and each frame's start."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import comfy.model_management
import comfy.model_patcher
import comfy.utils
import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ..core.sharing.lineup import Frame, in_groups
from .job import Job
from .sampling.group import Group
from .sampling.noise import Draw, seeded_noise, with_own_noise
from .sampling.progress import Progress
from .steps.batch import Options

KEY = "samecast"
# What a mask is taken to cover, when reserving memory for the bank.
_MASK_SHARE = 0.5


@dataclass
class Loop:
    job: Job
    guider: Any
    size: tuple[int, int]
    seed: int

    @property
    def _row_bytes(self) -> int:
        """The bytes that one number takes across all of a page's branches."""
        patcher = self.guider.model_patcher
        dtype = patcher.get_model_object("manual_cast_dtype") or patcher.model_dtype()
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
            # When memory is short the host reserves one row for each of this batch, and ours does not shrink then.
            page = model.model.memory_required([1, *shape[1:]])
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
            job.plan.notes.append(
                f"FreqTS ran {len(groups)} groups, each with its anchors. More cache_megabytes is quicker."
            )
        samples = torch.empty_like(noise)
        progress = Progress(callback, len(groups), noise)
        for frames in groups:
            group = Group(job, guider, frames, noise)
            group.new_pages = sum(frame.row is not None and frame not in progress.drawn for frame in frames)
            options = comfy.model_patcher.create_model_options_clone(extra_args["model_options"])
            add_wrapper_with_key(WrappersMP.CALC_COND_BATCH, KEY, group.calc_cond_batch, options, True)
            predictors = guider.model_options["transformer_options"]["wrappers"].setdefault(
                WrappersMP.PREDICT_NOISE, {}
            )
            predictors[KEY] = [group.predict_noise]
            if len(groups) > 1 and (cache := options["transformer_options"].get("easycache")):
                # A new one, because after its own reset it skips every step.
                sampling = guider.inner_model.model_sampling
                options["transformer_options"]["easycache"] = cache.clone().prepare_timesteps(sampling)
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
