"""A fit, what it was made for, and the text that stores one."""

from __future__ import annotations

import itertools
import math
import re
import zlib
from dataclasses import dataclass

from ...errors import SamecastError
from ...story.text import plain
from .solver import Solver, count_terms

FEWEST, MOST = 4, 20
# The stock pairs that a fit is checked against, as sampler/scheduler. Stored fits name them.
RIVALS = ("dpmpp_2m/karras", "uni_pc_bh2/karras", "dpmpp_2m/ays", "dpmpp_2m/beta")
FLOW_RIVALS = ("dpmpp_2m/simple", "ipndm/beta", "deis/simple", "gradient_estimation/simple")

_NAME, _VERSION = "samecast-fit", 1
_LONGEST = 20_000
# Each cfg that is fitted for, and the most that it serves.
_CFGS = {1.0: 1.0, 1.5: 2.0, 3.0: 5.5, 7.0: 9.5, 12.0: math.inf}
# SDXL's wide and tall sizes have up to 7% less area than its square.
_AREA_SLACK = 0.1


@dataclass(frozen=True)
class Case:
    """All that a fit depends on."""

    checkpoint: str
    cfg: float
    # The side of a square latent.
    side: int
    evaluations: int

    @classmethod
    def nearest(cls, checkpoint: str, cfg: float, area: int, evaluations: int) -> Case:
        """The case to use for a run. A fit carries over to nearby cfgs and sizes, so a few cases serve them all."""
        side = 2 ** (math.floor(math.log2(area) + _AREA_SLACK) / 2)
        fitted = next(fitted_cfg for fitted_cfg, most in _CFGS.items() if cfg <= most)
        return cls(checkpoint, fitted, max(int(side) // 8 * 8, 8), evaluations)

    @property
    def words(self) -> list[str]:
        return [self.checkpoint, f"{self.cfg:g}", str(self.side), str(self.evaluations)]

    def differences(self, other: Case) -> list[str]:
        names = ("checkpoint", "cfg", "page size", "number of evaluations")
        return [name for name, first, second in zip(names, self.words, other.words, strict=True) if first != second]


@dataclass(frozen=True)
class Fit:
    case: Case
    solver: Solver
    # The best of RIVALS, and how many decibels nearer the solver came on pilots that its weights had not seen.
    rival: str
    lead: float

    def __str__(self) -> str:
        lines = [[_NAME, str(_VERSION), *self.case.words, self.rival, f"{self.lead:.1f}"]]
        for sigma, weights in zip(self.solver.sigmas, self.solver.weights, strict=True):
            lines.append([f"{number:.8g}" for number in (sigma, *weights)])
        lines.append([_checksum(list(itertools.chain(*lines)))])
        return "\n".join(map(" ".join, lines))


def parse_fit(text: str) -> Fit | None:
    """Reads a stored fit, or returns None for blank text."""
    mend = "so copy all of it again, or empty `fit` to have one made"
    if len(text) > _LONGEST:
        raise SamecastError(f"Fitted Steps: the fit is over {_LONGEST} characters, {mend}.")
    words = plain(text).casefold().strip(" '\"`").split()
    if not words:
        return None
    if words[0] != _NAME:
        raise SamecastError(f"Fitted Steps: the fit does not start with {_NAME}, {mend}.")
    if len(words) > 1 and re.fullmatch(r"\d{1,4}", words[1]) and int(words[1]) > _VERSION:
        raise SamecastError("Fitted Steps: the fit is from a newer Samecast, so update Samecast, or empty `fit`.")
    try:
        return _read(words)
    except ValueError as error:
        raise SamecastError(f"Fitted Steps: the fit is cut short or changed, {mend}.") from error


def _read(words: list[str]) -> Fit:
    _, _, checkpoint, cfg, side, evaluations, rival, lead, *rest, checksum = words
    case, numbers = Case(checkpoint, float(cfg), int(side), int(evaluations)), list(map(float, rest))
    if (
        checksum != _checksum(words[:-1])
        or rival not in (*RIVALS, *FLOW_RIVALS)
        or not FEWEST <= case.evaluations <= MOST
    ):
        raise ValueError
    ends = list(itertools.accumulate((1 + count_terms(step) for step in range(case.evaluations)), initial=0))
    if ends[-1] != len(numbers) or not all(map(math.isfinite, [float(lead), *numbers])):
        raise ValueError
    sigmas = tuple(numbers[start] for start in ends[:-1])
    if any(later >= earlier for earlier, later in itertools.pairwise([*sigmas, 0])):
        raise ValueError
    weights = tuple(tuple(numbers[start + 1 : end]) for start, end in itertools.pairwise(ends))
    return Fit(case, Solver(sigmas, weights), rival, float(lead))


def _checksum(words: list[str]) -> str:
    return f"{zlib.crc32(' '.join(words).encode()):08x}"
