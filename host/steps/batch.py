"""One call into the host for a few frames: which UNet row is which."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import comfy.model_management
import torch
from torch import Tensor

from ...core.errors import SamecastError
from ...core.masks.regions import Grid
from ...core.sharing.lineup import Frame
from .conds import Lane

Options = dict[str, Any]


class Row(NamedTuple):
    frame: Frame
    lane: Lane

    @property
    def period(self) -> int:
        """The length of one copy of the story's prompt. It is repeated to match longer ones in the same call."""
        prompt, length = self.frame.prompt, self.lane.story_length
        assert prompt is not None
        assert length is not None
        return prompt.length if length % prompt.length == 0 else length


@dataclass(frozen=True)
class Call:
    frames: Sequence[Frame]
    lanes: Mapping[Any, Lane]

    def rows(self, options: Options, count: int) -> list[Row]:
        """The host may run the lanes together or apart, in any order. Its uuids say which are here."""
        rows = [Row(frame, self.lanes[lane]) for lane in options["uuids"] for frame in self.frames]
        if len(rows) != count:
            raise retiled()
        return rows


def grid_of(options: Options) -> Grid:
    height, width = options["activations_shape"][2:]
    return height, width


def layer_of(options: Options) -> tuple[str, int, int]:
    side, index = options["block"]
    return side, index, options["block_index"]


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting, on the devices where that is safe."""
    return tensor.to(device, non_blocking=comfy.model_management.device_supports_non_blocking(device))


def retiled() -> SamecastError:
    return SamecastError(
        "Samecast: another node tiles or merges the model's tokens, as HyperTile and ToMe do, so remove that node."
    )
