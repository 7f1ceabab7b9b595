"""Cross-attention: reading where each character is, and keeping placed characters in their zones."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

import torch
from comfy.ldm.modules.attention import optimized_attention_masked
from torch import Tensor

from ..core.frames import Frame
from ..core.regions import Grid, resize, token_weights
from ..core.zones import inside_zones
from ..kernels.attention import subject_attention
from .call import Options, Row

# Added to the scores of a character's words outside its zone. Finite, so that it is safe in fp16 on every backend.
_OUTSIDE = -20.0
_INSIDE = 0.0


class Watcher:
    """Sums one evaluation's attention maps on the device, for the frames whose masks need them."""

    def __init__(self, frames: Collection[Frame], with_details: bool) -> None:
        self.frames = frames
        self._with_details = with_details
        self._weights: dict[Frame, Tensor] = {}
        self._sums: dict[Frame, Tensor] = {}

    def watch(self, rows: Sequence[Row], q: Tensor, k: Tensor, heads: int, grid: Grid) -> None:
        for (frame, lane), queries, keys in zip(rows, q, k, strict=True):
            if frame not in self.frames or frame.prompt is None or not lane.story_length or not lane.writes:
                continue
            if frame not in self._weights:
                weights = token_weights(frame.prompt, lane.story_length, self._with_details)
                self._weights[frame] = weights.to(q.device, non_blocking=True)
            # The host repeats a prompt to match a longer one, and each copy takes an equal share of the attention.
            length = frame.prompt.length if lane.story_length % frame.prompt.length == 0 else lane.story_length
            maps = subject_attention(queries, keys[:length], heads, self._weights[frame][:, :length]).unflatten(1, grid)
            if (total := self._sums.get(frame)) is not None:
                maps = total + (maps if maps.shape == total.shape else resize(maps, (total.shape[1], total.shape[2])))
            self._sums[frame] = maps

    def maps(self) -> dict[Frame, Tensor]:
        return {frame: total.cpu() for frame, total in self._sums.items()}


class Placer:
    """Hides a placed character's words from the rest of the page, which is what makes it appear in its zone."""

    def __init__(self) -> None:
        self._biases: dict[Hashable, Tensor] = {}

    @staticmethod
    def places(row: Row) -> bool:
        return any(row.frame.zones) and row.lane.story_length is not None and row.lane.window is None

    def attend(
        self, row: Row, q: Tensor, k: Tensor, v: Tensor, options: Options, grid: Grid, selected: Tensor | None
    ) -> Tensor:
        """One row's cross-attention, (tokens, width)."""
        key = (row, grid, len(k))
        if key not in self._biases:
            self._biases[key] = _bias(row, grid, len(k)).to(q.device, q.dtype, non_blocking=True)
        bias = self._biases[key] if selected is None else self._biases[key][selected]
        settings = {"attn_precision": options["attn_precision"], "transformer_options": options}
        out: Tensor = optimized_attention_masked(q[None], k[None], v[None], options["n_heads"], bias[None], **settings)
        return out[0]


def _bias(row: Row, grid: Grid, length: int) -> Tensor:
    prompt, story_length = row.frame.prompt, row.lane.story_length
    assert prompt is not None
    assert story_length is not None
    period = prompt.length if story_length % prompt.length == 0 else story_length
    bias = torch.zeros(grid[0] * grid[1], period)
    inside = inside_zones(row.frame.zones, grid).flatten(1)
    for tokens, zone, own in zip(prompt.characters, row.frame.zones, inside, strict=True):
        if zone:
            bias[:, list(tokens.description)] = torch.where(own, _INSIDE, _OUTSIDE)[:, None]
    return bias.repeat(1, length // period)
