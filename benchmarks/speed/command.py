"""Speed against quality: cost on the real SDXL UNet with random weights, and quality on the miniature."""

from __future__ import annotations

import itertools
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import comfy.utils

from ...dev import presets
from ...dev.presets import Preset
from ...miniature.studio import SHARING
from .. import timing
from ..harness import hardware, keep_fits_in, resumably, table
from ..sdxl_cost import story_flops
from ..trials import first_seed, options_for
from .bench import Bench, Score
from .methods import DIFFUSION, Method

SIDE, PAGES = 1024, 5
PLAIN_STEPS = 50
CFGS = DIFFUSION.cfgs
_PSNR = [f"PSNR at cfg {cfg:g}" for cfg in CFGS]
_OURS, _STOCK = "Fitted Steps", "The best stock pair"

# The scores to plot, by cfg and then by the line's name.
Curves = defaultdict[float, defaultdict[str, list[Score]]]


def _shared(cutoff_percent: float = 1.0, **patches: dict[str, object]) -> Method:
    return Method(preset=Preset({**SHARING, **patches}, cutoff_percent))


STORIES = {
    "Euler, 50 steps": replace(_shared(), sampler="euler", scheduler="normal", steps=PLAIN_STEPS),
    "**Fast**": Method(preset=presets.FAST),
    "DPM++ 2M Karras, 25 steps": _shared(),
    "**Balanced**": Method(preset=presets.BALANCED),
    "DPM++ 2M Karras, 16 steps": replace(_shared(), steps=16),
    "25 steps, guidance cut": _shared(0.5),
    "25 steps, Token Pruning": _shared(TokenPruning={}),
    "25 steps, FreqTS": _shared(FreqTS={}),
}


def _skippers(spectrum: Path | None) -> dict[str, list[Method]]:
    """The methods that skip steps, each applied to 25 steps of DPM++ 2M Karras."""
    return {
        "Step Forecast": [Method(preset=Preset({"StepForecast": {"skip": skip}})) for skip in (0.36, 0.52)],
        "EasyCache": [Method(easy_cache=threshold) for threshold in (0.2, 1.5)],
        "Spectrum": [Method(spectrum=(spectrum, window)) for window in (2.0, 4.0)] if spectrum else [],
    }


def solvers(bench: Bench, pages: int, curves: Curves) -> str:
    fitted = [
        (Method.fitted(evaluations), cfg)
        for evaluations, cfg in itertools.product(bench.field.evaluations, bench.field.cfgs)
    ]
    # Each fit is made once, here, so that the pages' evaluations are counted without it.
    fits = bench.drawn(fitted, [range(1)])
    finalists = bench.finalists()
    found = bench.scores(
        [*fitted, *((method, cfg) for (_, cfg), methods in finalists.items() for method in methods)], pages
    )
    lines = []
    for cfg, evaluations in itertools.product(bench.field.cfgs, bench.field.evaluations):
        stock = {method: found[method, cfg] for method in finalists[evaluations, cfg]}
        ours, best = found[Method.fitted(evaluations), cfg], max(stock.items(), key=lambda item: item[1].pooled)
        leads = ours.pooled - best[1].pooled, ours.mean - max(score.mean for score in stock.values())
        pair = f"`{best[0].sampler}`, {best[0].scheduler}"
        lines.append([f"{cfg:g}", evaluations, ours, best[1], pair, "{:.1f} / {:.1f}".format(*leads)])
        curves[cfg][_OURS].append(ours)
        curves[cfg][_STOCK].append(best[1])
    reports = "\n".join(f"- {drawn[0].notes}" for drawn in fits.values())
    return f"{table(['cfg', 'Evaluations', _OURS, _STOCK, 'Which is', 'Lead'], lines)}\n\n{reports}"


