"""How a fit spends its budget. Costs are in evaluations of one page."""

from __future__ import annotations

from .fit import RIVALS

# Twelve plain 50-step pages, less the 7% by which a pilot may be larger than a page.
_BUDGET = 560
_MOST_PILOTS = 11
FINE_STEPS = 36
# Every stock pair draws this many pilots, and the best one draws the rest.
HEAT = 3


def cost(pilots: int, evaluations: int) -> int:
    return pilots * FINE_STEPS + (2 * pilots + (len(RIVALS) - 1) * HEAT) * evaluations


def count_pilots(evaluations: int) -> int:
    return max(pilots for pilots in range(_MOST_PILOTS + 1) if cost(pilots, evaluations) <= _BUDGET)
