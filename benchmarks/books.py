"""Whole books on the miniature: several characters, references, bystanders, picked pages and long stories."""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import comfy.utils
import numpy as np
import torch
from torch import Tensor

from ..dev.presets import BOTH_PAPERS, DEFAULTS
from ..miniature import measures, pictures
from ..miniature.latents import to_latent
from ..miniature.pictures import KINDS
from ..miniature.studio import SHARING, Drawing, cast_of, draw, patch, run_node, write
from .harness import FIRST_SEED, STORIES, PeakMemory, grounds_of, hardware, in_parallel, solo_story, table

UNSHARED = {**SHARING, "SharedAttention": {"strength": 0.0}}
# Looks are drawn at random, and two that fall closer than this are one colour to the eye.
DISTINCT = 0.3
# Distances; and for each shared page, whether both were nearer their own look, and whether their looks are distinct.
Found = tuple[list[float], list[tuple[bool, bool]]]


def _draw(shared: bool, book: tuple[Any, ...], story: int) -> Drawing:
    return draw(patch(SHARING if shared else UNSHARED), *book, seed=FIRST_SEED + story)


def _colour(drawing: Drawing, page: int, where: Tensor) -> Tensor:
    latents = drawing.latents[page : page + 1]
    return measures.colours(latents, measures.true_masks(latents) & where)[0]


def _figures(drawing: Drawing, page: int) -> list[Tensor]:
    """The colours of the left and right figures. The miniature learnt to draw a pair one to each half."""
    left = torch.arange(pictures.SIZE) < pictures.SIZE // 2
    return [_colour(drawing, page, side) for side in (left, ~left)]


def _kinds(drawing: Drawing, page: int, kinds: list[str]) -> list[Tensor]:
    """The two figures' colours, in the order of `kinds`, told apart by silhouette and not by our masks."""
    mask = measures.true_masks(drawing.latents)[page]
    half = pictures.SIZE // 2
    left, right = (measures.silhouette_fits(part) for part in (mask[:, :half], mask[:, half:]))
    swapped = left[kinds[1]] + right[kinds[0]] > left[kinds[0]] + right[kinds[1]]
    return _figures(drawing, page)[:: -1 if swapped else 1]


def _compare(drawn: list[Tensor], own: list[Tensor]) -> Found:
    # A missing figure counts as far off as the colours allow.
    distances = torch.cdist(torch.stack(drawn), torch.stack(own)).nan_to_num(3**0.5)
    nearer = bool((distances.diagonal() < distances.fliplr().diagonal()).all())
    return distances.diagonal().tolist(), [(nearer, bool(torch.dist(own[0], own[1]) > DISTINCT))]


def _joined(found: list[Found]) -> Found:
    return [one for own, _ in found for one in own], [one for _, own in found for one in own]


def _pair(story: int, shared: bool, tags: str) -> Found:
    kinds = list(list(itertools.permutations(KINDS, 2))[5 * story % 12])
    first, second, *others = grounds_of(story)
    lines = [f"Al in the {first}", f"Bo in the {second}", *(f"Al and Bo in the {own} {tags}" for own in others)]
    drawing = _draw(shared, write(cast_of(Al=kinds[0], Bo=kinds[1]), lines), story)
    solo = list(measures.colours(drawing.latents[:2]))
    return _joined([_compare(_kinds(drawing, page, kinds), solo) for page in range(2, 5)])


def two_characters(story: int, shared: bool) -> Found:
    return _pair(story, shared, "")


def two_placed(story: int, shared: bool) -> Found:
    return _pair(story, shared, "[Al left] [Bo right]")


def four_characters(story: int, shared: bool) -> Found:
    kinds = {name: KINDS[(story + turn) % 4] for name, turn in {"Al": 0, "Ed": 0, "Bo": 1, "Cy": 2}.items()}
    pairs = [("Al", "Ed"), ("Bo", "Al"), ("Ed", "Cy")]
    grounds = itertools.cycle(grounds_of(story))
    lines = [f"{name} in the {next(grounds)}" for name in kinds]
    lines += [f"{left} and {right} in the {next(grounds)} [{left} left] [{right} right]" for left, right in pairs]
    drawing = _draw(shared, write(cast_of(**kinds), lines), story)
    solo = dict(zip(kinds, measures.colours(drawing.latents), strict=False))
    return _joined(
        [_compare(_figures(drawing, page), [solo[name] for name in own]) for page, own in enumerate(pairs, 4)]
    )


