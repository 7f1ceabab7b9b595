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
    """It keeps only keys and values, and only for this run."""

    def __init__(self, run: Run) -> None:
        self._key_values = Cache[KeyValues](KEY_VALUES.budget - KEY_VALUES.nbytes)
        when_gone(model := run.request.guider.model_patcher.model, forget)
        self._model = identity(model)

    def drawing(self, picture: Picture) -> Drawing | None:
        return None

    def keep(self, picture: Picture, drawing: Drawing) -> None:
        """Takes a picture as soon as it is finished."""

    def lasting_key(self, picture: Picture) -> Hashable | None:
        """What a picture's keys and values go by in later runs on this model."""
        return None

    def keys(self, subject: Subject, size: Size, read: Callable[[], KeyValues]) -> KeyValues:
        """A subject's keys and values at this size, which are `read` unless they are cached."""
        source, name = subject
        lasting = self.lasting_key(source)
        cache = KEY_VALUES if lasting else self._key_values
        key = self._model, lasting or source, name and source.subjects.index(name), size
        if not (found := cache.get(key)):
            cache.put(key, found := read(), psutil.virtual_memory().available)
        return found


class MemoryCache(RunCache):
    """It keeps pictures in RAM by their content keys, if it can tell all that shapes them."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._keys: dict[Picture, bytes] = {}
        if run.request.book and not run.plan.all_to_all and DRAWINGS.budget:
            try:
                self._keys = content_keys(run)
            except Unknown as unknown:
                run.notes.append(f"No page is remembered, because Samecast cannot tell what {unknown} does to it.")

    def drawing(self, picture: Picture) -> Drawing | None:
        return DRAWINGS.get((self._model, self._keys.get(picture)))

    def keep(self, picture: Picture, drawing: Drawing) -> None:
        if self._keys:
            DRAWINGS.put((self._model, self._keys[picture]), drawing, psutil.virtual_memory().available)

    def lasting_key(self, picture: Picture) -> Hashable | None:
        return self._keys.get(picture)


CacheFor = Callable[[Run], RunCache]
