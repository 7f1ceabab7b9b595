"""Progress and previews."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ...core.sharing.lineup import Frame


class Progress:
    """Shows the host one run over the user's pages, whatever the groups and hidden anchors."""

    def __init__(self, callback: Callable[..., None] | None, groups: int, like: Tensor) -> None:
        self._callback = callback
        self._groups = groups
        self._group = -1
        self._rows: list[int] = []
        self._whole = [torch.zeros_like(like) for _ in range(2 * (groups > 1))]
        self.drawn: set[Frame] = set()

    def begin(self, frames: list[Frame]) -> list[int]:
        self._group += 1
        self._rows = [frame.row for frame in frames if frame.row is not None]
        self.drawn.update(frames)
        return self._rows

    def step(self, step: int, denoised: Tensor, x: Tensor, steps: int) -> None:
        if self._callback is None:
            return
        shown = [denoised[: len(self._rows)], x[: len(self._rows)]]
        for whole, part in zip(self._whole, shown, strict=False):
            whole[self._rows] = part
        self._callback(self._group * steps + step, *(self._whole or shown), self._groups * steps)
