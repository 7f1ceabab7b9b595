"""One row of a model call: a picture under one of its prompts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from .pictures import Picture

POSITIVE = "positive"
# Top, left, bottom and right of an area's crop, as shares of the page.
Window = tuple[float, float, float, float]


@dataclass(frozen=True)
class Role:
    """What one of the sampler's prompts is to Samecast."""

    branch: str
    index: int
    window: Window | None
    # Whether it is the one prompt of its branch under which sources lend their characters.
    lends: bool
    # Whether it is the story's positive, so that the characters' token positions apply.
    story: bool = field(compare=False)
    # Its length, if another node has lengthened it.
    lengthened: int | None = field(compare=False)


class Row(NamedTuple):
    picture: Picture
    role: Role

    def over_keys(self, values: Tensor, keys: int) -> Tensor:
        """Lays (..., prompt tokens) over a layer's keys. A prompt is repeated to match longer ones in its call."""
        copy = F.pad(values, (0, self.role.lengthened - values.shape[-1])) if self.role.lengthened else values
        if copy.shape[-1] == keys:
            return copy
        return F.pad(copy.tile(keys // copy.shape[-1]), (0, keys % copy.shape[-1]))
