"""Shared self-attention for one evaluation. The bank lives as long as this object."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.errors import SamecastError
from ...core.masks.regions import BACKGROUND, Grid, Regions, with_margin, without_margin
from ...core.output.report import Ledger
from ...core.seeds import generator
from ...core.sharing.lineup import Frame
from ...core.sharing.settings import Settings
from ...kernels.attention import Attend, KeysValues, appended, routed_
from ..steps.batch import Row, upload
from ..steps.conds import POSITIVE

# For each character, and for bystanders under None: its queries, and the page's own keys that they still see.
Routes = dict[str | None, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Tokens:
    """One layer's projections, (rows, tokens, width), and how they lie on the grid."""

    q: Tensor
    k: Tensor
    v: Tensor
    # Keys and values at every grid position, though pruning or FreqTS computed fewer.
    grid_k: Tensor
    grid_v: Tensor
    grid: Grid
    # After pruning: for each grid position, the query that stands for it. (rows, positions), on the device.
    slots: Tensor | None = None
    # Under FreqTS: for each row, its queries' grid positions, on the CPU.
    selected: Sequence[Tensor] | None = None


class Bank:
    """Indices are worked out on the CPU, once for each frame and resolution, so that no layer waits for the device."""

    def __init__(self, settings: Settings, regions: Mapping[Frame, Regions], step: int, ledger: Ledger) -> None:
        assert settings.sharing is not None
        self._sharing = settings.sharing
        self._dropout = settings.masking.dropout if settings.masking else 0.0
        self._masked = settings.masking is not None
        self._regions = regions
        self._step = step
        self._ledger = ledger
        self._kept: dict[Hashable, KeysValues | None] = {}
        self._worked_out: dict[Hashable, Any] = {}
        self._silent: set[tuple[Frame, str]] = set()

    def strength(self, branch: str) -> float:
        """Leaving uncond less shared makes CFG push towards the likeness."""
        if branch == POSITIVE or self._sharing.all_to_all:
            return self._sharing.strength
        return self._sharing.strength * (1 - self._sharing.likeness_guidance)

    def excuse(self, frame: Frame, branch: str) -> None:
        """Records that a frame has no whole-page prompt in this branch just now, and so nothing to lend."""
        self._silent.add((frame, branch))

    def clear(self) -> None:
        self._kept.clear()
        self._worked_out.clear()

    def forget_indices(self) -> None:
        """Frees the indices of frames that have run, so that memory does not grow with the pages."""
        self._worked_out.clear()

    def labels(self, row: Row, grid: Grid) -> Tensor | None:
        key = ("labels", row.frame, grid, row.lane.window)
        if key not in self._worked_out:
            self._worked_out[key] = self._regions[row.frame].labels(grid, row.lane.window) if self._masked else None
        labels: Tensor | None = self._worked_out[key]
        return labels

    def attend(self, layer: Hashable, rows: Sequence[Row], tokens: Tokens, attend: Attend, plain: Attend) -> Tensor:
        """The layer's output for all rows. `plain` is the attention that the layer would have run."""
        for index, row in enumerate(rows):
            self._write(layer, row, tokens.grid_k[index], tokens.grid_v[index], tokens.grid)
        banks = [self._read(layer, row) for row in rows]
        self._ledger.shared_layers += any(banks)
        if self._masked and not self._sharing.all_to_all:
            out = plain(tokens.q, tokens.k, tokens.v)
            for index, (row, bank) in enumerate(zip(rows, banks, strict=True)):
                self._route(out[index], index, row, bank, tokens, attend)
            return out
        if not any(banks):
            return plain(tokens.q, tokens.k, tokens.v)
        outputs = []
        for row, bank, q, k, v in zip(rows, banks, tokens.q, tokens.k, tokens.v, strict=True):
            # Without masks a source lends the same tokens for each of its characters.
            lent = list({id(part): part for parts in bank.values() for part in parts}.values())
            strength = self.strength(row.lane.branch) if lent else 0.0
            parts = [plain(q[None], k[None], v[None])[0]] if strength < 1 else []
            if strength > 0:
                parts.append(appended(attend, q, k, v, lent))
                self._count(q, len(k) * (strength < 1), lent, k)
            outputs.append(torch.lerp(parts[0], parts[1], strength) if len(parts) == 2 else parts[0])
        return torch.stack(outputs)

    def _key(self, layer: Hashable, row: Row, source: Frame, name: str) -> Hashable:
        # All-to-all pages meet inside one call, where each entry has only its own kind beside it.
        lane = row.lane.index if self._sharing.all_to_all and source.picture is None else None
        return layer, row.lane.branch, lane, source, name if self._masked else None

    def _write(self, layer: Hashable, row: Row, k: Tensor, v: Tensor, grid: Grid) -> None:
        if not (row.lane.writes or self._sharing.all_to_all) or self.strength(row.lane.branch) == 0:
            return
        for name in row.frame.lends:
            key = self._key(layer, row, row.frame, name)
            if not self._masked:
                self._kept[key] = (k, v)
            elif (lent := self._lent(row, name, grid, k.device)) is not None:
                self._kept[key] = (k[lent], v[lent])
            else:
                self._kept[key] = None

    def _read(self, layer: Hashable, row: Row) -> dict[str, list[KeysValues]]:
        bank: dict[str, list[KeysValues]] = {}
        for name, sources in row.frame.sources.items() if self.strength(row.lane.branch) else ():
            for source in sources:
                key = self._key(layer, row, source, name)
                if key not in self._kept and (source, row.lane.branch) not in self._silent:
                    raise SamecastError(
                        f"Shared Attention Patch: another node skipped {source.label.lower()}, which "
                        f"{row.frame.label.lower()} reads, so use Step Forecast in place of that cache."
                    )
                if (part := self._kept.get(key)) is not None:
                    bank.setdefault(name, []).append(part)
        return bank

    def _lent(self, row: Row, name: str, grid: Grid, device: torch.device) -> Tensor | None:
        """The positions that a source lends for a character: its mask, less the dropout."""
        key = ("lent", row.frame, name, grid, row.lane.window)
        if key not in self._worked_out:
            labels = self.labels(row, grid)
            lent = None if labels is None else labels == row.frame.names.index(name)
            if lent is not None and not self._sharing.all_to_all:
                # The edge holds some background, which would tint the readers' own.
                lent = without_margin(lent, grid)
            if lent is not None and self._dropout:
                draw = generator(row.frame.seed, "dropout", self._step, *grid)
                lent &= torch.rand(len(lent), generator=draw) >= self._dropout
            self._worked_out[key] = _positions(lent, device)
        positions: Tensor | None = self._worked_out[key]
        return positions

    def _route(
        self, out: Tensor, index: int, row: Row, bank: dict[str, list[KeysValues]], tokens: Tokens, attend: Attend
    ) -> None:
        selected = tokens.selected[index] if tokens.selected else None
        k, v, strength = tokens.grid_k[index], tokens.grid_v[index], self.strength(row.lane.branch)
        for name, (queries, own_keys) in self._routes(row, tokens.grid, selected, out.device).items() if bank else ():
            if name is None or name in bank:
                lent = [] if name is None else bank[name]
                queries = queries if tokens.slots is None else tokens.slots[index, queries]
                routed_(out, attend, tokens.q[index], k, v, lent, queries, own_keys, strength)
                self._count(queries, len(own_keys), lent, k)

    def _routes(self, row: Row, grid: Grid, selected: Tensor | None, device: torch.device) -> Routes:
        """No figure sees another, since self-attention is also how one figure comes to wear another's colours."""
        key = ("routes", row.frame, grid, row.lane.window, id(selected))
        if key not in self._worked_out:
            routes: Routes = {}
            if (labels := self.labels(row, grid)) is not None:
                # Any of the figure that its mask missed would teach the rest its own look, so the margin is unseen too.
                background, bystanders = ~with_margin(labels != BACKGROUND, grid), labels >= len(row.frame.names)
                regions = [(name, labels == own, background) for own, name in enumerate(row.frame.names)]
                for name, inside, seen in [*regions, (None, bystanders, background | bystanders)]:
                    if (queries := _positions(inside if selected is None else inside[selected], device)) is not None:
                        routes[name] = queries, upload(seen.nonzero()[:, 0], device)
            self._worked_out[key] = routes
        found: Routes = self._worked_out[key]
        return found

    def _count(self, queries: Tensor, own_keys: int, lent: Sequence[KeysValues], k: Tensor) -> None:
        self._ledger.flops += 4 * len(queries) * (own_keys + sum(len(keys) for keys, _ in lent)) * k.shape[1]


def _positions(chosen: Tensor | None, device: torch.device) -> Tensor | None:
    if chosen is None or not chosen.any():
        return None
    return upload(chosen.nonzero()[:, 0], device)
