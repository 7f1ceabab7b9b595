"""Shared attention: each page reads its characters' keys and values from their sources.

A source in the same batch is read where it stands. For later batches, what it lends waits in the bank, which lasts one
evaluation. A source that is remembered from an earlier run puts the same into the bank, and is not drawn.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.book.pictures import Picture
from ...core.errors import SamecastError
from ...core.sharing.routing import Routing, Trait
from ...core.sharing.settings import Sharing
from ...core.sharing.wiring import Bank, Loan, Wiring
from ...kernels.attention import Routes, pack, routed_
from ..compat.neighbours import retiled
from ..compat.refusals import broken_anchor
from ..steps.batch import Batch, Evaluation, Options
from ..steps.feature import Call, Evaluate, Feature
from ..steps.layers import SELECTED, SLOTS, Attention, attention, biased_attention, grid_of, hooked, on_grid, upload

_NODE = "Shared Attention Patch"
# What a mask is taken to cover, when reserving memory for the bank.
_MASK_SHARE = 0.5
_USUAL_MASK_SHARE = 0.3
# Until this share of the way a figure is still finding its place, and one that reads a look can fade out.
_FORMED_PERCENT = 0.15


class Wired(NamedTuple):
    """What a call's layers of one size have in common."""

    routes: list[Routes]
    # Whether the routes leave nothing of the plain attention.
    complete: bool
    # The tokens that go into the bank, loan after loan.
    lent: Tensor | None
    loans: dict[Loan, int]


