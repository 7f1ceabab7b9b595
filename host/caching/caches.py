"""The caches, and one run's use of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import psutil

from ...core.book.pictures import Picture
from ...core.cache import DRAWING_BUDGET, KEY_VALUE_BUDGET, Cache, Drawing
from ...core.layout import Size
from ...core.sharing.keys import KeyValues, Subject
from ..steps.feature import Run
from .fingerprints import Unknown, identity, when_gone
from .keys import content_keys

KEY_VALUES = Cache[KeyValues](KEY_VALUE_BUDGET)
DRAWINGS = Cache[Drawing](DRAWING_BUDGET)


def forget(model: int | None = None) -> None:
    """Empties both caches of one model's entries, or of all."""
    for cache in (KEY_VALUES, DRAWINGS):
        cache.forget(lambda key: model in (None, key[0]))


class RunCache:
    """Where pictures have no content keys, it keeps only keys and values, and only for this run."""

    def __init__(self, run: Run, remember: bool) -> None:
        self._keys: dict[Picture, tuple[Hashable, ...]] = {}
        if remember and run.request.book and not run.plan.all_to_all and DRAWINGS.budget:
            when_gone(model := run.request.guider.model_patcher.model, forget)
            try:
                self._keys = {picture: (identity(model), key) for picture, key in content_keys(run).items()}
            except Unknown as unknown:
                run.notes.append(f"No page is remembered, because Samecast cannot tell what {unknown} does to it.")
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
