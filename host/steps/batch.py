"""What the sampler asks for at one noise level, and the batches that answer it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...core.book.pictures import Picture
from ...core.book.rows import Role, Row
from ...core.masks.regions import Grid, Labels, Regions
from ...core.memory.lendings import Lenders
from ..compat.neighbours import retiled
from .conds import Entry

Options = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """One call of the host's `calc_cond_batch`. Features change it on its way to the model."""

    model: Any
    # For each branch of the guider, its entries and its name. Both are None for one that sits this step out.
    conds: Sequence[list[Entry] | None]
    branches: Sequence[str | None]
    x: Tensor
    level: float
    options: Options
    step: int
    # PAG and the like make further passes at the same level, which must not advance anyone's state.
    nth_pass: int
    # The rows of `x`.
    pages: Sequence[Picture]
    regions: Mapping[Picture, Regions]
    lenders: Lenders
    # What the model runs, and which of those run more than the positive prompt.
    pictures: Sequence[Picture]
    guided: Collection[Picture]
    features: Sequence[Any]
    shares: bool = False


@dataclass(frozen=True)
class Batch:
    """Pictures that go to the model together, in one call unless the host must part their prompts."""

    evaluation: Evaluation
    pictures: Sequence[Picture]
    x: Tensor
    conds: Sequence[list[Entry] | None]
    # By each entry's uuid.
    roles: Mapping[Any, Role]
    options: Options
    # Whether no batch follows in this evaluation.
    last: bool

    def rows(self, options: Options, count: int, refusal: Callable[[], Exception] = retiled) -> list[Row]:
        """The host may run the entries together or apart, in any order. Its uuids say which are in this call."""
        rows = [Row(picture, self.roles[entry]) for entry in options["uuids"] for picture in self.pictures]
        if len(rows) != count:
            raise refusal()
        return rows

    def labels(self, row: Row, grid: Grid, clothes: bool = False) -> Labels | None:
        regions = self.evaluation.regions.get(row.picture)
        return (regions.with_clothes if clothes else regions.labels)(grid, row.role.window) if regions else None
