"""Outfits, places, pages of another size and three on a page, each beside the same story unshared."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.output.sheet import Cell
from ..core.story.cast import Cast
from ..miniature import measures
from ..miniature.latents import SCALE, to_picture
from ..miniature.pictures import OUTFITS, SIZE, Plane
from ..miniature.reading import Seen, read_one
from ..miniature.studio import SHARING, Patches, cast_of, draw_parts, patch, run_node, write
from .harness import resumably, sheet_of, table
from .trials import DISTINCT, Trial, heading, parse

_SIZES = ("320x208", "208x320")
_WIDE = "384x256"
_UNSHARED, _OURS = "Unshared", "Samecast"


class Scores(NamedTuple):
    pages: list[Plane]
    # Means over a story, which are reported as shares of unshared.
    spreads: dict[str, float]
    # Pages or figures.
    counts: dict[str, int]
    # How far each figure's colour is from what it should be.
    strays: list[float]


def _pages(latents: Iterable[Tensor]) -> list[Plane]:
    return [own.numpy() for own in latents]


def _of_one_character(seen: Sequence[Seen]) -> Scores:
    colours, patterns = [own.colour for own in seen], [own.pattern for own in seen]
    strays = np.linalg.norm(colours - np.median(colours, 0), axis=1)
    counts = {"Present": len(seen), "Same colour": int((strays < DISTINCT).sum())}
    spreads = {"Colour": measures.spread(torch.from_numpy(np.stack(colours)))}
    return Scores([], spreads, counts | {"Same pattern": max(Counter(patterns).values())}, [*strays])


def outfits(trial: Trial, patches: Patches, tagged: bool = True) -> Scores:
    """Two pages each in the usual outfit and the two others. Without tags, the clothes are words on the line."""
    worn = np.random.default_rng(trial.seed).permutation(list(OUTFITS)).tolist() * 2
    inputs = {"name": "Pip", "description": f"a {trial.kinds[0]}", "subject": trial.kinds[0]}
    (cast,) = run_node("Character", **inputs, outfit=worn[0] * tagged)
    said = [f"[Pip wears {own or 'nothing'}]" if tagged else own and f"wearing {own}" for own in worn]
    lines = [f"Pip {own} {scene.pose} in the {scene.ground}" for own, scene in zip(said, itertools.cycle(trial.scenes))]
    latents = trial.draw(patch(patches, trial.model), cast, lines).latents.cpu()
    found = [(seen, own) for page, own in zip(latents, worn, strict=True) if (seen := read_one(page, trial.kinds[:1]))]
    scores = _of_one_character([seen for seen, _ in found])
    right = [seen for seen, own in found if seen.outfit == own]
    pairs = list(itertools.combinations((own for own in right if own.outfit), 2))
    apart = torch.tensor([np.linalg.norm(first.outfit_colour - second.outfit_colour) for first, second in pairs])
    same = torch.tensor([first.outfit == second.outfit for first, second in pairs], dtype=torch.bool)
    spreads = scores.spreads | {"One outfit": float(apart[same].mean()), "Two outfits": float(apart[~same].mean())}
    return Scores(_pages(latents), spreads, scores.counts | {"Named outfit": len(right)}, scores.strays)


def places(trial: Trial, patches: Patches, named: bool = True) -> Scores:
    """Five pages on one ground. No prompt says the sky's tint, so that is what makes them one place."""
    where, cast = f"the {trial.scenes[0].ground}", cast_of(Pip=trial.kinds[0])
    (cast,) = run_node("Place", name="Home", description=where, cast=cast)
    lines = [scene.line("Pip").replace(f"the {scene.ground}", "Home" if named else where) for scene in trial.scenes]
    latents = trial.draw(patch(patches, trial.model), cast, lines).latents.cpu()
    scores = _of_one_character([seen for page in latents if (seen := read_one(page, trial.kinds[:1]))])
    spreads = {"Place": measures.sky(latents), "View": measures.view(latents), "Layout": measures.layout(latents)}
    spreads["Grain"] = float(measures.grain(latents).nanmean())
    return scores._replace(pages=_pages(latents), spreads=spreads | scores.spreads)


def _two_sizes(trial: Trial, patches: Patches, cast: Cast, lines: Sequence[str]) -> list[Tensor]:
    parts = draw_parts(patch(patches, trial.model), *write(cast, lines, trial.clip), **trial.inputs())
    return [own.latents.cpu() for own in parts]


