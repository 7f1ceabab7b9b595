"""Measures what each kind of edit costs in a 40-page book, and whether the result matches a fresh run."""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import comfy.sd
import comfy.utils
import nodes
import torch

from ..core.output.result import Result
from ..dev.random_models import lora_for
from ..host.caching.caches import DRAWINGS, KEY_VALUES
from ..host.sampling.ksampler import sample
from ..miniature.pictures import GROUNDS, OUTFITS, POSES
from ..miniature.studio import SAMPLING, SHARING, SIDE, cast_of, encode, miniature, patch, write
from ..miniature.untrained import random_controlnet
from .harness import FIRST_SEED, hardware, table
from .trials import Scene

PAGES = 40
_BUDGET = 2**30


def _edits(lines: list[str], model: Any, clip: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    def with_line(index: int, line: str) -> dict[str, Any]:
        return {"lines": [*lines[:index], line, *lines[index + 1 :]]}

    yield "A caption", with_line(0, f"{lines[0]} [caption Once upon a time]")
    yield "Moving a page", {"lines": [lines[5], *lines[:5], *lines[6:]]}
    yield "One line", with_line(20, "Pip falling by the sea")
    yield "A new page", {"lines": [*lines[:30], "Pip lying by the city", *lines[30:]]}
    yield "A take", with_line(10, f"{lines[10]} [take 2]")
    yield "The first line", with_line(0, "Pip lying by the sea")
    yield "One page's hint", {"hint": 25}
    yield "cfg", {"cfg": 4.0}
    yield "The negative", {"negative": encode("a ghost", clip)}
    yield "A LoRA", {"model": patch(SHARING, comfy.sd.load_lora_for_models(model, None, lora_for(model), 0.3, 0)[0])}


class _Book:
    def __init__(self, steps: int) -> None:
        # The one that the random ControlNet fits.
        self.model, self.clip = miniature()
        scenes = itertools.starmap(Scene, itertools.product(GROUNDS, POSES, OUTFITS))
        self.lines = [scene.line("Pip") for scene in itertools.islice(scenes, PAGES)]
        self._control = random_controlnet()
        self._inputs = {**SAMPLING, "seed": FIRST_SEED, "steps": steps, "negative": encode("", self.clip)}

    def draw(self, lines: Sequence[str] = (), hint: int | None = None, **changes: Any) -> tuple[Result, float]:
        """Returns the result and its seconds. `hint` turns on a ControlNet, and names the page whose hint differs."""
        positive, latent = write(cast_of(Pip="cat"), lines or self.lines, self.clip)
        if hint is not None:
            hints = (torch.arange(PAGES) == hint).float().view(-1, 1, 1, 1).expand(-1, SIDE, SIDE, 3)
            (positive,) = nodes.ControlNetApply().apply_controlnet(positive, self._control, hints, 0.1)
        inputs = {"model": patch(SHARING, self.model), **self._inputs, **changes}
        started = time.perf_counter()
        with torch.inference_mode():
            return sample(positive=positive, latent_image=latent, **inputs), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py revising", description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    book = _Book(parser.parse_args().steps)
    comfy.utils.set_progress_bar_enabled(False)
    book.draw(book.lines[:2])
    plain, _ = book.draw(model=patch({"SharedAttention": {"strength": 0.0}}, book.model))
    rows = []

    def measure(name: str, budget: float, **changes: Any) -> None:
        DRAWINGS.budget = 0
        fresh, fresh_seconds = book.draw(**changes)
        DRAWINGS.budget = budget
        drawn, seconds = book.draw(**changes)
        pages = PAGES * drawn.work.flops / plain.work.flops
        difference = float((drawn.latents - fresh.latents).abs().max())
        count = sum(page in drawn.drawn for page in drawn.plan.pages)
        rows.append([name, count, f"{pages:.2f}", f"{seconds / fresh_seconds:.3f}", f"{difference:.0e}"])
        print(*rows[-1], flush=True)

    measure("The first run", _BUDGET)
    held = f"The book took {DRAWINGS.nbytes / 2**20:.1f} MB of memory, and its look {KEY_VALUES.nbytes / 2**20:.1f}."
    for name, changes in _edits(book.lines, book.model, book.clip):
        if "hint" in changes:
            book.draw(hint=-1)
        measure(name, _BUDGET, **changes)
    KEY_VALUES.forget()
    measure("One line, with its look's keys forgotten", _BUDGET, lines=[*book.lines[:-1], "Pip falling by the forest"])
    header = ["Edit", "Pages drawn", "FLOPs, in plain pages", "Time, of a fresh run's", "Largest difference"]
    print(f"\n{hardware()}. {held}\n\n{table(header, rows)}")
