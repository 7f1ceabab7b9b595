"""Telling a flawed drawing by its masks, so that it can be drawn again from other noise."""

from __future__ import annotations

from collections.abc import Mapping

from ..book.pictures import Picture, Portrait
from ..cache import Drawing, Flaw
from ..masks.figures import cores, count_figures
from ..masks.regions import Regions
from ..seeds import derive_seed
from .plan import Plan

# A figure that covers this share of one edge is cut by the frame. Feet that only touch it cover less.
_CUT_SHARE = 0.4


def seed_of(picture: Picture, attempt: int) -> int:
    seed = picture.seed
    for _ in range(attempt):
        seed = derive_seed(seed, "again")
    return seed


def flaw_of(plan: Plan, picture: Picture, regions: Regions | None, drawings: Mapping[Picture, Drawing]) -> Flaw:
    """A portrait must show one whole figure. A page must not lack a character whom its sources show."""
    if not regions or picture.attempts == 1:
        return Flaw.NONE
    if isinstance(picture, Portrait):
        return portrait_flaw(regions)
    # Noise may hardly suggest a figure, and reading a look then makes the model likelier to draw none.
    lost = {picture.names[row] for row in regions.missing()}
    for trait, sources in plan.reads[picture].items():
        if trait.name in lost and any(_shows(source, trait.name, drawings[source]) for source in sources):
            return Flaw.MISSING
    return Flaw.NONE


def portrait_flaw(regions: Regions) -> Flaw:
    labels = regions.labels(regions.grid)
    if labels is None:
        return Flaw.NONE
    if regions.missing():
        return Flaw.MISSING
    figure = labels.reshape(regions.grid) == 0
    if count_figures(cores(figure)) > 1:
        return Flaw.SEVERAL
    edges = figure[0], figure[-1], figure[:, 0], figure[:, -1]
    return Flaw.CUT if any(edge.mean() > _CUT_SHARE for edge in edges) else Flaw.NONE


def _shows(source: Picture, name: str, drawing: Drawing) -> bool:
    return drawing.regions is not None and source.names.index(name) not in drawing.regions.missing()
