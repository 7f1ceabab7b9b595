"""FreqTS Search, its equations 9 to 11: a Gaussian process tunes lambda's Beta schedule by expected improvement."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from ...errors import SamecastError
from ...layout import Layout, Size
from .schedule import SMALLEST, BetaSchedule
from .selection import Selection

_KNOTS = ("start", "middle", "end")
# How far a knot's mean may lean from the others', in logits.
_LEAN = 3.0
_CONCENTRATION = (2.0, 100.0)
_SHIFT = 20.0


@dataclass(frozen=True)
class Trial:
    schedule: BetaSchedule
    cost: float
    error: float

    @property
    def decibels(self) -> float:
        """The unaccelerated latents' power over the error's."""
        return -10 * math.log10(max(self.error, 1e-12))


@dataclass(frozen=True)
class Search:
    selection: Selection
    layout: Layout
    size: Size
    steps: int
    budget: float

    def cost(self, schedule: BetaSchedule | None) -> float:
        """The share of the unaccelerated compute that FreqTS spends under this schedule, or at its low_keep."""
        keeps = (
            replace(self.selection, schedule=schedule).partial_steps(self.steps, (), self.layout.whole_every).values()
        )
        saved = sum(
            self.selection.flops_saved(stack, self.size, keep) for stack in self.layout.stacks for keep in keeps
        )
        return 1 - saved / self.steps / self.layout.flops(self.size)

    def within_budget(self, leans: Sequence[float], concentration: float) -> BetaSchedule:
        """The most generous schedule of this shape that the budget allows, so that all trials cost the same."""
        low, high = -_SHIFT, _SHIFT
        for _ in range(30):
            middle = (low + high) / 2
            affordable = self.cost(_schedule(leans, middle, concentration)) <= self.budget
            low, high = (middle, high) if affordable else (low, middle)
        return _schedule(leans, low, concentration)

    def check_budget(self) -> None:
        least = self.cost(_schedule([0] * len(_KNOTS), -_SHIFT, _CONCENTRATION[1]))
        if self.budget < least:
            raise SamecastError(
                f"FreqTS Search: a budget of {self.budget:g} is out of reach at high_share "
                f"{self.selection.high_share:g}, so raise it to {math.ceil(least * 100) / 100:g} or lower high_share."
            )

    def run(self, error_of: Callable[[BetaSchedule], float], trials: int, seed: int) -> list[Trial]:
        """Runs the search. The first trial is the flat schedule, so the best is never worse than that."""
        try:
            import optuna
        except ImportError as error:
            raise SamecastError(
                "FreqTS Search needs the optuna package, so install Samecast's requirements.txt into ComfyUI's Python."
            ) from error
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = optuna.samplers.GPSampler(seed=seed % 2**32, n_startup_trials=4, deterministic_objective=True)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.enqueue_trial({**dict.fromkeys(_KNOTS, 0.0), "concentration": _CONCENTRATION[1]})
        done = []
        for _ in range(trials):
            # Nodes run in inference mode, and the Gaussian process is fitted by gradients.
            with torch.inference_mode(False), torch.enable_grad():
                asked = study.ask()
                leans = [asked.suggest_float(knot, -_LEAN, _LEAN) for knot in _KNOTS]
                concentration = asked.suggest_float("concentration", *_CONCENTRATION, log=True)
            schedule = self.within_budget(leans, concentration)
            done.append(Trial(schedule, self.cost(schedule), error_of(schedule)))
            study.tell(asked, done[-1].decibels)
        return done


def _schedule(leans: Sequence[float], shift: float, concentration: float) -> BetaSchedule:
    def shape(logit: float) -> float:
        # Rounded as the string will be, so that the pasted schedule is the one that was measured.
        return float(f"{max(concentration / (1 + math.exp(-logit)), SMALLEST):.4g}")

    return BetaSchedule(tuple((shape(lean + shift), shape(-lean - shift)) for lean in leans))