def _bodies(latents: Tensor, within: Tensor | None = None) -> Tensor:
    """Each page's median colour where a figure is neither white nor dark. `read_one` takes one size only."""
    colours = to_picture(latents)[:, :3]
    masks = measures.true_masks(latents) & (colours.amax(1) > 0.8) & (colours.amin(1) < 0.4)
    masks = masks if within is None else masks & within
    return measures.colours(latents, masks & (masks.sum((1, 2), keepdim=True) > SIZE // 2))


def _against(distances: Tensor, pages: Iterable[Tensor], **counts: int) -> Scores:
    found = distances[distances.isfinite()]
    counts = {"Present": len(found), "Same colour": int((found < DISTINCT).sum()), **counts}
    return Scores(_pages(pages), {"Colour": float(found.mean())}, counts, found.tolist())


def sizes(trial: Trial, patches: Patches) -> Scores:
    """Three wide or tall pages, against the two anchors of the usual size."""
    tags = ["", "", *[f"[size {_SIZES[trial.seed % 2]}]"] * 3]
    lines = [f"Pip {scene.pose} in the {scene.ground} {tag}" for scene, tag in zip(trial.scenes, tags, strict=True)]
    usual, others = _two_sizes(trial, patches, cast_of(Pip=trial.kinds[0]), lines)
    return _against(torch.cdist(_bodies(others), _bodies(usual)).nanmean(1), [*usual, *others])


def three(trial: Trial, patches: Patches) -> Scores:
    """A page alone for each, then three wide pages with all of them, in another order each time."""
    names, sides = ("Pip", "Bo", "Kit"), ("left", "centre", "right")
    lines = [f"{name} in the {scene.ground}" for name, scene in zip(names, trial.scenes, strict=False)]
    for turn, scene in enumerate(trial.scenes[2:]):
        tags = " ".join(f"[{name} {sides[(at + turn) % 3]}]" for at, name in enumerate(names))
        lines.append(f"Pip and Bo and Kit in the {scene.ground} {tags} [size {_WIDE}]")
    patches = {**patches, "SharedAttention": {**patches["SharedAttention"], "anchors": 1}}
    alone, together = _two_sizes(trial, patches, cast_of(**dict(zip(names, trial.kinds, strict=False))), lines)
    thirds = torch.arange(together.shape[3]) * 3 // together.shape[3]
    found = [_bodies(page[None], thirds == (at + turn) % 3) for turn, page in enumerate(together) for at in range(3)]
    distances = torch.cdist(torch.cat(found), _bodies(alone)).view(3, 3, 3)
    own = distances.diagonal(dim1=1, dim2=2)
    mixed = (own >= DISTINCT) & (distances.nan_to_num(9).amin(2) < own)
    return _against(own.flatten(), [*alone, *together], **{"Nearer another's colour": int(mixed.sum())})


_OFF: Patches = {"SharedAttention": {"strength": 0.0}}
# Each table's title, and its rows. The first is what the others are shares of.
TABLES: dict[str, dict[str, Callable[[Trial], Scores]]] = {
    "Outfits, 6 pages a story": {
        _UNSHARED: lambda trial: outfits(trial, _OFF),
        "Clothes as words on the line": lambda trial: outfits(trial, SHARING, tagged=False),
        _OURS: lambda trial: outfits(trial, SHARING),
    },
    "Places, 5 pages a story": {
        _UNSHARED: lambda trial: places(trial, _OFF),
        "The place as words on the line": lambda trial: places(trial, SHARING, named=False),
        _OURS: lambda trial: places(trial, SHARING),
    },
    "Another size, 3 pages a story": {
        _UNSHARED: lambda trial: sizes(trial, _OFF),
        _OURS: lambda trial: sizes(trial, SHARING),
    },
    "Three on a page, 3 pages and 9 figures a story": {
        _UNSHARED: lambda trial: three(trial, _OFF),
        _OURS: lambda trial: three(trial, SHARING),
    },
}


def run_trial(job: tuple[str, str, Trial]) -> Scores:
    return TABLES[job[0]][job[1]](job[2])


def figures(stories: Sequence[Scores], unshared: Sequence[Scores]) -> dict[str, str]:
    def mean(scores: Sequence[Scores], name: str) -> float:
        return float(np.nanmean([own.spreads[name] for own in scores]))

    return {
        **{name: f"{mean(stories, name) / mean(unshared, name):.2f}" for name in stories[0].spreads},
        "Worst colour": f"{max(stray for own in stories for stray in own.strays):.2f}",
        **{name: str(sum(own.counts[name] for own in stories)) for name in stories[0].counts},
    }


def pictures_of(stories: Sequence[Scores]) -> list[Tensor]:
    pages = (to_picture(torch.from_numpy(page))[:3] for own in stories for page in own.pages)
    return [own.repeat_interleave(SCALE // 2, 1).repeat_interleave(SCALE // 2, 2).movedim(0, -1) for own in pages]


def main() -> None:
    trials, options = parse("staging", __doc__, stories=36)
    jobs = [(title, row, trial) for title, rows in TABLES.items() for row in rows for trial in trials]
    found = resumably(run_trial, jobs, options.output / "saved", options.resume)
    print(heading(trials))
    for title, names in TABLES.items():
        results = {name: [found[title, name, trial] for trial in trials] for name in names}
        rows = {name: figures(own, results[_UNSHARED]) for name, own in results.items()}
        print(table([title, *rows[_UNSHARED]], [[name, *own.values()] for name, own in rows.items()]), end="\n\n")
        pictures, count = pictures_of(results[_OURS]), len(results[_OURS][0].pages)
        panels = [Cell(str(page % count + 1)) for page in range(len(pictures))]
        sheet_of(pictures, panels, 3 * count).save(options.output / f"{title.partition(',')[0]}.png")
