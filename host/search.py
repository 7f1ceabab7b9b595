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
from ..core.speed.freqts.schedule import BetaSchedule
from ..core.speed.freqts.search import Search, Trial
from ..core.speed.freqts.selection import FEWEST_STEPS, Selection
from ..core.speed.steps import Steps
from .compat.neighbours import why_no_freqts
from .compat.samplers import why_no_speed
from .families.known import family_of
from .features.freqts import FreqTS
from .sampling.ksampler import sample
from .sampling.patch import features_of, patched

_NODE = "FreqTS Search"


def search_schedule(model: Any, budget: float, trials: int, **inputs: Any) -> list[Trial]:
    """`inputs` are KSampler's. Sharing stays as it is; the other speed nodes are off for the search."""
    selection = features_of(model).get(FreqTS) or Selection()
    plain = patched(model, _NODE, {feature: None for feature in features_of(model) if feature.saves_time})
    sigmas = comfy.samplers.KSampler(
        model, inputs["steps"], "cpu", inputs["sampler_name"], inputs["scheduler"], inputs["denoise"]
    ).sigmas
    steps, sampler = Steps(sigmas.tolist()), comfy.samplers.sampler_object(inputs["sampler_name"])
    layout = family_of(model.model, _NODE).layout
    if reason := why_no_speed(sampler, steps, FEWEST_STEPS) or why_no_freqts(layout, model.model_options):
        raise SamecastError(f"{_NODE}: FreqTS is off, because {reason}, so change that, or do without FreqTS.")
    height, width = inputs["latent_image"]["samples"].shape[2:]
    search = Search(selection, layout, (height, width), steps.count, budget)
    search = search if budget else replace(search, budget=search.cost(None))
    search.check_budget()

    progress = comfy.utils.ProgressBar(1000 * (trials + 1))
    runs = itertools.count()

    def draw(patched_model: Any) -> Tensor:
        before = 1000 * next(runs)

        def advance(step: int, _: Tensor, __: Tensor, steps: int) -> None:
            progress.update_absolute(before + 1000 * (step + 1) // steps)

        samples = sample(patched_model, callback=advance, **inputs).latents.float()
        if not samples.isfinite().all():
            raise SamecastError(f"{_NODE}: the pictures turned to NaN or infinity, so lower cfg or use bf16 or fp32.")
        return samples

    # Drawn on first use, so that a missing optimiser is reported before any sampling.
    exact = cache(lambda: draw(plain))

    def error_of(schedule: BetaSchedule) -> float:
        error = exact() - draw(patched(plain, _NODE, {FreqTS: replace(selection, schedule=schedule)}))
        return float(error.square().mean() / exact().square().mean())

    return search.run(error_of, trials, inputs["seed"])
