"""Does the character stay the same? Five-page stories on the miniature, at the nodes' defaults."""

from __future__ import annotations

import argparse
import itertools
from dataclasses import dataclass
from statistics import fmean

from ..dev.presets import DEFAULTS, PAPER, PAPER_SHARING, PLAIN, Preset
from ..miniature import measures
from ..miniature.studio import SHARING, Drawing, draw, patch
from ..nodes.samplers import AdaptiveCFGSampler
from .harness import FIRST_SEED, STORIES, grounds_of, hardware, in_parallel, solo_story, table

ROWS = {
    "Unshared": Preset(cutoff_percent=DEFAULTS.cutoff_percent),
    "The paper's sharing": Preset(PAPER_SHARING, PLAIN.cutoff_percent),
    "The paper's whole recipe": PAPER,
    "Samecast without Subject Mask": Preset({"SharedAttention": {}}, DEFAULTS.cutoff_percent),
    "Samecast with the paper's dropout": Preset({**SHARING, "SubjectMask": {"dropout": 0.5}}, DEFAULTS.cutoff_percent),
    "Samecast": DEFAULTS,
}


@dataclass(frozen=True)
class Scores:
    identity: float
    sky: float
    layout: float
    present: int
    scenes: int
    iou: float


def score(drawing: Drawing, story: int) -> Scores:
    latents = drawing.latents
    scenes = sum(found == asked for found, asked in zip(measures.grounds(latents), grounds_of(story), strict=True))
    spreads = (measures.identity(latents), measures.sky(latents), measures.layout(latents))
    return Scores(*spreads, int(measures.present(latents).sum()), scenes, measures.iou(latents, drawing.masks))


def _run(job: tuple[Preset, int]) -> Scores:
    preset, story = job
    defaults = {own.id: own.default for own in AdaptiveCFGSampler.define_schema().inputs if own.id in ("steps", "cfg")}
    inputs = {**defaults, "scheduler": "simple", "seed": FIRST_SEED + story, "cutoff_percent": preset.cutoff_percent}
    return score(draw(patch(preset.patches), *solo_story(story), **inputs), story)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py consistency", description=__doc__)
    parser.add_argument("--stories", type=int, default=STORIES)
    stories = parser.parse_args().stories
    results = list(in_parallel(_run, itertools.product(ROWS.values(), range(stories))))
    lines = []
    for index, (name, preset) in enumerate(ROWS.items()):
        own = results[index * stories : (index + 1) * stories]
        ratios = [
            fmean(getattr(one, spread) for one in own) / fmean(getattr(one, spread) for one in results[:stories])
            for spread in ("identity", "sky", "layout")
        ]
        counts = [f"{sum(getattr(one, count) for one in own)}/{5 * stories}" for count in ("present", "scenes")]
        iou = f"{fmean(one.iou for one in own):.2f}" if "SubjectMask" in preset.patches else ""
        lines.append([name, *(f"{ratio:.2f}" for ratio in ratios), *counts, iou])
    print(f"The miniature, {stories} stories of 5 pages. {hardware()}.\n")
    print(table(["", "Identity", "Sky", "Layout", "Present", "Scene", "Mask IoU"], lines))
