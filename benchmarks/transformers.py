"""Transformer models: speed and likeness on the flow miniature, and FreqTS's FLOPs on the real PixArt."""

from __future__ import annotations

import argparse
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import comfy.utils
import numpy as np
import torch
from torch import Tensor

from ..dev.presets import Preset
from ..dev.random_models import random_model
from ..miniature import measures
from ..miniature.model import FLOW
from ..miniature.pictures import KINDS
from ..miniature.studio import cast_of, draw, miniature, patch, write
from .harness import FIRST_SEED, grounds_of, hardware, in_parallel, keep_fits_in, table
from .sdxl_cost import MetaCounter
from .speed import methods
from .speed.bench import Bench
from .speed.command import solvers
from .speed.methods import Method
from .trials import DISTINCT

_SKIPPING = {
    "Euler, 24 steps": Method("euler", "simple", 24),
    "The same with Step Forecast": Method("euler", "simple", 24, Preset({"StepForecast": {}})),
    "The same with the guidance cut": Method("euler", "simple", 24, Preset({}, 0.5)),
    "Euler, 18 steps": Method("euler", "simple", 18),
    "Euler, 12 steps": Method("euler", "simple", 12),
}
_SHARING: dict[str, dict[str, Any]] = {
    "Unshared": {"strength": 0.0},
    "One portrait": {"anchors": 1},
    "Two portraits": {"anchors": 2},
}
# The shape of PixArt-Alpha's encoded prompts.
_T5_TOKENS, _T5_WIDTH = 120, 4096


def skipping(bench: Bench, pages: int) -> str:
    cfgs = bench.field.cfgs
    found = bench.scores([(method, cfg) for method in _SKIPPING.values() for cfg in cfgs], pages)
    lines = [
        [name, *(f"{found[method, cfg]} at {found[method, cfg].evaluations:.1f}" for cfg in cfgs)]
        for name, method in _SKIPPING.items()
    ]
    return table(["", *(f"PSNR at cfg {cfg:g}, and evaluations" for cfg in cfgs)], lines)


def _story(job: tuple[str, int]) -> Any:
    (model, clip), seed = miniature(FLOW), job[1]
    book = write(cast_of(Pip=KINDS[seed % len(KINDS)]), [f"Pip in the {ground}" for ground in grounds_of(seed)], clip)
    inputs = {"seed": seed, "steps": 12, "cfg": 2.0, "scheduler": "simple", "cutoff_percent": 1.0}
    return draw(patch({"SharedAttention": _SHARING[job[0]]}, model), *book, **inputs).latents.numpy()


def likeness(seeds: range) -> str:
    lines: list[list[Any]] = []
    spreads = {}
    for name in _SHARING:
        stories = [torch.from_numpy(latents) for latents in in_parallel(_story, [(name, seed) for seed in seeds])]
        spreads[name] = np.nanmean(
            [[measures.identity(latents), measures.sky(latents), measures.layout(latents)] for latents in stories], 0
        )
        strays = torch.cat(
            [(colours - colours.nanmedian(0).values).norm(dim=1) for colours in map(measures.colours, stories)]
        )
        counts = int(measures.present(torch.cat(stories)).sum()), int((strays < DISTINCT).sum())
        shares = (f"{share:.2f}" for share in spreads[name] / spreads["Unshared"])
        lines.append([name, *shares, f"{strays.nan_to_num().max():.2f}", *counts])
    return table(
        [f"{5 * len(seeds)} pages", "Colour", "Sky", "Layout", "Worst colour", "Present", "Same colour"], lines
    )


def pixart_flops(steps: int, patches: dict[str, Any]) -> int:
    """Counts the FLOPs of one picture at 1024, on the meta device."""
    counter, model = MetaCounter(), random_model("whole PixArt", torch.bfloat16, filled=False)

    def to_meta(_: Any, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> Any:
        moved = {name: value.to("meta") for name, value in kwargs.items() if isinstance(value, Tensor)}
        return tuple(arg.to("meta") for arg in args), kwargs | moved

    model.model.diffusion_model.register_forward_pre_hook(to_meta, with_kwargs=True)
    model.model.diffusion_model.register_forward_hook(lambda *hook_args: torch.zeros(hook_args[2].shape))
    prompt: Any = [[torch.ones(1, _T5_TOKENS, _T5_WIDTH), {}]]
    latent = {"samples": torch.zeros(1, 4, 128, 128)}
    with counter:
        draw(patch(patches, model), prompt, latent, negative=prompt, steps=steps, cutoff_percent=1.0)
    return counter.flops


def pixart() -> str:
    flops = {steps: (pixart_flops(steps, {}), pixart_flops(steps, {"FreqTS": {}})) for steps in (20, 25, 50)}
    lines = [[steps, f"{plain / 1e12:.0f}", f"{plain / ours:.2f}x"] for steps, (plain, ours) in flops.items()]
    return table(["PixArt's steps", "TFLOP, plain", "Fewer with FreqTS"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py transformers", description=__doc__)
    parser.add_argument("--pages", type=int, default=32)
    parser.add_argument("--stories", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--output", type=Path, default=Path("output", "transformers"))
    options = parser.parse_args()
    comfy.utils.set_progress_bar_enabled(False)
    shutil.rmtree(saved := options.output / "saved", ignore_errors=True)
    keep_fits_in(saved)
    bench = Bench(FLOW.name, options.first_seed, saved / "pages", methods.FLOW)
    print(f"{hardware()}. PSNR is pooled / mean / worst, in dB.", pixart(), sep="\n\n", flush=True)
    print("", solvers(bench, options.pages, defaultdict(lambda: defaultdict(list))), sep="\n", flush=True)
    print("", skipping(bench, options.pages), sep="\n", flush=True)
    print("", likeness(range(options.first_seed, options.first_seed + options.stories)), sep="\n")
