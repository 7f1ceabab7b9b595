"""Speed against quality, side by side: cost on the real SDXL UNet with random weights, and quality on the miniature."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import comfy.utils
import torch

from ..dev import presets
from ..dev.presets import Preset
from ..miniature import measures
from ..miniature.studio import SHARING, draw, patch
from . import timing
from .harness import FIRST_SEED, STORIES, grounds_of, hardware, in_parallel, solo_story, table
from .sdxl_cost import Meter

SIDE, PAGES, LONG = 1024, 5, 24
SHARED = Preset(SHARING)


@dataclass(frozen=True)
class Row:
    preset: Preset
    # The row that gives the same story with the speed nodes off.
    against: str | None = None
    steps: int = 50
    sampler: str = "euler"
    # A stock node's inputs, after the preset's.
    stock: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Its cost depends on the pictures, so it is its reference's cost times the share of rows that the miniature ran.
    adaptive: bool = False


def _easy_cache(threshold: float) -> Row:
    inputs = {"reuse_threshold": threshold, "start_percent": 0.15, "end_percent": 0.95, "verbose": False}
    return Row(SHARED, "Sharing", stock={"EasyCacheNode": inputs}, adaptive=True)


ROWS = {
    "Plain": Row(presets.PLAIN),
    "Balanced": Row(presets.BALANCED, "Sharing"),
    "Fast": Row(presets.FAST, "Sharing"),
    "Sharing": Row(SHARED),
    "Sharing, Euler 24 steps": Row(SHARED, "Sharing", 24),
    "Sharing, Euler 16 steps": Row(SHARED, "Sharing", 16),
    "Sharing, DPM++ 2M 24 steps": Row(SHARED, "Sharing", 24, "dpmpp_2m"),
    "Sharing, DPM++ 2M 16 steps": Row(SHARED, "Sharing", 16, "dpmpp_2m"),
    "Sharing, EasyCache 0.2": _easy_cache(0.2),
    "Sharing, EasyCache 1.5": _easy_cache(1.5),
    "Sharing, CFGOverride": Row(
        SHARED, "Sharing", stock={"CFGOverride": {"cfg": 1.0, "start_percent": 0.5, "end_percent": 1.0}}, adaptive=True
    ),
    "Defaults: sharing, guidance cut": Row(presets.DEFAULTS, "Sharing"),
    "Both papers": Row(presets.BOTH_PAPERS, "Sharing"),
    "Sharing, 25 steps": Row(SHARED, "Sharing", 25),
    "Balanced, 25 steps": Row(presets.BALANCED, "Sharing, 25 steps", 25),
    "Fast, 25 steps": Row(presets.FAST, "Sharing, 25 steps", 25),
    "Sharing, Euler 12 steps": Row(SHARED, "Sharing, 25 steps", 12),
    "Sharing, Euler 10 steps": Row(SHARED, "Sharing, 25 steps", 10),
    **{
        name.capitalize(): Row(preset, None if name == "paper: sharing" else "Paper: sharing")
        for name, preset in presets.ABLATION.items()
        if name != "plain"
    },
    "Token Pruning alone": Row(Preset({"TokenPruning": {}}), "Plain"),
    "FreqTS alone": Row(Preset({"FreqTS": {}}), "Plain"),
    "FreqTS alone, amplitude": Row(Preset({"FreqTS": {"score": "amplitude"}}), "Plain"),
    "Guidance cut alone": Row(Preset(cutoff_percent=0.5), "Plain"),
    "Similarity 0.999 alone": Row(Preset({"AdaptiveCFG": {"similarity": 0.999}}), "Plain", adaptive=True),
    "Step Forecast alone": Row(Preset({"StepForecast": {}}), "Plain"),
    "Plain, Euler 36 steps": Row(presets.PLAIN, "Plain", 36),
    "Plain, Euler 25 steps": Row(presets.PLAIN, "Plain", 25),
}


def _draw(job: tuple[str, int]) -> tuple[Any, int]:
    """A story's latents, and how many rows the UNet ran for it."""
    from comfy_extras import nodes_custom_sampler, nodes_easycache

    row, story = ROWS[job[0]], job[1]
    model = patch(row.preset.patches)
    for node, inputs in row.stock.items():
        model = {**vars(nodes_custom_sampler), **vars(nodes_easycache)}[node].execute(model, **inputs)[0]
    rows: list[int] = []
    inputs = {"steps": row.steps, "sampler_name": row.sampler, "cutoff_percent": row.preset.cutoff_percent}
    with model.model.diffusion_model.out.register_forward_hook(lambda _, __, out: rows.append(len(out))):
        return draw(model, *solo_story(story), seed=FIRST_SEED + story, **inputs).latents.cpu().numpy(), sum(rows)


