"""Which pictures a page reads, and which of its queries see which keys."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from ..book.pictures import Picture
from ..masks.regions import BACKGROUND, Flags, Grid, Labels
from ..seeds import generator
from .settings import Masking, Sharing

# CFG multiplies the unshared part of uncond by cfg - 1. Each unit of likeness_guidance pulls as this much CFG would.
_PULL = 4


class Reading(NamedTuple):
    """Some of a page's tokens see these of its own, and what is lent for these characters. None means all."""

    readers: Flags | None
    own: Flags | None
    names: Collection[str]


@dataclass(frozen=True)
class Routing:
    """Without masks: every token sees its own page and the whole of its anchors."""

    sharing: Sharing
    masking: Masking | None
    # Above 1.
    cfg: float
    # Whether pages read one another, so that no order lets them run apart.
    mutual: ClassVar[bool] = False
    # Whether readings pick tokens by where they lie on the page.
    by_place: ClassVar[bool] = False
    # Whether maps count a description's other words, are sharpened and favour late steps, unlike the paper's.
    refined: ClassVar[bool] = True

    def strength(self, positive: bool) -> float:
        """Leaving uncond less shared makes CFG push towards the likeness, by the same amount at any cfg."""
        if positive:
            return self.sharing.strength
        return self.sharing.strength * max(1 - _PULL * self.sharing.likeness_guidance / (self.cfg - 1), 0)

    def look(
        self, page: Picture, references: Sequence[Picture], anchors: Sequence[Picture], others: Sequence[Picture]
    ) -> Sequence[Picture]:
        """Whom a page reads for one character. `anchors` are those before it, and `others` all that show it."""
        return references or anchors

    def lent(self, picture: Picture, name: str, labels: Labels | None, grid: Grid, step: int) -> Flags:
        """The tokens that a picture lends for a character: its mask, less the dropout."""
        if not self.masking or labels is None:
            return np.full(grid[0] * grid[1], not self.masking)
        lent: Flags = labels == picture.names.index(name)
        if self.masking.dropout:
            draw = torch.rand(len(lent), generator=generator(picture.seed, "dropout", step, *grid))
            lent &= draw.numpy() >= self.masking.dropout
        return lent

    def readings(
        self, page: Picture, lent: Collection[str], labels: Labels | None, replaces: bool
    ) -> Iterator[Reading]:
        """`lent` are the page's characters for whom something was lent."""
        yield Reading(None, None, lent)


class ByCharacter(Routing):
    """Ours: a character's tokens see its look, beside its own figure or, where the layer `replaces`, in its place."""

    by_place = True

    def readings(
        self, page: Picture, lent: Collection[str], labels: Labels | None, replaces: bool
    ) -> Iterator[Reading]:
        """No figure sees another, since self-attention is also how one figure comes to wear another's colours."""
        if labels is None:
            return
        background, bystanders = labels == BACKGROUND, labels >= len(page.names)
        for name in lent:
            figure = labels == page.names.index(name)
            yield Reading(figure, background if replaces else background | figure, [name])
        yield Reading(bystanders, background | bystanders, [])


class AllToAll(Routing):
    """The paper's: every token sees its own page and the characters on every other."""

    mutual = True
    refined = False

    def strength(self, positive: bool) -> float:
        return self.sharing.strength

    def look(
        self, page: Picture, references: Sequence[Picture], anchors: Sequence[Picture], others: Sequence[Picture]
    ) -> Sequence[Picture]:
        return [*references, *(other for other in others if other is not page)]


def routing_for(sharing: Sharing | None, masking: Masking | None, cfg: float) -> Routing | None:
    if not sharing or not sharing.strength:
        return None
    return (AllToAll if sharing.all_to_all else ByCharacter if masking else Routing)(sharing, masking, cfg)
