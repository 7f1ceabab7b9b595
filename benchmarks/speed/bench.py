"""Scoring methods against the converged picture, and finding the best stock pair."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from ...dev.presets import DEFAULTS
from ...miniature import measures
from ..harness import resumably
from .methods import DIFFUSION, SAMPLERS, Drawn, Field, Job, Method, draw

# How many pages one job draws.
PART = 8
# For each elimination round: how many pages it draws, and how many sampler and scheduler pairs survive it.
_HEATS = ((2, 12), (PART, 3))

Entry = tuple[Method, float]


@dataclass(frozen=True)
class Score:
    """PSNR in decibels: from the error pooled over the pages, the pages' mean, and the worst page's."""

    pooled: float
    mean: float
    worst: float
    evaluations: float

    def __str__(self) -> str:
        return f"{self.pooled:.1f} / {self.mean:.1f} / {self.worst:.1f}"


@dataclass(frozen=True)
class Bench:
    miniature: str
    first_seed: int
    saved: Path
    field: Field = DIFFUSION

    def drawn(self, entries: Iterable[Entry], seeds: Sequence[range]) -> dict[Entry, list[Drawn]]:
        jobs = {entry: [Job(*entry, self.miniature, part) for part in seeds] for entry in entries}
        found = resumably(draw, itertools.chain(*jobs.values()), self.saved, resume=True)
        return {entry: [found[job] for job in entry_jobs] for entry, entry_jobs in jobs.items()}

    def scores(self, entries: Sequence[Entry], count: int) -> dict[Entry, Score]:
        """Scores each entry on `count` pages, or on `count` stories if the methods share attention."""
        shared = entries[0][0].shares
        converged = replace(self.field.converged, preset=DEFAULTS) if shared else self.field.converged
        seeds, part = range(self.first_seed, self.first_seed + count), 1 if shared else PART
        parts = [seeds[start : start + part] for start in range(0, count, part)]
        drawn = self.drawn([*((converged, cfg) for cfg in self.field.cfgs), *entries], parts)
        return {(method, cfg): _score(drawn[method, cfg], drawn[converged, cfg]) for method, cfg in entries}

    def finalists(self) -> dict[tuple[int, float], list[Method]]:
        """Finds the best stock sampler and scheduler pairs for each number of evaluations and each cfg."""
        left = {
            (evaluations, cfg): [
                Method.within(*pair, evaluations) for pair in itertools.product(SAMPLERS, self.field.schedulers)
            ]
            for evaluations, cfg in itertools.product(self.field.evaluations, self.field.cfgs)
        }
        for pages, kept in _HEATS:
            found = self.scores([(method, cfg) for (_, cfg), methods in left.items() for method in methods], pages)
            for (evaluations, cfg), methods in left.items():
                assert all(found[method, cfg].evaluations <= evaluations for method in methods)
                means = {method: found[method, cfg].mean for method in methods}
                methods[:] = sorted(methods, key=means.__getitem__, reverse=True)[:kept]
        return left


def _score(drawn: Sequence[Drawn], converged: Sequence[Drawn]) -> Score:
    ours, true = (torch.from_numpy(np.concatenate([part.latents for part in parts])) for parts in (drawn, converged))
    pages = list(map(measures.psnr, ours.nan_to_num().split(1), true.split(1)))
    evaluations = fmean(part.evaluations for part in drawn)
    return Score(measures.psnr(ours.nan_to_num(), true), fmean(pages), min(pages), evaluations)
