"""Reading off cross-attention where each character is."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from torch import Tensor

from ...core.masks.regions import Grid, Regions, resize, token_weights
from ...core.sharing.lineup import Frame
from ...kernels.attention import sharpened, subject_attention
from ..steps.batch import Row, upload


class Watcher:
    """Sums each call's attention maps on the device, for the frames whose masks need them."""

    def __init__(self, frames: Collection[Frame], as_published: bool) -> None:
        self.frames = frames
        # The paper uses the subject's tokens alone, and does not sharpen.
        self._as_published = as_published
        self._weights: dict[Frame, Tensor] = {}
        self._sums: dict[Frame, Tensor] = {}
        self._sharp: dict[Frame, Tensor] = {}

    def watch(self, rows: Sequence[Row], q: Tensor, k: Tensor, heads: int, grid: Grid) -> None:
        for row, queries, keys in zip(rows, q, k, strict=True):
            frame = row.frame
            if frame.prompt is None or not self._watches(row):
                continue
            if frame not in self._weights:
                weights = token_weights(frame.prompt, row.period, self._as_published)
                self._weights[frame] = upload(weights, q.device)
            maps = subject_attention(queries, keys[: row.period], heads, self._weights[frame]).unflatten(1, grid)
            if (total := self._sums.get(frame)) is not None:
                maps = total + (maps if maps.shape == total.shape else resize(maps, (total.shape[1], total.shape[2])))
            self._sums[frame] = maps

    def sharpen(self, rows: Sequence[Row], q: Tensor, grid: Grid) -> None:
        """Called in the decoder's last block, whose queries serve as features."""
        for row, features in zip(rows, q, strict=True):
            if self._watches(row) and not self._as_published and row.frame in self._sums:
                maps = resize(self._sums[row.frame], grid).flatten(1)
                self._sharp[row.frame] = sharpened(maps, features).unflatten(1, grid)

    def _watches(self, row: Row) -> bool:
        return row.frame in self.frames and bool(row.lane.story_length) and row.lane.writes

    def report_to(self, regions: Mapping[Frame, Regions]) -> None:
        """Done between calls, since it waits for the device. Nothing stays there, however many pages there are."""
        for frame, total in self._sums.items():
            regions[frame].observe(self._sharp.get(frame, total).cpu(), total.cpu())
        for own in (self._weights, self._sums, self._sharp):
            own.clear()
