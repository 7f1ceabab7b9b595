"""A run: one object that reads all the nodes' settings, owns the hooks, and dies with the sampling."""

from __future__ import annotations

import logging
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from comfy_api.torch_helpers.torch_compile import COMPILE_KEY
from torch import Tensor

from ...core.errors import SamecastError
from ...core.output.report import write_report
from ...core.sharing.lineup import line_up
from ...core.sharing.settings import Settings
from ...core.speed.steps import Circumstances, make_plan
from ..compat import refusals as checks
from ..families.unet import read_layout
from ..job import Job
from ..loop import KEY, Loop
from ..prompts import book_in
from .noise import is_stochastic, is_stock_noise, seeded_noise

# Under this key a caller may put a function that is given the finished Job and its report.
LISTENER = "samecast_listener"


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
    loop = Loop(job, guider, (latent.shape[2], latent.shape[3]), seed or 0)
    if not job.is_plain:
        splits = len(job.lineup.frames) > min(job.pages_at_once, loop.group_size) or job.plan.similarity < 1
        splits = splits or any(frame.lends and not job.all_to_all for frame in job.lineup.frames)
        checks.check_neighbours(guider, sampler, job.lineup, job.book is not None, splits, job.needs_hooks)
    if job.book and is_stock_noise(noise, seed or 0):
        noise = torch.cat([seeded_noise(noise, frame.seed) for frame in job.lineup.shown])
    around_model = options["transformer_options"]["wrappers"].get(WrappersMP.APPLY_MODEL, {})
    if job.needs_hooks and around_model.pop(COMPILE_KEY, None):
        job.plan.notes.append("TorchCompileModel is off, because a compiled model would ignore Samecast's hooks.")
    add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, KEY, loop.prepare_sampling, options, is_model_options=True)
    add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, KEY, loop.sampler_sample, options, is_model_options=True)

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
    known = (book.latents if book else None) or {}
    # A second stage can resume hidden anchors only from where the first stage left the shown pages.
    if not adds_noise and not all(
        frame.page in known and torch.equal(known[frame.page or 0], own)
        for frame, own in zip(lineup.shown, latent.split(1), strict=True)
    ):
        known = {}
    for frame in lineup.frames:
        if midway and frame.row is None and frame.picture is None and frame.page not in known:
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
    if book and "easycache" in guider.model_options["transformer_options"]:
        plan.notes.append("EasyCache or LazyCache makes pages depend on one another. Step Forecast does not.")
    if book and not settings.sharing:
        plan.notes.append("The pages share nothing, because the model has no Shared Attention Patch.")
    return Job(settings, layout, book, lineup, plan, is_stochastic(sampler))


def _check_sharing(job: Job) -> None:
    in_range = any(job.plan.shares_at(sigma) for sigma in job.plan.sigmas[:-1])
    if in_range:
        job.check_hooks_fired()
    if not job.ledger.shared_layers:
        if not any(frame.sources for frame in job.lineup.frames):
            reason = "no page has an anchor or reference before it"
        else:
            reason = "no mask found anybody" if in_range else "no step lies between start_percent and end_percent"
        job.plan.notes.append(f"Nothing was shared, because {reason}.")