def quality(stories: int) -> dict[str, dict[str, Any]]:
    jobs = [(name, story) for name in ROWS for story in range(stories)]
    drawn = dict(zip(jobs, in_parallel(_draw, jobs), strict=True))
    books = {name: [torch.from_numpy(drawn[name, story][0]) for story in range(stories)] for name in ROWS}
    asked = [ground for story in range(stories) for ground in grounds_of(story)]
    results = {}
    for name, row in ROWS.items():
        pages = torch.cat(books[name])
        right = [found == own for found, own in zip(measures.grounds(pages), asked, strict=True)]
        results[name] = {
            "identity": fmean(map(measures.identity, books[name])) / fmean(map(measures.identity, books["Plain"])),
            "scenes": f"{int((torch.tensor(right) & measures.present(pages)).sum())}/{len(pages)}",
            "psnr": measures.psnr(pages, torch.cat(books[row.against])) if row.against else None,
            "rows": sum(drawn[name, story][1] for story in range(stories)),
        }
    return results


def costs(meter: Meter, pages: int) -> dict[str, int]:
    return {name: meter.story(row.preset, row.steps, pages, SIDE) for name, row in ROWS.items() if not row.adaptive}


def gain(results: dict[str, Any], pages: int, name: str) -> float:
    """How many times fewer FLOPs than plain at 50 steps."""
    row, flops, drawn = ROWS[name], results[f"flops-{pages}"], results["quality"]
    own = flops[row.against] * drawn[name]["rows"] / drawn[row.against]["rows"] if row.adaptive else flops[name]
    return float(flops["Plain"] / own)


def figures(results: dict[str, Any]) -> str:
    lines = []
    for name, found in results["quality"].items():
        psnr = "" if found["psnr"] is None else f"{found['psnr']:.1f}"
        flops = [f"{gain(results, pages, name):.2f}x" for pages in (PAGES, LONG)]
        lines.append([name, *flops, psnr, f"{found['identity']:.2f}", found["scenes"]])
    return table(["", f"Fewer FLOPs, {PAGES} pages", f"{LONG} pages", "PSNR, dB", "Identity", "Right"], lines)


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 5), layout="constrained")
    panels = {"Sharing": "With sharing", "Plain": "Without sharing"}
    for axes, (against, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for name in (name for name, row in ROWS.items() if row.against == against and name != "Sharing, 25 steps"):
            point = (gain(results, PAGES, name), results["quality"][name]["psnr"])
            ours = "," not in name or "alone" in name or "Defaults" in name
            axes.scatter(*point, color="#D55E00" if ours else "#555555", marker="o" if ours else "x")
            label = name.partition(":")[0].removeprefix(f"{against}, ").replace(" alone", "")
            below = any(word in name for word in ("CFGOverride", "amplitude", "Similarity"))
            axes.annotate(label, point, xytext=(6, -10 if below else 3), textcoords="offset points", fontsize=9)
        axes.margins(x=0.2)
        axes.grid(alpha=0.3)
        axes.set(title=title, xlabel="Times fewer FLOPs than plain SDXL, 5 pages at 1024")
    figure.supylabel("PSNR on the miniature against 50 Euler steps, dB", fontsize=10)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py speed", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/speed"))
    parser.add_argument("--resume", action="store_true", help="keep the parts that a stopped run finished")
    parser.add_argument("--stories", type=int, default=STORIES)
    parser.add_argument("--size", type=int, help="also time whole runs at this size, as `run.py timing` does")
    options = parser.parse_args()
    comfy.utils.set_progress_bar_enabled(False)
    options.output.mkdir(parents=True, exist_ok=True)
    saved = options.output / "results.json"
    results = json.loads(saved.read_bytes()) if options.resume and saved.exists() else {}

    def measure(part: str, work: Callable[..., Any], *inputs: Any) -> None:
        if part not in results:
            print(part, flush=True)
            results[part] = work(*inputs)
            saved.write_text(json.dumps(results), "utf-8")

    meter = Meter()
    for pages in (PAGES, LONG):
        measure(f"flops-{pages}", costs, meter, pages)
    measure("quality", quality, options.stories)

    text = f"{hardware()}.\n\n{figures(results)}"
    if options.size:
        measure(f"timing-{options.size}", timing.time_runs, timing.ROWS, options.size, Row.steps, options.output)
        text += "\n\n" + results[f"timing-{options.size}"]
    (options.output / "tables.md").write_text(text + "\n", "utf-8")
    plot(results, options.output / "speed.png")
    print(text)
