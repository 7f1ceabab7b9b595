"""One row of a model call: a picture under one of its prompts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from .pictures import Picture

POSITIVE, NEGATIVE = "positive", "negative"
# Top, left, bottom and right of an area's crop, as shares of the page.
Window = tuple[float, float, float, float]


@dataclass(frozen=True)
class Role:
    """What one of the sampler's prompts is to Samecast."""

    branch: str
    index: int
    window: Window | None
    # Whether it is its branch's main prompt for the whole page, which masks and scores are read from.
    main: bool
    # Whether it is the story's positive, so that the characters' token positions apply.
    story: bool = field(compare=False)
    # The tokens that another node has added to the end of the story's prompts.
    added: int = field(default=0, compare=False)


class Row(NamedTuple):
    picture: Picture
    role: Role

    def over_keys(self, values: Tensor, keys: int) -> Tensor:
        """Lays (..., prompt tokens) over a layer's keys. A prompt is repeated to match longer ones in its call."""
        values = F.pad(values, (0, self.role.added)) if self.role.added else values
        copies, rest = divmod(keys, values.shape[-1])
        return values if (copies, rest) == (1, 0) else F.pad(values.tile(copies), (0, rest))
