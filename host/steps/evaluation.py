"""What the sampler asks of the model for one batch at one noise level."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import Role, Row
from ...core.masks.regions import Grid, Labels, Regions
from ...core.sharing.keys import KeyValues, Subject
from ..compat.neighbours import retiled
from ..prompts import Cond

Options = dict[str, Any]
# Where a prepared prompt holds its Role.
ROLE = "samecast_role"


@dataclass(frozen=True)
class Evaluation:
    """One call of the host's `calc_cond_batch`. Features change it on its way to the model."""

    model: Any
    # For each branch of the guider, its active prompts and its name. Both are None for one that sits this step out.
    conds: Sequence[list[Cond] | None]
    branches: Sequence[str | None]
    x: Tensor
    level: float
    options: Options
    step: int
    # PAG and the like make further passes at the same level, which must not advance anyone's state.
    nth_pass: int
    # The rows of `x`, their masks, and the keys and values of all that they read.
    pictures: Sequence[Picture]
    regions: Mapping[Picture, Regions]
    cached: Mapping[Subject, KeyValues]
    features: Sequence[Any]
    shares: bool = False

    @property
    def roles(self) -> dict[Any, Role]:
        """By each prompt's uuid."""
        return {cond["uuid"]: cond[ROLE] for conds in self.conds for cond in conds or ()}

    def rows(self, options: Options, count: int, refusal: Callable[[], Exception] = retiled) -> list[Row]:
        """The rows of a layer's input. The host may run the prompts together or apart, in any order."""
        roles = self.roles
        rows = [Row(picture, roles[prompt]) for prompt in options["uuids"] for picture in self.pictures]
        if len(rows) != count:
            raise refusal()
        return rows

    def labels(self, row: Row, grid: Grid, clothes: bool = False) -> Labels | None:
        regions = self.regions.get(row.picture)
        return (regions.with_clothes if clothes else regions.labels)(grid, row.role.window) if regions else None
