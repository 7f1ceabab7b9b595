"""How many pictures share a batch, by the host's own estimate of their memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import comfy.model_management
import comfy.sampler_helpers

from ...core.book.pictures import Picture
from ..families.family import Route
from ..features.sharing import SharedAttention
from ..seams import KEY
from ..steps.feature import Run

# Unasked, a batch holds no more than this, so that a longer book takes no more memory.
MOST_UNASKED = 16
# The host parts a batch's prompts unless this many times its estimate is free.
_HOSTS_MARGIN = 1.5


@dataclass(frozen=True)
class BatchSizing:
    run: Run
    # The pictures that are to be drawn.
    waiting: Sequence[Picture]

    def fits(self, batch: Sequence[Picture]) -> bool:
        if len(batch) > (self._asked or MOST_UNASKED) or not all(part.allows(batch) for part in self.run.features):
            return False
        return bool(self._asked) or self._needed(batch) <= self._free

    @cached_property
    def _asked(self) -> int:
        """The most pictures in a batch, or 0 for as many as fit."""
        request, plan = self.run.request, self.run.plan
        if not request.book and not plan.routing:
            return len(plan.pictures)
        # Only a UNet's prompts come without masks and references of their own.
        if request.family.route is not Route.ATTENTION:
            return 1
        sharing = request.guider.model_options.get(KEY, {}).get(SharedAttention)
        return int(sharing.pages_at_once) if sharing else 0

    def _needed(self, batch: Sequence[Picture]) -> float:
        request = self.run.request
        shape = [len(batch) * request.rows_a_page, *request.latent.shape[1:-2], *batch[0].size]
        activations = float(request.guider.model_patcher.model.memory_required(shape))
        return _HOSTS_MARGIN * activations + sum(feature.memory(batch) for feature in self.run.features)

    @cached_property
    def _free(self) -> float:
        """What is free once the host has loaded the models, and has moved others aside for the largest batch."""
        guider, largest = self.run.request.guider, self.waiting[-MOST_UNASKED:]
        patcher = guider.model_patcher
        # Only as many as fit beside the weights, since the host would push those out to make room.
        room = comfy.model_management.maximum_vram_for_weights(patcher.load_device) - patcher.model_size()
        count = max(min(len(largest), int(room * len(largest) / self._needed(largest))), 1)
        shape = (count, *self.run.request.latent.shape[1:])
        comfy.sampler_helpers.prepare_sampling(patcher, shape, self.run.request.conds, guider.model_options)
        return float(patcher.get_free_memory(patcher.load_device))


def reserve(kept: float, executor: Any, model: Any, shape: Any, *args: Any, **kwargs: Any) -> Any:
    """Has the host make room for a batch, and for the `kept` bytes that the features hold beside it."""
    # When memory is short the host reserves one row for each of the batch, and ours does not shrink then.
    more = math.ceil(kept / model.model.memory_required([1, *shape[1:]]))
    return executor(model, (shape[0] + more, *shape[1:]), *args, **kwargs)
