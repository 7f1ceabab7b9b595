"""The caches, and one run's use of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import psutil

from ...core.book.pictures import Picture
from ...core.cache import Cache, Drawing
from ...core.layout import Size
from ...core.sharing.keys import KeyValues, Subject
from ...core.sharing.plan import Plan
from ..features.sharing import SharedAttention
from ..steps.feature import Feature
from ..steps.request import SampleRequest
from .fingerprints import Unknown, identity, when_gone
from .keys import content_keys

# A look's keys are a thousand times a page, so they have a budget of their own and cannot crowd the pages out.
KEY_VALUES = Cache[KeyValues](SharedAttention.BUDGET)
DRAWINGS = Cache[Drawing](SharedAttention.BUDGET / 3)


def forget(model: int | None = None) -> None:
    """Empties both caches of one model's entries, or of all."""
    for cache in (KEY_VALUES, DRAWINGS):
        cache.forget(lambda key: model in (None, key[0]))


class RunCache:
    """Where pictures have no content keys, it keeps only keys and values, and only for this run."""

    def __init__(self, request: SampleRequest, plan: Plan, features: Sequence[Feature[Any]], remember: bool) -> None:
        self.notes: list[str] = []
        self._keys: dict[Picture, tuple[Hashable, ...]] = {}
        if remember and request.book and not plan.all_to_all and DRAWINGS.budget:
            model = request.guider.model_patcher.model
            when_gone(model, forget)
            settings = [(type(feature).__name__, feature.settings) for feature in features]
            try:
                found = content_keys(request, plan, settings)
                self._keys = {picture: (identity(model), key) for picture, key in found.items()}
            except Unknown as unknown:
                self.notes = [f"No page is remembered, because Samecast cannot tell what {unknown} does to it."]
        self._key_values = KEY_VALUES if self._keys else Cache[KeyValues](KEY_VALUES.budget - KEY_VALUES.nbytes)

    def drawing(self, picture: Picture) -> Drawing | None:
        return DRAWINGS.get(self._keys[picture]) if self._keys else None

    def keep(self, picture: Picture, drawing: Drawing) -> None:
        if self._keys:
            DRAWINGS.put(self._keys[picture], drawing, psutil.virtual_memory().available)

    def keys(self, subject: Subject, size: Size, read: Callable[[], KeyValues]) -> KeyValues:
        """A subject's keys and values at this size, which are `read` unless they are cached."""
        source, name = subject
        key = (*self._keys.get(source, (source,)), name and source.subjects.index(name), size)
        if not (found := self._key_values.get(key)):
            self._key_values.put(key, found := read(), psutil.virtual_memory().available)
        return found
