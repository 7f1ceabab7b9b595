"""A run: it takes the nodes' settings and the sampler's inputs, and returns a result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key
from torch import Tensor

from ...core.book.book import Book
from ...core.output.result import Result, Work
from ...core.sharing.batches import in_groups
from ...core.sharing.lineup import Lineup, line_up
from ...core.sharing.routing import routing_for
from ...core.sharing.settings import Masking
from ..compat import refusals
from ..compat.neighbours import check_neighbours
from ..compat.samplers import guidance_scale, runs_negative
from ..families.family import Family, Route
from ..features.compiling import Compiling
from ..features.sharing import SharedAttention
from ..features.watching import Watching
from ..hooks import limit_cached_weights
from ..key import KEY
from ..remembering.recall import Recall
from ..steps.course import Course
from ..steps.feature import Feature, Setup
from ..steps.noise import is_stock_noise, seeded_noise
from .memory import Memory
from .sittings import Sampling, Sittings

# Each feature's frozen settings.
Features = Mapping[type[Feature[Any]], Any]


def _masking(asked: Features, family: Family) -> Masking | None:
    return asked.get(Watching) if family.route is Route.ATTENTION else None


def checked_lineup(asked: Features, course: Course, book: Book | None) -> Lineup:
    family, count = course.family, len(course.latent)
    masking, cfg = _masking(asked, family), guidance_scale(course.guider, course.sampler)
    routing = routing_for(asked.get(SharedAttention), masking, cfg, family.route is Route.REFERENCES)
    if not (book and book.hidden):
        refusals.check_still(course.latent)
        refusals.check_inputs(course.guider, book, routing, masking, count)
        refusals.check_masks(book, course.latent, course.mask)
    lineup = line_up(book, count, course.seed, routing, masking, course.retouching, course.midway)
    if lineup.in_turn:
        refusals.check_turns(lineup, course.latent, float(course.sigmas[-1]))
    return lineup


class Run:
    """It changes only the guider's options, which are the host's copy for this sampling."""

    def __init__(self, asked: Features, course: Course, book: Book | None, remember: bool) -> None:
        guider, latent = course.guider, course.latent
        sharing = asked.get(SharedAttention)
        # Before steering, which may take minutes.
        lineup, family = checked_lineup(asked, course, book), course.family
        for kind, settings in asked.items():
            course = kind.steer(settings, course)
        self._course, sampler, sigmas = course, course.sampler, course.sigmas
        adds_noise, midway, routing = course.adds_noise, course.midway, lineup.routing
        if book and book.hooks:
            limit_cached_weights(guider.model_patcher, len({own.hooks for own in lineup.pictures}))
        if book and midway:
            refusals.check_anchors(book, lineup, latent, adds_noise)
        masking, size = _masking(asked, family), (latent.shape[-2], latent.shape[-1])
        self._setup = Setup(guider, sampler, course.steps, adds_noise, family, size, book, lineup, bool(course.fit))

        self._asked = [kind(settings, self._setup) for kind, settings in asked.items()] + [Compiling(None, self._setup)]
        self._asked.sort(key=lambda feature: feature.order)
        self._features: list[Feature[Any]] = []
        for feature in self._asked:
            if feature.start(self._features):
                self._features.append(feature)
        # Only a page that is drawn whole, from its own seed, can be judged and given other noise.
        self._seeded = book is not None and is_stock_noise(course.noise, course.seed)
        whole_pages = self._seeded and not (midway or course.masked or sigmas[-1])
        may_redraw = bool(whole_pages and routing and masking and not lineup.mutual)
        recall = self._recall(remember, may_redraw)
        self._sittings = Sittings(
            self._setup, self._features, recall, course.seed, bool(masking), may_redraw, recall.drawings()
        )
        self._remembered = {page for page in self._sittings.drawings if page.row is not None}

        groups = list(in_groups(lineup, self._sittings.waiting or lineup.shown[:1], self._sittings.group_size))
        groups = [lineup.shown[:1]] if lineup.in_turn else groups
        at_once = 1 if self._setup.pages_alone else sharing.pages_at_once if sharing else 0
        # Pages that read one another stay together, and so does an ordinary batch that shares nothing.
        if whole := lineup.mutual or not (book or routing):
            at_once = len(lineup.pictures)
        self._memory = Memory(self._setup, self._features, groups, at_once, latent.shape[1:])
        if book or self._features:
            # What is refused must not hang on how much memory is free.
            together = whole or (not lineup.lends and len(lineup.pictures) <= max(at_once, 1))
            splits = not together or len(groups) > 1 or any(own.parts_pages for own in self._features)
            hooks = any(own.patches_layers for own in self._features)
            check_neighbours(guider, sampler, lineup, book is not None, splits, hooks)

    def _recall(self, remember: bool, may_redraw: bool) -> Recall:
        setup = self._setup
        settings = [may_redraw, *((type(own).__name__, own.settings) for own in self._features)]
        recall = Recall.of(self._course, setup.book if remember else None, setup.lineup, settings, self._seeded)
        # Where guidance stops page by page, what an anchor lends depends on who reads it.
        if not any(own.parts_pages for own in self._features):
            recall.expect_lendings(sum(own.lending_size for own in self._features if isinstance(own, SharedAttention)))
        return recall

    def draw(self, sample: Callable[[Tensor, Any, Tensor], Tensor]) -> Result:
        """`sample` is the host's sampling, from noise, a sampler and sigmas to latents."""
        setup, course, sittings = self._setup, self._course, self._sittings
        noise, options = course.noise, setup.guider.model_options
        if self._seeded:
            noise = torch.cat([seeded_noise(noise, page.seed) for page in setup.lineup.shown])
        if setup.book or self._features:
            add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, KEY, self._memory.reserve, options, True)
        add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, KEY, self._sample, options, True)
        latents = sample(noise, setup.sampler, course.sigmas)

        for feature in self._features:
            feature.finish(sittings.sampled)
        notes = [*course.notes, *(note for own in self._asked for note in own.notes), *sittings.recall.notes]
        if sittings.sampled & self._remembered and sittings.recall.short_of_room:
            notes.append("Anchors were drawn again, because they do not fit in the memory. With fewer steps they may.")
        if setup.book and course.midway and not setup.book.latents and _has_hidden_anchors(setup.book, setup.lineup):
            notes.append(
                "This pass starts from pictures, so it takes each look from the pages as they are now, takes included. "
                "To change only some pages, retouch them from the saved book."
            )
        if any(page.negative is not None for page in setup.lineup.shown) and not runs_negative(
            setup.guider, setup.sampler
        ):
            notes.append("[negative] does nothing here, because the sampler uses no negative prompt. Set cfg above 1.")
        if setup.book and "easycache" in options["transformer_options"]:
            notes.append("EasyCache or LazyCache makes pages depend on one another. Step Forecast does not.")
        if setup.book and not any(isinstance(own, SharedAttention) for own in self._asked):
            notes.append("Characters will differ from page to page, because the model has no Shared Attention Patch.")
        return Result(
            latents,
            setup.book,
            setup.lineup,
            sittings.regions | {page: own.regions for page, own in sittings.drawings.items() if own.regions},
            sittings.work + Work(flops=sum(own.flops for own in self._features)),
            sittings.plain_work * (course.asked_steps or setup.steps.count) // setup.steps.count,
            notes,
            redrawn=[page for page, own in sittings.drawings.items() if own.redrawn],
            remembered=self._remembered,
            fit=course.fit,
            seed=None if course.midway or course.masked or not self._seeded else course.seed,
        )

    def _sample(self, *call: Any) -> Tensor:
        return self._sittings.draw(Sampling(*call), self._memory.pages_at_once())


def _has_hidden_anchors(book: Book, lineup: Lineup) -> bool:
    """Those that lend in the first pass without being any page's picture."""
    taken = any(book.take_of(index) for own in lineup.anchors.values() for index in own)
    return taken or len(book.story.pages) > book.story.count
