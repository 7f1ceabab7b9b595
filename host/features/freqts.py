"""FreqTS's hooks: whole transformer stacks on the selected tokens, and cached results for the rest."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...core.layout import StackKey
from ...core.masks.regions import Grid
from ...core.sharing.lineup import Frame
from ...core.sharing.settings import Selection
from ...core.speed.selection import Ranking
from ...kernels.frequency import amplitude, spatial_detail
from ...kernels.pooling import pool, unpool
from ..steps.batch import Row, upload
from ..steps.conds import POSITIVE, Lane
from .pruning import take


@dataclass
class StackCache:
    """What one row last computed in one stack, at every token."""

    grid: Grid
    residual: Tensor
    # For each block, averaged over 2x2 cells. Exact ones take four times the memory, for about a decibel.
    keys_values: list[tuple[Tensor, Tensor]] = field(default_factory=list)


class Caches:
    """FreqTS's memory for one group of frames."""

    def __init__(self, settings: Selection) -> None:
        self.settings = settings
        self.stacks: dict[Frame, dict[tuple[Lane, StackKey], StackCache]] = {}
        self._rankings: dict[tuple[Frame, StackKey], tuple[Grid, Ranking]] = {}
        self._scores: dict[tuple[Frame, StackKey], tuple[Grid, Tensor]] = {}

    def cover(self, frame: Frame, lanes: Collection[Lane]) -> bool:
        """Whether the frame's last whole step ran all of these lanes."""
        cached = {lane for lane, _ in self.stacks.get(frame, {})}
        return bool(cached) and all(lane in cached or lane.window for lane in lanes)

    def score(self, frame: Frame, stack: StackKey, tokens: Tensor, grid: Grid) -> None:
        scores = amplitude(tokens) if self.settings.score == "amplitude" else spatial_detail(tokens, grid)
        self._scores[frame, stack] = grid, scores

    def rank(self) -> None:
        """Ranks what the evaluation scored. Done between evaluations, since it waits for the device."""
        self._rankings |= {key: (grid, Ranking(scores.cpu())) for key, (grid, scores) in self._scores.items()}
        self._scores.clear()

    def select(self, frame: Frame, stack: StackKey, grid: Grid, low_keep: float) -> Tensor | None:
        ranked_grid, ranking = self._rankings.get((frame, stack), (None, None))
        return ranking.select(self.settings.high_share, low_keep) if ranking and ranked_grid == grid else None

    def clear(self) -> None:
        self.stacks.clear()
        self._scores.clear()


class Selector:
    """Runs the stacks of one call. With `low_keep` None they run whole and refill the caches."""

    def __init__(self, caches: Caches, frames: Sequence[Frame], low_keep: float | None) -> None:
        self._caches = caches
        self._low_keep = low_keep
        self._chosen: dict[Hashable, Tensor | None] = {}
        if low_keep is None:
            caches.stacks |= {frame: {} for frame in frames}
        # These describe the stack that is running.
        self.selected: list[Tensor] | None = None
        self.positions: Tensor | None = None
        self._own: list[StackCache] = []
        self._entered: Tensor | None = None

    def enter(self, rows: Sequence[Row], stack: StackKey, tokens: Tensor, grid: Grid) -> Tensor:
        """The tokens that the stack's blocks should run on."""
        self._entered = tokens
        if rows[0].lane.window:
            return tokens
        cached = [self._caches.stacks[frame].get((lane, stack)) for frame, lane in rows]
        usable = [cache for cache in cached if cache and cache.grid == grid]
        if self._low_keep is not None and len(usable) == len(rows):
            chosen = [self._choose(row.frame, stack, grid, self._low_keep) for row in rows]
            if all(own is not None for own in chosen):
                self.selected, self._own = [own for own in chosen if own is not None], usable
                self.positions = upload(torch.stack(self.selected), tokens.device)
                return take(tokens, self.positions)
        for (frame, lane), own in zip(rows, tokens, strict=True):
            self._own.append(StackCache(grid, torch.empty_like(own)))
            self._caches.stacks[frame][lane, stack] = self._own[-1]
            if lane.branch == POSITIVE and lane.writes:
                self._caches.score(frame, stack, own, grid)
        return tokens

    def keys_values(self, block: int, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values for the whole grid. Tokens that are not run must stay visible, or the picture falls apart."""
        if self.positions is None:
            for cache, keys, values in zip(self._own, k, v, strict=False):
                cache.keys_values.append((pool(keys, cache.grid), pool(values, cache.grid)))
            return k, v
        grid, positions = self._own[0].grid, self.positions[..., None].expand_as(k)
        keys, values = (
            torch.stack(own) for own in zip(*(cache.keys_values[block] for cache in self._own), strict=True)
        )
        return unpool(keys, grid).scatter_(1, positions, k), unpool(values, grid).scatter_(1, positions, v)

    def leave(self, out: Tensor) -> Tensor:
        """The stack's output at every token."""
        entered, positions = self._entered, self.positions
        assert entered is not None
        caches = self._own
        self.release()
        if positions is None:
            for cache, before, after in zip(caches, entered, out, strict=False):
                torch.sub(after, before, out=cache.residual)
            return out
        for cache, own, before, after in zip(caches, positions, entered, out, strict=True):
            cache.residual[own] = after - before[own]
        return entered + torch.stack([cache.residual for cache in caches])

    def release(self) -> None:
        self.selected, self.positions, self._own, self._entered = None, None, [], None

    def _choose(self, frame: Frame, stack: StackKey, grid: Grid, low_keep: float) -> Tensor | None:
        if (frame, stack) not in self._chosen:
            self._chosen[frame, stack] = self._caches.select(frame, stack, grid, low_keep)
        return self._chosen[frame, stack]
