"""A ControlNet chain with only some pages' hints."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor


class _Hinted:
    """An adapter never notices that the number of rows has changed, so we do."""

    def __init__(self, control: Any) -> None:
        self._control = control
        self._rows = 0

    def get_control(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if len(x) != self._rows:
            self._rows = len(x)
            self._control.cond_hint = self._control.control_input = None
        return self._control.get_control(x, *args, **kwargs)


def with_hints(control: Any, rows_in: Callable[[int], list[int] | None]) -> Any:
    """`rows_in` gives the pages' rows among so many hints, or None if they have none."""
    if control is None:
        return None
    previous = with_hints(control.previous_controlnet, rows_in)
    batches = [control.cond_hint_original, *control.extra_concat_orig]
    if all(len(batch) == 1 for batch in batches) and previous is control.previous_controlnet:
        return control
    if rows_in(len(batches[0])) is None:
        return previous
    # Shallow, so that it keeps what pre_run built: ControlLora's is a whole network.
    own = copy.copy(control)
    own.cond_hint_original, *own.extra_concat_orig = (batch[rows_in(len(batch)) or [0]] for batch in batches)
    own.previous_controlnet = previous
    return _Hinted(own)
