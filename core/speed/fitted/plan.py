"""How a fit spends its budget. Costs are in evaluations of one page."""

from __future__ import annotations

from dataclasses import dataclass

from .fit import RIVALS

# Twelve plain 50-step pages, less the 7% by which a pilot may be larger than a page.
BUDGET = 560
# Pilots that the fit never sees. The median of three is not swayed by one that forks.
CHECKS = 3
MOST_PILOTS = 8
_ENOUGH_PILOTS = 6
# How closely the sigmas follow the curvature, the likeliest first. Lower ones suit the pilots, and fail on new pages.
_POWERS = (0.45, 0.55)


@dataclass(frozen=True)
class Plan:
    evaluations: int
    pilots: int
    powers: tuple[float, ...]

    @classmethod
    def within_budget(cls, evaluations: int) -> Plan:
        """The most powers that leave enough pilots, or else one power and as many pilots as it leaves."""
        plans = [
            cls(evaluations, pilots, _POWERS[:powers])
            for powers in range(len(_POWERS), 0, -1)
            for pilots in range(MOST_PILOTS, _ENOUGH_PILOTS - 1 if powers > 1 else 0, -1)
        ]
        return next(plan for plan in plans if plan.cost <= BUDGET)

    @property
    def fine_steps(self) -> int:
        """Enough for the fine run to be far nearer the converged picture than the fit can come."""
        return min(max(round(2.25 * self.evaluations), 24), 32)

    @property
    def cost(self) -> int:
        walks = self.pilots * len(self.powers) + len(RIVALS) + 2 * CHECKS
        return (self.pilots + CHECKS) * self.fine_steps + walks * self.evaluations
