"""Reading off cross-attention where each character is."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from torch import Tensor

from ..core.frames import Frame
from ..core.regions import Grid, resize, token_weights
from ..kernels.attention import subject_attention
from .call import Row


class Watcher:
    """Sums one evaluation's attention maps on the device, for the frames whose masks need them."""

    def __init__(self, frames: Collection[Frame], subject_only: bool) -> None:
        self.frames = frames
        self._subject_only = subject_only
        self._weights: dict[Frame, Tensor] = {}
        self._sums: dict[Frame, Tensor] = {}

    def watch(self, rows: Sequence[Row], q: Tensor, k: Tensor, heads: int, grid: Grid) -> None:
        for row, queries, keys in zip(rows, q, k, strict=True):
            frame, lane = row
            if frame not in self.frames or frame.prompt is None or not lane.story_length or not lane.writes:
                continue
            if frame not in self._weights:
                weights = token_weights(frame.prompt, row.period, self._subject_only)
                self._weights[frame] = weights.to(q.device, non_blocking=True)
            maps = subject_attention(queries, keys[: row.period], heads, self._weights[frame]).unflatten(1, grid)
            if (total := self._sums.get(frame)) is not None:
                maps = total + (maps if maps.shape == total.shape else resize(maps, (total.shape[1], total.shape[2])))
            self._sums[frame] = maps

    def maps(self) -> dict[Frame, Tensor]:
        return {frame: total.cpu() for frame, total in self._sums.items()}