class SharedAttention(Feature[Sharing]):
    order = 40
    patches_layers = True
    # Whether any page has read anything.
    _shared = False
    _fired = False

    def start(self, earlier: Sequence[Feature[Any]]) -> bool:
        if not self.setup.lineup.routing or self.setup.lineup.in_turn:
            return False
        self._routing: Routing = self.setup.lineup.routing
        self._from, self._to = map(self.setup.sigma_at, (self.settings.start_percent, self.settings.end_percent))
        self._formed = self.setup.sigma_at(_FORMED_PERCENT)
        self._banks: defaultdict[Hashable, Bank] = defaultdict(Bank)
        # Pictures with no whole-page prompt in a branch just now, and so nothing to lend.
        self._silent: set[tuple[Picture, str | None]] = set()
        return True

    def memory(self, group: Sequence[Picture]) -> float:
        return sum(self._share(own, _MASK_SHARE) for own in group) * self._whole_page

    @property
    def _whole_page(self) -> int:
        """The bytes of its keys and values in one evaluation."""
        setup = self.setup
        numbers = sum(2 * stack.depth * stack.tokens(setup.size) * stack.width for stack in setup.layout.shared)
        return numbers * setup.bytes_a_number

    def _share(self, picture: Picture, of_a_mask: float) -> float:
        """How much of its page a picture lends."""
        traits = self.setup.lineup.lends.get(picture, [])
        if not traits or not self._routing.masking:
            return bool(traits)
        return 1 if Trait(picture.place or "") in traits else of_a_mask * (1 + any(own.bare for own in traits))

    @property
    def lending_size(self) -> float:
        """The bytes that one source is expected to lend in the whole run."""
        shares = [self._share(own, _USUAL_MASK_SHARE) for own in self.setup.lineup.lends]
        return sum(shares) / max(len(shares), 1) * self._whole_page * self.setup.steps.count

    def evaluate(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        if not self._shares_at(evaluation.level) or evaluation.model is not self.setup.guider.inner_model:
            return inner(evaluation)
        lineup, guided = self.setup.lineup, evaluation.guided
        # A source keeps its unconditional pass while a reader needs it.
        guided = set(lineup.with_sources(guided)) if self._routing.strength(False) else guided
        try:
            evaluation.lenders.fill(self._banks, self._silent, evaluation.x.device)
            pictures = lineup.with_sources(evaluation.pictures, evaluation.lenders.kept)
            outputs = inner(replace(evaluation, pictures=pictures, guided=guided, shares=True))
            evaluation.lenders.take(self._banks, self._silent)
            return outputs
        finally:
            self._banks.clear()
            self._silent.clear()

    def call(self, batch: Batch, inner: Call) -> list[Tensor]:
        sources = [row for row, picture in enumerate(batch.pictures) if picture in self.setup.lineup.lends]
        if batch.evaluation.shares:
            silent = set(batch.evaluation.branches) - {role.branch for role in batch.roles.values() if role.lends}
            self._silent.update((picture, branch) for picture in batch.pictures for branch in silent)
            batch = hooked(batch, "attn1", self.setup.layout.shared, partial(self._attend, batch, {}))
        outputs = inner(batch)
        if batch.evaluation.shares and batch.last:
            self._check_fired()
        # One broken anchor would spoil every page that reads it.
        finite = torch.stack(outputs, 1).isfinite().flatten(1).all(1).tolist() if sources else []
        if broken := [batch.pictures[row] for row in sources if not finite[row]]:
            raise broken_anchor(min(broken, key=self.setup.lineup.pictures.index).label)
        return outputs

    def finish(self, sampled: Collection[Picture]) -> None:
        lineup, levels = self.setup.lineup, self.setup.steps.sigmas[:-1]
        if (in_range := any(map(self._shares_at, levels))) and sampled:
            self._check_fired()
        if levels and not self._shared and (not lineup.lends or not in_range or any(map(lineup.sources, sampled))):
            if not lineup.lends:
                reason = "nobody is on two pages or has a reference"
            elif in_range:
                reason = "no character was found in time. Take more steps, or check each Character's subject"
            else:
                reason = "no step lies between start_percent and end_percent. Set them further apart"
            self.notes.append(f"Nothing was shared, because {reason}.")

    def _shares_at(self, level: float) -> bool:
        return self._to <= level <= self._from

    def _check_fired(self) -> None:
        if not self._fired:
            raise SamecastError(
                f"{_NODE}: its hooks never ran, so remove the node that replaces or compiles the model."
            )

    def _attend(
        self,
        batch: Batch,
        known: dict[Hashable, Wired],
        owner: Attention,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        options: Options,
    ) -> Tensor:
        self._fired = True
        bank = self._banks[options["block"], options["block_index"]]
        stack = None if options.get(SELECTED) is None else options["block"]
        replaces = options["block"] in self.setup.layout.finest and batch.evaluation.level <= self._formed
        alike = (tuple(options["uuids"]), grid_of(options), q.shape, k.shape, len(bank), stack, replaces)
        if alike not in known:
            known[alike] = self._wire(batch, bank, q, k, options, replaces)
        routes, complete, lent, loans = known[alike]

        if complete:
            out = q.new_zeros(q.shape)
            self.flops -= 4 * q.numel() * k.shape[1]
        else:
            # Another pack's attention may hand back its own input, which we must not write into.
            out = (owner(q, k, v, options) if owner is attention else owner(q, k, v, options).clone()).contiguous()
        keys, values = (on_grid(own, options).flatten(0, 1) for own in (k, v))
        if routes:
            pools = [[keys, *bank.keys], [values, *bank.values]]
            if SLOTS in options and self._routing.by_place:
                routes = [own.through(options[SLOTS], q.shape[1]) for own in routes]
            elif SLOTS in options:
                pools = [[*pool, kept.flatten(0, 1)] for pool, kept in zip(pools, (k, v), strict=True)]
            k, v = (torch.cat(pool) if len(pool) > 1 else pool[0] for pool in pools)
            for own in routes:
                routed_(out.flatten(0, 1), partial(biased_attention, options), q.flatten(0, 1), k, v, own)
                self.flops += 4 * own.queries.numel() * own.keys.shape[1] * q.shape[2]
            self._shared = True
        if lent is not None:
            bank.keep(keys[lent], values[lent], loans)
        return out

    def _wire(self, batch: Batch, bank: Bank, q: Tensor, k: Tensor, options: Options, replaces: bool) -> Wired:
        rows, grid, selected = batch.rows(options, len(q)), grid_of(options), options.get(SELECTED)
        if SLOTS not in options and selected is None and not q.shape[1] == k.shape[1] == grid[0] * grid[1]:
            raise retiled()
        labels = [batch.labels(row, grid, row.picture in self.setup.lineup.changing) for row in rows]
        step = batch.evaluation.step
        wiring = Wiring(
            self.setup.lineup, self._routing, step, rows, labels, grid, q.shape[1], SLOTS in options, selected, replaces
        )
        routes = wiring.routes(bank, self._silent)
        packed = [Routes(*(upload(part, q) for part in pack(own, q.shape[1], k.shape[1]))) for own in routes]
        at_full_strength = sum(route.strength == 1 for own in routes for route in own)
        complete = not self._routing.by_place and at_full_strength == len(rows)
        if not wiring.lent or (batch.last and not batch.evaluation.lenders.keeping):
            return Wired(packed, complete, None, {})
        lent = torch.from_numpy(np.concatenate(list(wiring.lent.values())))
        return Wired(packed, complete, upload(lent, q), {loan: len(own) for loan, own in wiring.lent.items()})
