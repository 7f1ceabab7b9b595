"""Times whole five-page runs on the real 2.6B SDXL UNet with random weights, against the stock KSampler."""

from __future__ import annotations

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import comfy.model_management
import comfy.utils
import nodes
import torch

from ..core.speed.fitted.fit import Case
from ..dev import presets
from ..dev.encoders import SDXL_WIDTHS, clip_of
from ..dev.random_models import random_model
from ..host.fitting.checkpoint import Checkpoint
from ..host.fitting.pilots import make_fit
from ..miniature.studio import SAMPLING, as_ordinary, cast_of, encode, miniature, patch, write
from ..miniature.train import has_bf16
from .harness import PeakMemory, hardware, table
from .sdxl_cost import fixed_masks

PAGES, ROUNDS = 5, 3
ROWS = {"sharing": presets.DEFAULTS, "balanced": presets.BALANCED, "fast": presets.FAST}
COLUMNS = ["", "Seconds", "Speed against plain"]

# Draws the pages in so many steps.
Sampler = Callable[[int], None]


def quickest_dtype() -> torch.dtype:
    if comfy.model_management.get_torch_device().type != "cpu":
        return torch.float16
    return torch.bfloat16 if has_bf16() else torch.float32


def _with_preset(model: Any, clip: Any, preset: presets.Preset, side: int) -> Any:
    """Random weights have nothing to fit, and a fit's numbers change no timing, so the miniature's stands in."""
    if not preset.fitted_steps:
        return patch(preset.patches, model)
    case = Case.nearest(Checkpoint(model, clip).fingerprint(), SAMPLING["cfg"], (side // 8) ** 2, preset.fitted_steps)
    fit = replace(make_fit(Checkpoint(*miniature()), replace(case, side=8)), case=case, lead=0)
    return patch({**preset.patches, "FittedSteps": {"evaluations": case.evaluations, "fit": str(fit)}}, model, clip)


def sampler_of(model: Any, clip: Any, side: int, story: bool) -> Sampler:
    """Without `story` the positive is one ordinary batch, as stock nodes make it."""
    positive, latent = write(cast_of(Pip="cat"), [f"Pip {page}" for page in range(PAGES)], clip, side)
    prompts = {"positive": positive if story else as_ordinary(positive), "negative": encode("", clip)}
    # A new one each time, so that no run finds its pages remembered.
    seeds = itertools.count()

    def sample(steps: int) -> None:
        inputs = {**SAMPLING, **prompts, "seed": next(seeds), "steps": steps, "latent_image": latent}
        with torch.inference_mode(), fixed_masks():
            # The latents come back on the CPU, so this waits for the device.
            nodes.KSampler().sample(model, **inputs)

    return sample


def our_samplers(model: Any, clip: Any, rows: Iterable[str], side: int) -> dict[str, Sampler]:
    return {name: sampler_of(_with_preset(model, clip, ROWS[name], side), clip, side, story=True) for name in rows}


def timed(sample: Sampler, steps: int) -> float:
    started = time.perf_counter()
    sample(steps)
    return time.perf_counter() - started


def speeds(seconds: Mapping[str, Sequence[float]]) -> dict[str, list[str]]:
    """Each row's cells under COLUMNS. A run is compared with the plain run of the same round."""
    lines = {}
    for name, times in seconds.items():
        ratios = sorted(plain / ours for plain, ours in zip(seconds["plain"], times, strict=True))
        speed = f"{median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        lines[name] = [name.capitalize(), f"{median(times):.1f}", speed]
    return lines


def time_runs(rows: Iterable[str], size: int, steps: int, output: Path) -> str:
    output.mkdir(parents=True, exist_ok=True)
    model, clip = random_model("SDXL", quickest_dtype()), clip_of(SDXL_WIDTHS)
    samplers = {"plain": sampler_of(model, clip, size, story=False), **our_samplers(model, clip, rows, size)}

    peaks = {}
    for name, sample in samplers.items():
        # This also warms each shape up. Nothing counts or watches while the clock runs.
        with PeakMemory() as memory:
            sample(1)
        peaks[name] = memory.peak
    seconds: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(ROUNDS):
        for name, sample in samplers.items():
            seconds[name].append(timed(sample, steps))
            print(f"  {name}: {seconds[name][-1]:.1f} s", flush=True)
        (output / f"{size}-{steps}.json").write_text(json.dumps(seconds), "utf-8")

    lines = [[*line, f"{peaks[name] / peaks['plain']:.2f}x"] for name, line in speeds(seconds).items()]
    conditions = f"{size} pixels, {steps} steps, {quickest_dtype()}. {hardware()}."
    return f"{conditions}\n\n{table([*COLUMNS, 'Peak memory'], lines)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py timing", description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=50, help="of plain and sharing")
    parser.add_argument("--output", type=Path, default=Path("output/timing"), help="each round is saved there")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row called {unknown.pop()}")
    comfy.utils.set_progress_bar_enabled(False)
    print(time_runs(options.rows, options.size, options.steps, options.output))
