"""Adaptive guidance, equation 4 of the consistent-characters paper, decided page by page."""

from __future__ import annotations

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from .sharing.lineup import Frame
from .speed.steps import Plan


class Guidance:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._settled: set[Frame] = set()

    def guided(self, frames: Sequence[Frame], sigma: float) -> list[Frame]:
        """The frames that still use their unconditional prediction."""
        if sigma < self._plan.cutoff:
            return []
        return [frame for frame in frames if frame.picture is None and frame not in self._settled]

    def observe(self, frames: Sequence[Frame], conditional: Tensor, unconditional: Tensor) -> None:
        """Ends guidance for each frame whose two predictions, one row a frame, have come to agree."""
        if self._plan.similarity < 1:
            cosines = F.cosine_similarity(conditional.flatten(1), unconditional.flatten(1)).tolist()
            self._settled.update(
                frame for frame, cosine in zip(frames, cosines, strict=True) if cosine >= self._plan.similarity
            )