def reference(story: int, shared: bool) -> Found:
    rng, kind = np.random.default_rng(FIRST_SEED + story), KINDS[story % 4]
    figure = pictures.Figure(kind, rng.random(), rng.random(), rng.uniform(10, 22), rng.uniform(10, 20), 9)
    picture = to_latent(torch.from_numpy(pictures.draw([figure], grounds_of(story)[0], (0.7, 0.8, 0.9))).float())[None]
    (cast,) = run_node("Character", name="Pip", description=f"a {kind}", subject=kind, reference={"samples": picture})
    drawing = _draw(shared, write(cast, [f"Pip in the {ground}" for ground in grounds_of(story)]), story)
    return torch.cdist(measures.colours(drawing.latents), measures.colours(picture))[:, 0].tolist(), []


def bystander(story: int, shared: bool) -> Found:
    kinds = list(list(itertools.permutations(KINDS, 2))[5 * story % 12])
    first, second, *others = grounds_of(story)
    lines = [f"Al in the {first}", f"Al in the {second}", *(f"Al and a {kinds[1]} in the {own}" for own in others)]
    drawing = _draw(shared, write(cast_of(Al=kinds[0]), lines), story)
    hero = measures.colours(drawing.latents[:1])[0]
    return [float(torch.dist(_kinds(drawing, page, kinds)[1], hero).nan_to_num(0)) for page in range(2, 5)], []


TRIALS: dict[str, Callable[[int, bool], Found]] = {
    "Two characters, from their solo pages": two_characters,
    "The same, placed with tags": two_placed,
    "Four characters, two of one kind, placed": four_characters,
    "From a reference that the model did not draw": reference,
    "A bystander, from the hero": bystander,
}


def _run(job: tuple[str, bool, int]) -> Found:
    return TRIALS[job[0]](job[2], job[1])


def picked_difference(story: int) -> float:
    model, (positive, latent) = patch({**BOTH_PAPERS.patches, "StepForecast": {}}), solo_story(story)
    inputs = {"seed": FIRST_SEED + story, "sampler_name": ("euler_ancestral", "dpmpp_2m_sde")[story % 2]}
    picked = run_node("PickPages", positive=positive, latent=latent, pages="4")
    return float(
        (draw(model, *picked, **inputs).latents - draw(model, positive, latent, **inputs).latents[3]).abs().max()
    )


def long_book(pages: int) -> tuple[float, int]:
    """Seconds, and the peak bytes apart from tensors with one row for each page."""
    model = patch(DEFAULTS.patches)
    book = write(
        cast_of(Pip="cat"), [f"Pip in the {own}" for own in itertools.islice(itertools.cycle(pictures.GROUNDS), pages)]
    )
    started = time.perf_counter()
    draw(model, *book)
    seconds = time.perf_counter() - started
    with PeakMemory(lambda tensor: not _is_per_page(tensor, pages)) as memory:
        draw(model, *book, steps=3)
    return seconds, memory.peak


def _is_per_page(tensor: Tensor, pages: int) -> bool:
    """The sampler's latents, and the masks that it returns."""
    return (
        tensor.ndim >= 3 and pages in tensor.shape[:2] and tensor.shape[-1] >= pictures.SIZE == tensor.shape[-2]
    ) or tensor.shape[-2:] == (256, 256)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py books", description=__doc__)
    parser.add_argument("--stories", type=int, default=STORIES)
    stories = parser.parse_args().stories
    comfy.utils.set_progress_bar_enabled(False)
    results = in_parallel(_run, list(itertools.product(TRIALS, (True, False), range(stories))))
    lines = []
    for name in TRIALS:
        (ours, nearer), (plain, _) = (_joined(list(itertools.islice(results, stories))) for _ in range(2))
        counts = ([own for own, _ in nearer], [own for own, distinct in nearer if distinct])
        shares = [f"{sum(own)}/{len(own)}" if own else "" for own in counts]
        lines.append([name, f"{fmean(ours) / fmean(plain):.2f}", *shares])
    print(f"The miniature, {stories} stories each. {hardware()}.\n")
    print(table(["Distance", "Share of unshared", "Pages with both nearer their own", "Where the looks differ"], lines))
    print(
        f"\nA picked page's largest difference from the book's: {max(in_parallel(picked_difference, range(4))):.1g}\n"
    )
    torch.set_num_threads(1)
    long_book(5)
    runs = {pages: long_book(pages) for pages in (20, 100, 200)}
    ratios = [
        [pages, *(f"{own / first:.2f}x" for own, first in zip(run, runs[20], strict=True))]
        for pages, run in runs.items()
    ]
    print(table(["Pages", "Time", "Peak working memory"], ratios))
