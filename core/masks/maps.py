"""One batch's attention maps, gathered layer by layer on the device."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...kernels.maps import directions, like_backdrop, sharpened, subject_attention, word_attention
from ..book.pictures import Picture
from ..book.rows import Row
from ..layout import Layout
from .regions import AttentionMaps, Grid, resize
from .words import token_weights


class MapCollector:
    def __init__(self, layout: Layout, watched: Collection[Picture], refined: bool) -> None:
        self._layout = layout
        self._watched = watched
        self._refined = refined
        # A node may shrink some layers' grids, so there is a sum for each.
        self._sums: dict[Grid, Tensor] = {}
        # The pictures, their token weights, and what was seen of them all.
        self._found: tuple[list[Picture], list[Tensor], AttentionMaps] | None = None

    def add(
        self, layer: tuple[str, int, int], rows: Sequence[Row], q: Tensor, k: Tensor, heads: int, grid: Grid
    ) -> None:
        """Takes one cross-attention layer's queries and keys."""
        story = [index for index, row in enumerate(rows) if row.role.story and row.role.main]
        if not story:
            return
        span = slice(story[0], story[-1] + 1)
        if any(layer[:2] == stack.key for stack in self._layout.watched):
            attention = word_attention(q[span], k[span], heads)
            self._sums[grid] = attention.add_(self._sums[grid]) if grid in self._sums else attention
        if layer == self._layout.last_block and self._sums:
            self._sum_up(rows[span], q[span], grid, k.shape[1])

    def _sum_up(self, rows: Sequence[Row], features: Tensor, grid: Grid, keys: int) -> None:
        weights = [
            row.over_keys(token_weights(row.picture.prompt, self._refined), keys)
            if row.picture.prompt and row.picture in self._watched
            else torch.zeros(0, keys)
            for row in rows
        ]
        padded = pad_sequence(weights, batch_first=True).to(features.device)
        # The finest first, since Apple's devices cannot shrink by a ratio that is not whole.
        sums = sorted(self._sums.items(), key=lambda item: item[0], reverse=True)
        total, *others = (subject_attention(attention, padded).unflatten(2, size) for size, attention in sums)
        total = sum((resize(other, total.shape[2:]) for other in others), total)
        unit = directions(features)
        sharp, backdrop = total, like_backdrop(unit, grid)
        if self._refined:
            sharp = sharpened(resize(total, grid).flatten(2), unit, backdrop).unflatten(2, grid)
        self._found = [row.picture for row in rows], weights, AttentionMaps(sharp, total, backdrop.view(-1, 1, *grid))
        self._sums.clear()

    def read(self) -> Iterator[tuple[Picture, AttentionMaps]]:
        """Each watched picture's maps. This waits for the device, so it comes between calls."""
        if self._found:
            pictures, weights, seen = self._found
            for picture, rows, *parts in zip(pictures, weights, *(part.cpu() for part in seen), strict=True):
                if len(rows):
                    yield picture, AttentionMaps(*(part[: len(rows)] for part in parts))
