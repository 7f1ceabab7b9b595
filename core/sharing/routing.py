"""Which pictures a page reads, and which of its queries see which keys."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from ..book.pictures import Picture
from ..masks.regions import BACKGROUND, Flags, Grid, Labels, clothes_label
from ..seeds import generator
from .settings import Masking, Sharing

# CFG multiplies the unshared part of uncond by cfg - 1. Each unit of likeness_guidance pulls as this much CFG would.
_PULL = 4


class Trait(NamedTuple):
    """What a page takes from its sources: a character or a place. A `bare` character comes without its clothes."""

    name: str
    bare: bool = False

    def tokens_in(self, picture: Picture, labels: Labels) -> Flags:
        if self.name == picture.place:
            return np.equal(labels, BACKGROUND)
        row = picture.names.index(self.name)
        return np.isin(labels, [row] if self.bare else [row, clothes_label(row)])


class Reading(NamedTuple):
    """Some of a page's tokens see these of its own, and what is lent for these traits. None means all."""

    readers: Flags | None
    own: Flags | None
    traits: Collection[Trait]


@dataclass(frozen=True)
class Routing:
    """Without masks: every token sees its own page and the whole of its anchors."""

    sharing: Sharing
    masking: Masking | None
    # Above 1.
    cfg: float
    # Whether pages read one another, so that no order lets them run apart.
    mutual: ClassVar[bool] = False
    # Whether a page is drawn only once its sources are finished.
    in_turn: ClassVar[bool] = False
    # Whether readings pick tokens by where they lie on the page.
    by_place: ClassVar[bool] = False
    # Whether a body can be lent without its clothes.
    undresses: ClassVar[bool] = False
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

    def lent(self, picture: Picture, trait: Trait, labels: Labels | None, grid: Grid, step: int) -> Flags:
        """The tokens that a picture lends for a trait: its mask, less the dropout."""
        if not self.masking or labels is None:
            return np.full(grid[0] * grid[1], not self.masking)
        lent = trait.tokens_in(picture, labels)
        if self.masking.dropout:
            draw = torch.rand(len(lent), generator=generator(picture.seed, "dropout", step, *grid))
            lent &= draw.numpy() >= self.masking.dropout
        return lent

    def readings(
        self, page: Picture, lent: Collection[Trait], labels: Labels | None, replaces: bool
    ) -> Iterator[Reading]:
        """`lent` are the page's traits for which something was lent."""
        yield Reading(None, None, lent)


class ByCharacter(Routing):
    """Ours: a character's tokens see its look, beside its own figure or, where the layer `replaces`, in its place."""

    by_place = True
    undresses = True

    def readings(
        self, page: Picture, lent: Collection[Trait], labels: Labels | None, replaces: bool
    ) -> Iterator[Reading]:
        """No figure sees another, since self-attention is also how one figure comes to wear another's colours."""
        if labels is None:
            return
        background, bystanders = labels == BACKGROUND, labels >= len(page.names)
        for name in dict.fromkeys(trait.name for trait in lent):
            readers, traits = Trait(name).tokens_in(page, labels), [own for own in lent if own.name == name]
            if name == page.place:
                yield Reading(readers, np.ones_like(readers), traits)
            else:
                # New clothes stay in sight, since the look has none to stand in for them.
                replaced = Trait(name, all(own.bare for own in traits)).tokens_in(page, labels) & replaces
                yield Reading(readers, background | readers & ~replaced, traits)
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


class ByReference(Routing):
    """For a model that reads reference pictures: a page is given its sources whole."""

    in_turn = True


def routing_for(
    sharing: Sharing | None, masking: Masking | None, cfg: float, by_reference: bool = False
) -> Routing | None:
    if not sharing or not sharing.strength:
        return None
    if by_reference:
        return ByReference(sharing, None, cfg)
    return (AllToAll if sharing.all_to_all else ByCharacter if masking else Routing)(sharing, masking, cfg)
