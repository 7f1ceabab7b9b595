"""A run: it takes the nodes' settings and the sampler's inputs, and returns a result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.book.book import Book
from ...core.book.making import Job
from ...core.book.passes import Pass, pass_that_drew, thumbnails_of
from ...core.book.pictures import Picture
from ...core.cache import Drawing
from ...core.output.progress import Progress
from ...core.output.result import Result, Work
from ...core.sharing.plan import Plan, plan_run
from ...core.sharing.routing import routing_for
from ...core.sharing.settings import Masking
from ..caching.caches import RunCache
from ..compat import refusals
from ..compat.neighbours import check_neighbours
from ..compat.samplers import guidance_scale, runs_negative
from ..families.family import Route
from ..features.compiling import Compiling
from ..features.masks import SubjectMasks
from ..features.sharing import SharedAttention
from ..steps.feature import Feature
from ..steps.request import SampleRequest
from .reading import RunHost
from .scheduler import Scheduler

# Each feature's frozen settings.
Features = Mapping[type[Feature[Any]], Any]


def run(
    asked: Features, request: SampleRequest, remember: bool, run_host: RunHost, callback: Callable[..., None] | None
) -> Result:
    """It changes only the guider's options, which are the host's copy for this sampling."""
    masking = asked.get(SubjectMasks) if request.family.route is Route.ATTENTION else None
    # Before steering, which may take minutes.
    plan, job = _checked_plan(asked, request, masking)
    for kind, settings in asked.items():
        request = kind.steer(settings, request)
    offered = [kind(settings, request, plan) for kind, settings in {**asked, Compiling: None}.items()]
    features: list[Feature[Any]] = []
    for feature in (offered := sorted(offered, key=lambda feature: feature.order)):
        features += [feature] * feature.start(features)
    if request.book or features:
        hooks = any(feature.patches_layers for feature in features)
        check_neighbours(request.guider, request.sampler, bool(request.book) and len(plan.pictures) > 1, hooks)

    cache = RunCache(request, plan, features, remember)
    scheduler = Scheduler(request, plan, features, cache, bool(masking), run_host)
    blank = torch.zeros_like(request.noise, device=request.guider.model_patcher.load_device)
    for _ in scheduler.run(_at_once(asked, request, plan), Progress(callback, blank)):
        pass
    for feature in features:
        feature.finish(scheduler.drawn)

    steps, latents = request.steps.count, torch.cat([scheduler.drawings[page].latent for page in plan.pages])
    if request.book and (not job.from_pictures or (job.earlier and not job.retouching)):
        _record_pass(request.book, plan, job, scheduler.drawings, latents, request.finishes)
    return Result(
        latents,
        request.book,
        plan,
        scheduler.drawings,
        scheduler.work + Work(flops=sum(feature.flops for feature in features)),
        {picture: plain * (request.asked_steps or steps) // steps for picture, plain in scheduler.drawn.items()},
        [*request.notes, *_notes(request, plan, offered), *cache.notes],
        request.fit,
        request.seed if request.seeded and not request.from_pictures else None,
        {portrait: scheduler.finished(portrait) for portrait in plan.portraits},
    )


def _record_pass(
    book: Book, plan: Plan, job: Job, drawings: Mapping[Picture, Drawing], pages: Tensor, finished: bool
) -> None:
    """Keeps all that a later pass may read, which includes anchors that no page read in this one."""
    if plan.routing and not plan.all_to_all:
        tagged = [page for page in plan.pages if book.story.anchor_tags[page.index] and not page.take]
        sources = {(source.index, source.view): drawings[source].latent for source in (*tagged, *plan.all_sources)}
        views = job.earlier.views if job.earlier else plan.routing.sharing.anchors
        book.passes.append(Pass(dict(zip(book.shown, thumbnails_of(pages), strict=True)), sources, views, finished))


def _checked_plan(asked: Features, request: SampleRequest, masking: Masking | None) -> tuple[Plan, Job]:
    book, latent, guider = request.book, request.latent, request.guider
    cfg = guidance_scale(guider, request.sampler)
    routing = routing_for(asked.get(SharedAttention), masking, cfg, request.family.route is Route.REFERENCES)
    refusals.check_still(latent)
    refusals.check_inputs(guider, book, routing, masking, len(latent))
    refusals.check_masks(book, latent, request.mask)
    earlier = None
    if book and request.from_pictures and routing and not routing.all_to_all:
        earlier = pass_that_drew(book.passes, book.shown, latent, finished=request.adds_noise)
    whole = request.finishes and not request.from_pictures
    job = Job(
        count=len(latent),
        size=(latent.shape[-2], latent.shape[-1]),
        seed=request.seed,
        scale=guider.model_patcher.get_model_object("latent_format").spacial_downscale_ratio,
        from_pictures=request.from_pictures,
        retouching=request.from_pictures and request.adds_noise,
        checked=bool(whole and masking and routing and not routing.all_to_all),
        seeded=request.seeded,
        earlier=earlier,
    )
    plan = plan_run(book, job, routing, masking)
    if plan.by_reference:
        refusals.check_references(plan, latent, request.finishes)
    if book and request.from_pictures:
        refusals.check_anchors(book, plan, latent, request.adds_noise or bool(earlier))
    return plan, job


def _at_once(asked: Features, request: SampleRequest, plan: Plan) -> int:
    """The most pictures in a batch, or 0 for as many as fit."""
    if not request.book and not plan.routing:
        return len(plan.pictures)
    # Only a UNet's prompts come without masks and references of their own.
    if request.family.route is not Route.ATTENTION:
        return 1
    return int(asked[SharedAttention].pages_at_once) if SharedAttention in asked else 0


def _notes(request: SampleRequest, plan: Plan, features: Sequence[Feature[Any]]) -> Iterator[str]:
    yield from (note for feature in features for note in feature.notes)
    if any(page.negative is not None for page in plan.pages) and not runs_negative(request.guider, request.sampler):
        yield "[negative] does nothing here, because the sampler uses no negative prompt. Set cfg above 1."
    if request.book and "easycache" in request.guider.model_options["transformer_options"]:
        yield "EasyCache or LazyCache makes pages depend on one another. Step Forecast does not."
    if request.book and not any(isinstance(feature, SharedAttention) for feature in features):
        yield "Characters will differ from page to page, because the model has no Shared Attention Patch."
