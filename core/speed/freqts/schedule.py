"""FreqTS's Beta schedule for lambda (its equations 9 and 11), and the string that stores one."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import torch

from ...errors import SamecastError
from ...seeds import generator
from ...story.text import plain

_NUMBER = r" ?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?) ?"
_KNOT = re.compile(rf"beta ?\({_NUMBER},{_NUMBER}\)", re.IGNORECASE)
_LIMIT = 4000
SMALLEST, LARGEST = 0.001, 10_000


@dataclass(frozen=True)
class BetaSchedule:
    """(alpha, beta) at evenly spaced knots from the first step to the last, and linear between them."""

    knots: tuple[tuple[float, float], ...]

    def __str__(self) -> str:
        return " ".join(f"beta({alpha:.6g}, {beta:.6g})" for alpha, beta in self.knots)

    def draw(self, steps: int) -> list[float]:
        """Lambda for each step. Its quantiles are fixed, so a schedule costs the same at every seed."""
        from scipy.special import betaincinv

        along, knots = np.linspace(0, 1, steps), np.linspace(0, 1, len(self.knots))
        alpha, beta = (np.interp(along, knots, values) for values in zip(*self.knots, strict=True))
        quantiles = torch.rand(steps, generator=generator("lambda"), dtype=torch.float64).numpy()
        return [float(value) for value in betaincinv(alpha, beta, quantiles)]


def parse_schedule(text: str) -> BetaSchedule | None:
    """Reads a stored schedule, or returns None for blank text."""
    mend = "so paste FreqTS Search's string, such as beta(2, 5) beta(1, 9), or leave it empty"
    if len(text) > _LIMIT:
        raise SamecastError(f"FreqTS Selector: the schedule is over {_LIMIT} characters, {mend}.")
    text = plain(text)
    if not text:
        return None
    knots = tuple((float(alpha), float(beta)) for alpha, beta in _KNOT.findall(text))
    stray = _KNOT.sub("", text).strip(" ,;'\"`")
    if stray or not knots:
        raise SamecastError(f"FreqTS Selector: cannot read '{(stray or text)[:40]}' in the schedule, {mend}.")
    if not all(SMALLEST <= value <= LARGEST for knot in knots for value in knot):
        raise SamecastError(f"FreqTS Selector: a schedule's numbers run from {SMALLEST} to {LARGEST}, {mend}.")
    return BetaSchedule(knots)