def skippers(bench: Bench, pages: int, spectrum: Path | None, curves: Curves) -> str:
    rows = [(name, method) for name, methods in _skippers(spectrum).items() for method in methods]
    found = bench.scores([(method, cfg) for _, method in rows for cfg in CFGS], pages)
    lines = []
    for name, method in rows:
        scores = [found[method, cfg] for cfg in CFGS]
        lines.append([name, *(f"{score} at {score.evaluations:.1f}" for score in scores)])
        for cfg, score in zip(CFGS, scores, strict=True):
            curves[cfg][name].append(score)
    return table(["", *(f"{column}, and evaluations" for column in _PSNR)], lines)


def stories(bench: Bench, count: int, gains: Mapping[str, float]) -> str:
    found = bench.scores(list(itertools.product(STORIES.values(), CFGS)), count)
    lines = [[name, f"{gains[name]:.2f}x", *(found[method, cfg] for cfg in CFGS)] for name, method in STORIES.items()]
    # A page that is drawn again would be compared with another picture, and would show here.
    ran = ", ".join(f"{max(found[method, cfg].evaluations for cfg in CFGS):.1f}" for method in STORIES.values())
    return f"{table(['With sharing', 'Fewer FLOPs', *_PSNR], lines)}\n\nEvaluations a page, row by row: {ran}."


def fewer_flops(rows: Mapping[str, Method], saved: Path) -> dict[str, float]:
    """How many times fewer FLOPs each row takes than the row called plain."""
    jobs = {name: (method.preset, method.steps, PAGES, SIDE, method.scheduler) for name, method in rows.items()}
    flops = resumably(story_flops, jobs.values(), saved, resume=True)
    return {name: flops[jobs["plain"]] / flops[job] for name, job in jobs.items()}


def plot(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, (cfg, lines) in zip(figure.subplots(1, len(curves), sharey=True), curves.items(), strict=True):
        for (name, scores), marker in zip(lines.items(), "osx^v", strict=False):
            points = sorted((score.evaluations, score.pooled) for score in scores)
            axes.plot(*zip(*points, strict=True), marker=marker, label=name, linewidth=2.5 if name == _OURS else 1)
        axes.grid(alpha=0.3)
        axes.set(title=f"cfg {cfg:g}", xlabel="Evaluations a page")
    axes.legend()
    figure.supylabel("The miniature's PSNR against the converged picture, dB", fontsize=10)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = options_for("speed", __doc__, 6)
    parser.add_argument("--pages", type=int, default=32)
    parser.add_argument(
        "--spectrum", type=Path, help="a clone of xmarre/ComfyUI-Spectrum-SDXL-Proper, to run as a rival"
    )
    parser.add_argument("--size", type=int, help="also time whole runs at this size, as `run.py timing` does")
    options = parser.parse_args()
    comfy.utils.set_progress_bar_enabled(False)
    saved = options.output / "saved"
    if not options.resume:
        shutil.rmtree(saved, ignore_errors=True)
    keep_fits_in(saved)
    bench = Bench(options.miniature, first_seed(options), saved / "pages")

    papers = {**presets.ABLATION, "ours: sharing": presets.DEFAULTS, "ours: both papers": presets.BOTH_PAPERS}
    rows = {name: Method("euler", "normal", PLAIN_STEPS, preset) for name, preset in papers.items()}
    gains = fewer_flops(rows | STORIES, saved / "flops")
    curves: Curves = defaultdict(lambda: defaultdict(list))
    parts = [
        f"The {options.miniature} miniature, {options.pages} pages and {options.stories} stories. {hardware()}.",
        "PSNR is pooled / mean / worst, in dB.",
        solvers(bench, options.pages, curves),
        skippers(bench, options.pages, options.spectrum, curves),
        stories(bench, options.stories, gains),
        table(["50 steps", "Fewer FLOPs"], [[name, f"{gains[name]:.2f}x"] for name in papers]),
    ]
    if options.size:
        parts.append(timing.time_runs(timing.ROWS, options.size, PLAIN_STEPS, options.output))
    plot(curves, options.output / "speed.png")
    (options.output / "tables.md").write_text("\n\n".join(parts) + "\n", "utf-8")
    print(*parts, sep="\n\n")
