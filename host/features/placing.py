"""Keeping each figure's words to its own part of the page, which is what makes it appear there."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import torch
from comfy.ldm.modules.attention import attention_pytorch
from torch import Tensor

from ...core.book.zones import inside_zones
from ...core.masks.regions import Grid, Regions
from ...core.sharing.lineup import Frame
from ..steps.batch import Options, Row, upload

# Added to the scores of hidden words. Finite, so that it is safe in fp16 on every backend.
_HIDDEN = -20.0


def is_placed(frame: Frame, regions: Mapping[Frame, Regions]) -> bool:
    return frame.picture is None and (any(frame.zones) or (frame in regions and bool(regions[frame].parted)))


class Placer:
    def __init__(self, regions: Mapping[Frame, Regions]) -> None:
        self._regions = regions
        self._biases: dict[Hashable, Tensor] = {}

    def places(self, row: Row) -> bool:
        return row.lane.story_length is not None and row.lane.window is None and is_placed(row.frame, self._regions)

    def attend(
        self, row: Row, q: Tensor, k: Tensor, v: Tensor, options: Options, grid: Grid, selected: Tensor | None
    ) -> Tensor:
        """One row's cross-attention, (tokens, width)."""
        key = (row, grid, len(k))
        if key not in self._biases:
            bias = self._bias(row, grid)
            self._biases[key] = upload(bias.repeat(1, len(k) // bias.shape[1]).to(q.dtype), q.device)
        bias = self._biases[key] if selected is None else self._biases[key][selected]
        settings = {"attn_precision": options["attn_precision"], "transformer_options": options}
        # Flash and Sage attention take no bias.
        out: Tensor = attention_pytorch(q[None], k[None], v[None], options["n_heads"], bias[None], **settings)
        return out[0]

    def _bias(self, row: Row, grid: Grid) -> Tensor:
        frame, prompt = row.frame, row.frame.prompt
        assert prompt is not None
        words = [*(tokens.description for tokens in prompt.characters), *prompt.others]
        hidden = torch.zeros(len(words), grid[0] * grid[1], dtype=torch.bool)
        hidden[: len(frame.names)] = ~inside_zones(frame.zones, grid).flatten(1)
        regions = self._regions.get(frame)
        if regions and (labels := regions.labels(grid)) is not None:
            taken = torch.isin(labels, torch.tensor(regions.parted, dtype=torch.long))
            for index in {*range(len(frame.names)), *regions.parted}:
                hidden[index] |= taken & (labels != index)
        bias = torch.zeros(grid[0] * grid[1], row.period)
        for own, where in zip(words, hidden, strict=True):
            bias[where.nonzero(), list(own)] = _HIDDEN
        return bias
