"""Running FreqTS Search's trials on the user's model."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cache
from typing import Any

import comfy.samplers
import comfy.utils
from torch import Tensor

from ..core.errors import SamecastError
from ..core.sharing.settings import Selection
from ..core.speed.schedule import BetaSchedule
from ..core.speed.search import Search, Trial
from ..core.speed.steps import Circumstances
from .compat.refusals import why_no_speed, why_no_subsets
from .families.unet import read_layout
from .sampling.ksampler import sample
from .sampling.patch import patched, settings_of

_NODE = "FreqTS Search"


def search_schedule(model: Any, budget: float, trials: int, **inputs: Any) -> list[Trial]:
    """`inputs` are KSampler's. Sharing stays as it is; the other speed nodes are off for the search."""
    selection = settings_of(model).selection or Selection()
    plain = patched(model, _NODE, pruning=None, selection=None, forecasting=None, cutoff_percent=1.0, similarity=1.0)
    sigmas = comfy.samplers.KSampler(
        model, inputs["steps"], "cpu", inputs["sampler_name"], inputs["scheduler"], inputs["denoise"]
    ).sigmas
    circumstances = Circumstances(
        sigmas.tolist(),
        model.get_model_object("model_sampling").percent_to_sigma,
        no_speed=why_no_speed(comfy.samplers.sampler_object(inputs["sampler_name"])),
        no_subsets=why_no_subsets(model.model_options),
    )
    height, width = inputs["latent_image"]["samples"].shape[2:]
    search = Search(selection, read_layout(model.model, _NODE), (height, width), circumstances, budget)
    search.check_budget()

    progress = comfy.utils.ProgressBar(1000 * (trials + 1))
    runs = itertools.count()

    def draw(own: Any) -> Tensor:
        before = 1000 * next(runs)

        def advance(step: int, _: Tensor, __: Tensor, steps: int) -> None:
            progress.update_absolute(before + 1000 * (step + 1) // steps)

        samples: Tensor = sample(own, callback=advance, **inputs).latent["samples"].float()
        if not samples.isfinite().all():
            raise SamecastError(f"{_NODE}: the pictures turned to NaN or infinity, so lower cfg or use bf16 or fp32.")
        return samples

    # Drawn on first use, so that a missing optimiser is reported before any sampling.
    exact = cache(lambda: draw(plain))

    def error_of(schedule: BetaSchedule) -> float:
        error = exact() - draw(patched(plain, _NODE, selection=replace(selection, schedule=schedule)))
        return float(error.square().mean() / exact().square().mean())

    return search.run(error_of, trials, inputs["seed"])
