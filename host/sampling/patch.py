"""Recording a node's settings on a model. However many nodes patch it, it carries one wrapper."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ...core.book.rows import POSITIVE
from ...core.output.report import write_report
from ...core.output.result import Result
from ..caching.caches import CacheFor, MemoryCache, RunCache
from ..families.known import family_of
from ..prompts import book_in
from ..seams import KEY, check_host
from ..steps.noise import with_room
from ..steps.request import SampleRequest
from .run import Features, perform


def features_of(model: Any) -> Features:
    return dict(model.model_options.get(KEY, {}))


def patched(model: Any, node: str, changes: Features) -> Any:
    """A clone with these features set or, for None, taken off."""
    check_host(node)
    family_of(model.model, node)
    clone = _wrapped(model.clone(), _log, MemoryCache)
    clone.model_options[KEY] = {
        kind: kept for kind, kept in {**features_of(model), **changes}.items() if kept is not None
    }
    return clone


@contextmanager
def collecting(model: Any, cache: CacheFor = RunCache) -> Iterator[tuple[Any, list[Result]]]:
    """A clone of a patched model, and its runs' results. The host's sampler hands back only their latents."""
    results: list[Result] = []
    try:
        yield _wrapped(model.clone(), results.append, cache), results
    finally:
        # The host keeps the last model that it loaded.
        results.clear()


def _wrapped(model: Any, take: Callable[[Result], None], cache: CacheFor) -> Any:
    model.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    model.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, partial(_outer_sample, take, cache))
    return model


def _log(result: Result) -> None:
    logging.info("Samecast:\n%s", write_report(result))


def _outer_sample(
    take: Callable[[Result], None],
    cache: CacheFor,
    executor: Any,
    noise: Tensor,
    latent: Tensor,
    sampler: Any,
    sigmas: Tensor,
    mask: Tensor | None = None,
    callback: Any = None,
    disable_pbar: bool = False,
    seed: int | None = None,
    **kwargs: Any,
) -> Tensor:
    guider = executor.class_obj
    its_seed = with_room(seed) if seed and book_in(guider.conds.get(POSITIVE, [])) else seed

    def run_host(noise: Tensor, latent: Tensor, *inputs: Any) -> Any:
        shapes = {"latent_shapes": [latent.shape]} if "latent_shapes" in kwargs else {}
        # Reading a picture has no callback, and shows no bar.
        quiet = disable_pbar or inputs[-1] is None
        return executor(noise, latent, *inputs, quiet, its_seed, **kwargs | shapes)

    request = SampleRequest(guider, guider.conds, sampler, sigmas, noise, latent, mask, seed or 0, run_host)
    take(result := perform(features_of(guider), request, cache, callback))
    return result.latents
