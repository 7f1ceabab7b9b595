"""What a story costs on the real 2.6B SDXL UNet, from sampled steps.

A run's steps fall into a few kinds: guided or not, whole or partial, forecast, or the first, which has no masks yet.
The real nodes and sampler run the first step of each kind, and each is weighted by how often it comes.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from ..core.masks.regions import Regions
from ..core.speed.steps import Circumstances, make_plan
from ..dev.presets import Preset
from ..dev.random_models import random_model
from ..host.sampling.patch import settings_of
from ..miniature.studio import SAMPLING, cast_of, draw, encode, patch, write
from .harness import PeakMemory

# Random weights attend to nothing in particular, so each mask is cut to this share of its page.
MASK_SHARE = 0.3
_CONTEXT, _POOLED = 2048, 1280


@dataclass(frozen=True)
class Cost:
    """FLOPs or seconds, and peak bytes beside the weights."""

    amount: float
    peak: int = 0


class _MetaCounter(TorchDispatchMode):
    """Counts FLOPs with PyTorch's counter, once for each operation and set of shapes, since the meta device is slow.

    That device holds no values. What is read back from it, maps and scores, reads as ones.
    """

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        self._seen: dict[Hashable, tuple[Tensor, int]] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = tree_leaves((args, kwargs))
        if not any(isinstance(own, Tensor) and own.is_meta for own in inputs):
            return function(*args, **kwargs)
        if kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        if function.is_view:
            return function(*args, **kwargs)
        key = (function, *((own.shape, own.stride(), own.dtype) if isinstance(own, Tensor) else own for own in inputs))
        if key not in self._seen:
            with FlopCounterMode(display=False) as counter:
                self._seen[key] = function(*args, **kwargs), counter.get_total_flops()
        result, flops = self._seen[key]
        self.flops += flops
        return result


@contextlib.contextmanager
def _fixed_masks() -> Iterator[None]:
    """Maps are still computed, and paid for, but a fixed one is what gets thresholded."""
    observe = Regions.observe

    def fixed(self: Regions, maps: Tensor, unsharpened: Tensor) -> None:
        band = torch.arange(maps[0].numel()) < MASK_SHARE * maps[0].numel()
        observe(self, band.view_as(maps[0]).expand_as(maps).float(), unsharpened)

    Regions.observe = fixed  # type: ignore[method-assign]
    try:
        yield
    finally:
        Regions.observe = observe  # type: ignore[method-assign]


def _on_meta(executor: Any, x: Tensor, t: Tensor, context: Tensor, y: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    executor(*(own.to("meta") for own in (x, t, context, y)), *args, **kwargs)
    return torch.zeros_like(x)


def _widened(conditioning: Any) -> Any:
    """The miniature's encoding at SDXL's widths."""
    ((prompts, values),) = conditioning
    pooled = torch.ones(len(prompts), _POOLED)
    return [[prompts.repeat(1, 1, _CONTEXT // prompts.shape[2]), {**values, "pooled_output": pooled}]]


class Meter:
    """Counts FLOPs on the meta device or, if `timed`, times random weights on this machine's device."""

    def __init__(self, timed: bool) -> None:
        self._timed = timed
        on_cpu = comfy.model_management.get_torch_device().type == "cpu"
        self._model = random_model("SDXL", torch.bfloat16 if on_cpu else torch.float16, filled=timed)
        if not timed:
            self._model.add_wrapper("diffusion_model", _on_meta)
        self._counter = _MetaCounter()
        self._costs: dict[Hashable, Cost] = {}

    def story(self, preset: Preset, steps: int, pages: int, side: int) -> Cost:
        model = patch(preset.patches, self._model)
        kinds = [(pages, side, kind) for kind in _kinds(model, preset.cutoff_percent, steps)]
        wanted = {kinds.index(kind) for kind in kinds if kind not in self._costs}
        if wanted:
            # The first step finds masks and fills the caches, which the others need.
            sampled = self._sample(model, preset.cutoff_percent, steps, pages, side, wanted | {0})
            self._costs |= {kinds[step]: sampled[step] for step in wanted}
        costs = [self._costs[kind] for kind in kinds]
        return Cost(sum(cost.amount for cost in costs), max(cost.peak for cost in costs))

    def _sample(
        self, model: Any, cutoff: float, steps: int, pages: int, side: int, chosen: set[int]
    ) -> dict[int, Cost]:
        costs: dict[int, Cost] = {}
        step = -1

        def only_chosen(executor: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            nonlocal step
            # FreqTS may sample the pages in several groups.
            step = (step + 1) % steps
            if step not in chosen:
                return torch.zeros_like(x)
            if self._timed:
                started = time.perf_counter()
                denoised = executor(x, *args, **kwargs)
                # Reading a value waits for the device.
                denoised.sum().item()
                spent = time.perf_counter() - started
            else:
                before = self._counter.flops
                with self._counter:
                    denoised = executor(x, *args, **kwargs)
                spent = self._counter.flops - before
            costs[step] = Cost(spent + (costs[step].amount if step in costs else 0), memory.peak)
            return denoised

        model = model.clone()
        model.add_wrapper("predict_noise", only_chosen)
        positive, latent = write(cast_of(Pip="cat"), [f"Pip {page}" for page in range(pages)], side=side)
        positive = _widened(positive)
        if not settings_of(model).sharing:
            # As the stock sampler runs it: one ordinary batch.
            positive = [[positive[0][0], {"pooled_output": positive[0][1]["pooled_output"]}]]
        memory = PeakMemory()
        with _fixed_masks(), memory if self._timed else contextlib.nullcontext():
            draw(model, positive, latent, negative=_widened(encode("")), steps=steps, cutoff_percent=cutoff)
        return costs


def _kinds(model: Any, cutoff_percent: float, steps: int) -> list[Hashable]:
    settings, sampling = replace(settings_of(model), cutoff_percent=cutoff_percent), model.model.model_sampling
    sigmas = comfy.samplers.calculate_sigmas(sampling, SAMPLING["scheduler"], steps).tolist()
    plan = make_plan(settings, Circumstances(sigmas, sampling.percent_to_sigma))
    layers = (settings.sharing, settings.masking, plan.prune_ratio, plan.selection)
    return [
        "forecast"
        if step.forecast
        else (layers, sigma >= plan.cutoff, step.low_keep, step.index == 0 and bool(settings.masking))
        for step, sigma in zip(plan.steps, sigmas, strict=False)
    ]
