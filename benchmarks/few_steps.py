"""FreqTS under the LCM sampler, beside one step fewer. The miniature is no distilled model."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import torch

from ..dev.presets import Preset
from ..miniature import measures
from ..miniature.pictures import Plane
from ..miniature.reading import read_one
from ..miniature.studio import cast_of, draw, encode, patch, write
from .harness import hardware, in_parallel, table
from .sdxl_cost import story_flops
from .trials import Trial, parse

_STEPS = (4, 6, 8)
_SCHEDULER = "sgm_uniform"


class Row(NamedTuple):
    steps: int
    freqts: bool


class Drawn(NamedTuple):
    latents: Plane
    # How many pages have the pose and outfit that were asked for.
    right: int


def run_trial(job: tuple[Row, Trial]) -> Drawn:
    row, trial = job
    book = write(cast_of(Pip=trial.kinds[0]), [scene.line("Pip") for scene in trial.scenes], trial.clip)
    inputs = {"steps": row.steps, "cfg": 2.0, "sampler_name": "lcm", "scheduler": _SCHEDULER, "seed": trial.seed}
    model = patch({"FreqTS": {}} if row.freqts else {}, trial.model)
    latents = draw(model, *book, negative=encode("", trial.clip), cutoff_percent=1.0, **inputs).latents.cpu()
    seen = zip((read_one(latent, trial.kinds[:1]) for latent in latents), trial.scenes, strict=True)
    right = sum(bool(figure and (figure.pose, figure.outfit) == (scene.pose, scene.outfit)) for figure, scene in seen)
    return Drawn(latents.numpy(), right)


def main() -> None:
    trials, _ = parse("few-steps", __doc__, stories=20)
    lines = []
    for steps in _STEPS:
        rows = {"Plain": Row(steps, False), "FreqTS": Row(steps, True), "One step fewer": Row(steps - 1, False)}
        found = in_parallel(run_trial, list(itertools.product(rows.values(), trials)))
        drawn = {name: list(itertools.islice(found, len(trials))) for name in rows}
        pages = {
            name: torch.from_numpy(np.concatenate([story.latents for story in stories]))
            for name, stories in drawn.items()
        }
        flops = {name: _flops(row) for name, row in rows.items()}
        for name, stories in drawn.items():
            psnrs = list(map(measures.psnr, pages[name].split(1), pages["Plain"].split(1)))
            near = "" if name == "Plain" else f"{np.mean(psnrs):.1f} / {min(psnrs):.1f}"
            right = sum(story.right for story in stories)
            lines.append([steps, name, f"{flops['Plain'] / flops[name]:.2f}x", near, right])
    print(f"The {trials[0].miniature} miniature, {5 * len(trials)} pages a row. {hardware()}.\n")
    print(table(["Steps", "", "Fewer FLOPs", "PSNR against plain, mean / worst", "Pose and outfit right"], lines))


def _flops(row: Row) -> int:
    return story_flops((Preset({"FreqTS": {}} if row.freqts else {}), row.steps, 1, 1024, _SCHEDULER, "lcm"))
