"""Shared attention for a whole batch in one fused call.

Equation 2 of the consistent-characters paper adds log M to the scores. That equals attending to the kept keys alone,
so each set of queries is gathered beside the keys that it sees. Both are padded to one of a few lengths, because a
GPU builds a plan for each shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]
# Takes (count, tokens, width) queries, keys and values, and a bias that broadcasts over the scores.
Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

# Finite, so that a backend that works in chunks never meets one with nothing in it. It fits in fp16.
_UNSEEN = -1e4
# Lengths are padded to a multiple of these shares of a row's tokens.
_QUERY_STEP, _KEY_STEP = 1 / 3, 1 / 2
# The most keys gathered at once, for each of the batch's own. Only many anchors or all-to-all sharing come near it.
_MOST_GATHERED = 8


class Route(NamedTuple):
    """Some of the batch's queries, the keys that they see, and how far that replaces their plain attention."""

    queries: Indices
    keys: Indices
    strength: float


class Routes(NamedTuple):
    """Routes padded to one shape."""

    # (routes, length) each, and (routes, 1, length).
    queries: Tensor
    keys: Tensor
    bias: Tensor
    # For each query that is no padding: its place among the padded ones, its place in the batch, and its strength.
    real: Tensor
    targets: Tensor
    strengths: Tensor

    def through(self, slots: Tensor, kept: int) -> Routes:
        """The same routes for rows pruned to `kept` queries. `slots`, (rows, tokens), says which stands for a token."""
        flat = (slots + kept * torch.arange(len(slots), device=slots.device)[:, None]).flatten()
        return self._replace(queries=flat[self.queries], targets=flat[self.targets])


def pack(routes: Sequence[Route], queries_a_row: int, keys_a_row: int) -> Routes:
    queries, real = _padded([route.queries for route in routes], queries_a_row * _QUERY_STEP)
    keys, seen = _padded([route.keys for route in routes], keys_a_row * _KEY_STEP)
    bias = np.where(seen, 0, _UNSEEN).astype(np.float32)[:, None]
    strengths = np.array([route.strength for route in routes], np.float32).repeat(real.sum(1))[:, None]
    return Routes(*map(torch.from_numpy, (queries, keys, bias, np.flatnonzero(real), queries[real], strengths)))


def _padded(lists: list[Indices], step: float) -> tuple[Indices, NDArray[np.bool_]]:
    """A list is padded with its own entries, so that a NaN on one page cannot reach another."""
    lengths = np.array([len(own) for own in lists])
    length = math.ceil(math.ceil(lengths.max() / step) * step)
    return np.stack([np.resize(own, length) for own in lists]), np.arange(length) < lengths[:, None]


def routed_(out: Tensor, attend: Attend, q: Tensor, k: Tensor, v: Tensor, routes: Routes) -> None:
    """Moves `out` towards what each route's queries get from its keys. All four are (tokens, width)."""
    at_once = max(_MOST_GATHERED * len(k) // routes.keys.shape[1], 1)
    parts = zip(*(own.split(at_once) for own in (routes.queries, routes.keys, routes.bias)), strict=True)
    answers = [attend(q[queries], k[keys], v[keys], bias) for queries, keys, bias in parts]
    shared = (torch.cat(answers) if len(answers) > 1 else answers[0]).flatten(0, 1)[routes.real]
    out[routes.targets] = torch.lerp(out[routes.targets], shared, routes.strengths)
