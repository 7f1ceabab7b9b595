"""What each step of a run does. It is worked out from the sigmas alone, because samplers differ in their calls."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..sharing.settings import Selection, Settings

# Below this many steps each one matters too much to cheapen.
FEW_STEPS = 10
# FreqTS runs whole on the first share of its steps, on the last two, and on every third.
WHOLE_AT_START = 0.2
WHOLE_AT_END = 2
WHOLE_EVERY = 3
# Step Forecast never leaves fewer real steps than this.
FEWEST_REAL_STEPS = 10
# Samplers round the sigmas that they revisit.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Circumstances:
    """What the sampler brings to a run."""

    sigmas: Sequence[float]
    percent_to_sigma: Callable[[float], float]
    adds_noise: bool = True
    # Each is the reason, if there is one, for which the speed nodes named stay off.
    no_speed: str | None = None
    no_cut: str | None = None
    no_subsets: str | None = None


@dataclass(frozen=True)
class Step:
    index: int
    forecast: bool = False
    # FreqTS's lambda, or None for a step that runs every token.
    low_keep: float | None = None


@dataclass
class Plan:
    sigmas: Sequence[float]
    steps: list[Step]
    sharing_from: float = 0.0
    sharing_to: float = 0.0
    cutoff: float = 0.0
    similarity: float = 1.0
    prune_ratio: float = 0.0
    selection: Selection | None = None
    notes: list[str] = field(default_factory=list)

    def at(self, sigma: float) -> Step:
        """The step that an evaluation at `sigma` belongs to."""
        passed = sum(level >= sigma * (1 - _ROUNDING) for level in self.sigmas[:-1])
        return self.steps[max(passed - 1, 0)]

    def shares_at(self, sigma: float) -> bool:
        return self.sharing_to <= sigma <= self.sharing_from and self.sharing_from > 0

    @property
    def forecasts(self) -> bool:
        return any(step.forecast for step in self.steps)

    @property
    def speeds_up(self) -> bool:
        return bool(self.cutoff or self.similarity < 1 or self.prune_ratio or self.selection or self.forecasts)


def make_plan(settings: Settings, run: Circumstances) -> Plan:
    count = max(len(run.sigmas) - 1, 1)
    plan = Plan(run.sigmas, [])
    if sharing := settings.active_sharing:
        plan.sharing_from = run.percent_to_sigma(sharing.start_percent)
        plan.sharing_to = run.percent_to_sigma(sharing.end_percent)

    no_speed = run.no_speed
    if count < FEW_STEPS:
        no_speed = f"there are fewer than {FEW_STEPS} steps"
    elif any(later >= earlier for earlier, later in itertools.pairwise(run.sigmas)):
        no_speed = "the sigmas do not fall steadily"

    def allowed(node: str, reason: str | None = None) -> bool:
        if reason := no_speed or reason:
            plan.notes.append(f"{node} is off, because {reason}.")
        return not reason

    if settings.cutoff_percent < 1 or settings.similarity < 1:
        cutoff = run.percent_to_sigma(settings.cutoff_percent)
        starts_late = run.adds_noise and settings.cutoff_percent > 0 and run.sigmas[0] < cutoff
        if allowed("Adaptive CFG", run.no_cut or ("this pass starts past the cut" if starts_late else None)):
            plan.cutoff, plan.similarity = cutoff, settings.similarity
    if settings.pruning and settings.pruning.ratio > 0 and allowed("Token Pruning", run.no_subsets):
        plan.prune_ratio = settings.pruning.ratio

    real = list(range(count))
    if settings.forecasting and settings.forecasting.skip > 0 and allowed("Step Forecast"):
        wanted = count - round(settings.forecasting.skip * count)
        real = real_steps(count, max(wanted, FEWEST_REAL_STEPS))
        if wanted < FEWEST_REAL_STEPS:
            plan.notes.append(f"Step Forecast skips {count - len(real)} steps only, to leave {len(real)} real ones.")

    partial: dict[int, float] = {}
    selection = settings.selection
    if selection and selection.high_share < 1 and allowed("FreqTS", run.no_subsets):
        keeps = selection.schedule.draw(count) if selection.schedule else [selection.low_keep] * count
        partial = {index: keeps[index] for index in partial_steps(real) if keeps[index] < 1}
        plan.selection = selection if partial else None

    skipped = set(range(count)).difference(real)
    plan.steps = [Step(index, index in skipped, partial.get(index)) for index in range(count)]
    return plan


def real_steps(count: int, wanted: int) -> list[int]:
    """Which `wanted` of `count` steps the model really runs.

    They are evenly spaced. Extrapolating far from steps close together would magnify each small change in a mask.
    """
    return [round((count - 1) * nth / (wanted - 1)) for nth in range(wanted)]


def partial_steps(real: Sequence[int]) -> list[int]:
    middle = real[max(round(WHOLE_AT_START * len(real)), 1) : -WHOLE_AT_END]
    return [index for nth, index in enumerate(middle, 1) if nth % WHOLE_EVERY]
