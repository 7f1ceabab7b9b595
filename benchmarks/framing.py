"""Measures a character whole, close up, far off and cut by the frame, beside rivals, and which pages the report names."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..miniature import measures
from ..miniature.pictures import POSES
from ..miniature.reading import read_one
from ..miniature.scenes import ANY_POSE, FRAMINGS
from ..miniature.studio import cast_of
from .consistency import drawn_by, save_pages
from .harness import resumably, table
from .trials import DISTINCT, Trial, heading, parse

UNSHARED, OURS = "Unshared", "Samecast"
_ROWS = (UNSHARED, OURS, "The paper's sharing", "ConsiStory-style", "StoryDiffusion-style")
_EACH = 3


@dataclass(frozen=True)
class Story:
    """A few pages of each framing. Every measure has a row for each page, and is NaN where nobody was drawn."""

    framings: Sequence[str]
    latents: Tensor
    ious: Tensor
    # Those of the whole figures, whose lines leave them to chance.
    poses: list[str]

    def pages(self, framing: str) -> Tensor:
        return torch.tensor([found == framing for found in self.framings])

    def distances(self) -> Tensor:
        """From each page's colour to those of the story's other whole figures."""
        colours = measures.body_colours(self.latents)
        return torch.cdist(colours, colours).fill_diagonal_(torch.nan)[:, self.pages("whole")].nanmean(1)

    def strays(self) -> Tensor:
        colours = measures.body_colours(self.latents)
        return (colours - colours.nanmedian(0).values).norm(dim=1)


def run_trial(job: tuple[str, Trial], framings: Sequence[str] = tuple(FRAMINGS)) -> Story:
    row, trial = job
    each = [framing for framing in framings for _ in range(_EACH)]
    lines = [
        scene._replace(pose=ANY_POSE if framing == "whole" else f"{FRAMINGS[framing]} {scene.pose}").line("Pip")
        for framing, scene in zip(each, itertools.cycle(trial.scenes))
    ]
    drawn = drawn_by(row, trial, cast_of(Pip=trial.kinds[0]), lines)
    latents = drawn.latents.cpu()
    seen = (read_one(page, trial.kinds[:1]) for page, framing in zip(latents, each, strict=True) if framing == "whole")
    return Story(each, latents, measures.ious(latents, drawn.masks), [figure.pose for figure in seen if figure])


def figures(stories: Sequence[Story], unshared: Sequence[Story], framing: str) -> dict[str, str]:
    def measured(group: Sequence[Story]) -> dict[str, Tensor]:
        latents = [story.latents[story.pages(framing)] for story in group]
        return {
            "Colour": torch.cat([story.distances()[story.pages(framing)] for story in group]),
            "Size": measures.sizes(torch.cat(latents)),
            "Layout": torch.tensor(list(map(measures.layout, latents))),
            "Sky": torch.tensor(list(map(measures.sky, latents))),
            "Grain": measures.grain(torch.cat(latents)),
        }

    ours, plain = measured(stories), measured(unshared)
    strays = torch.cat([story.strays()[story.pages(framing)] for story in stories]).nan_to_num()
    ious = torch.cat([story.ious[story.pages(framing)] for story in stories])[ours["Size"].isfinite()]
    return {
        "Present": str(len(ious)),
        "Strays": str(int((strays >= DISTINCT).sum())),
        "Worst colour": f"{strays.max():.2f}",
        **{name: f"{ours[name].nanmean() / plain[name].nanmean():.2f}" for name in ours},
        "Mask IoU, mean / worst": f"{ious.mean():.2f} / {ious.min():.2f}",
    }


def poses(stories: Sequence[Story]) -> list[str]:
    """How many figures took each pose, and how often two of a story's differ."""
    taken = [pose for story in stories for pose in story.poses]
    differ = [first != second for story in stories for first, second in itertools.combinations(story.poses, 2)]
    return [*(str(taken.count(pose)) for pose in POSES), f"{np.mean(differ):.2f}"]


def main() -> None:
    trials, options = parse("framing", __doc__, stories=24)
    found = resumably(run_trial, itertools.product(_ROWS, trials), options.output / "saved", options.resume)
    results = {row: [found[row, trial] for trial in trials] for row in _ROWS}
    print(heading(trials))
    for framing in FRAMINGS:
        rows = {row: figures(stories, results[UNSHARED], framing) for row, stories in results.items()}
        title = f"{framing.capitalize()}, {_EACH * len(trials)} pages"
        print(table([title, *rows[OURS]], [[name, *row.values()] for name, row in rows.items()]), end="\n\n")
    header = ["Poses", *(pose.capitalize() or "Upright" for pose in POSES), "Pairs that differ"]
    print(table(header, [[row, *poses(stories)] for row, stories in results.items()]))
    for row, stories in results.items():
        save_pages([story.latents for story in stories], options.output / f"{row}.png")
