"""Finding each balloon a place in its panel: off the figures, in reading order, with its tail towards the speaker."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from ..story.positions import ACROSS, Position
from .document import Box, Point, Size, Text, Words
from .pages import Printed

PADDING = 6
# The panel is searched on a grid of this many points.
_STEP = 2
_CLEARANCE, _TAIL_BASE, _SHORTEST_TAIL = 3, 4, 7
# How many grid steps a mask may fall short of its figure.
_MASK_ERROR = 2
# The part of a figure that counts as its head, as a share of its height.
_HEAD = 0.55
# How many of a balloon's best places are tried for a free line to the speaker, and how many are searched further.
_TRIED, _KEPT = 400, 4
_FREE, _TAKEN = -1, -2


class Utterance(NamedTuple):
    # The speaker, or None for a caption.
    name: str | None
    words: Words
    # The size of the words at each width that is tried.
    sizes: Sequence[Size]


class Panel:
    def __init__(self, cell: Box, picture: Box, printed: Printed, whole: bool, rtl: bool) -> None:
        """With `whole`, balloons keep off whole figures. Otherwise they keep off only the heads."""
        self._cell, self._picture, self._page, self._rtl = cell, picture, printed.page, rtl
        self._ys = cell.y + _STEP * (np.arange(int(cell.height // _STEP)) + 0.5)
        self._xs = cell.x + _STEP * (np.arange(int(cell.width // _STEP)) + 0.5)
        labels = (
            printed.labels if printed.labels is not None else np.full((1, 1), _TAKEN if self._page.names else _FREE)
        )
        rows = np.floor((self._ys - picture.y) / picture.height * len(labels)).astype(int)
        columns = np.floor((self._xs - picture.x) / picture.width * labels.shape[1]).astype(int)
        padded = np.pad(labels, 1, constant_values=_FREE)
        self._labels = padded[np.ix_(rows.clip(-1, len(labels)) + 1, columns.clip(-1, labels.shape[1]) + 1)]
        heads = [self._head(label) for label in range(len(self._page.names))]
        self._heads = {name: head for name, head in zip(self._page.names, heads, strict=True) if head.any()}
        blocked = self._labels != _FREE if whole else np.any([self._labels == _TAKEN, *heads], 0)
        self._blocked = scipy.ndimage.binary_dilation(blocked, iterations=_MASK_ERROR)

    def _head(self, label: int) -> NDArray[np.bool_]:
        figure: NDArray[np.bool_] = self._labels == label
        if len(rows := np.flatnonzero(figure.any(1))):
            figure[rows[0] + math.ceil(_HEAD * (rows[-1] + 1 - rows[0])) :] = False
        return figure

    def lettered(self, utterances: Sequence[Utterance], placed: Sequence[Text] = ()) -> list[Text] | None:
        """Places the utterances, or returns None. To stay quick, only the first balloon tries several places."""
        if len(placed) == len(utterances):
            return list(placed)
        tries = _KEPT if not any(text.tail for text in placed) and utterances[len(placed)].name else 1
        for text, _ in zip(self._places(utterances[len(placed)], placed), range(tries), strict=False):
            if (texts := self.lettered(utterances, [*placed, text])) is not None:
                return texts
        return None

    def _places(self, utterance: Utterance, placed: Sequence[Text]) -> Iterator[Text]:
        """Yields places for the utterance, best first, each well away from those yielded before."""
        taken = np.zeros_like(self._blocked)
        for text in placed:
            taken |= self._inside(text.box.inset(-_CLEARANCE))
            if text.tail:
                taken[self._along(text.box.centre, text.tail[1])] = True
        target = self._target(utterance.name)
        found = [place for size in utterance.sizes for place in self._boxes(size, taken, placed, target)]
        given: list[Box] = []
        for _, box in sorted(found, key=lambda place: place[0]):
            if any(math.dist(box.centre, earlier.centre) < self._cell.width / 6 for earlier in given):
                continue
            tail = self._tail(box, target, utterance.name, taken) if target and utterance.name else ()
            if tail is not None:
                given.append(box)
                yield Text(box, utterance.words, PADDING, min(box.height / 2, 12) if tail else 0, True, tail)

    def _target(self, name: str | None) -> Point | None:
        """Where a tail points: the speaker's head or, for one who is out of view, the edge where reading ends."""
        picture = self._picture
        if name is None:
            return None
        if name in self._heads:
            rows, columns = np.nonzero(self._heads[name])
            middle = ((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2).argmin()
            return float(self._xs[columns[middle]]), float(self._ys[rows[middle]])
        if name not in self._page.names:
            return self._cell.x + self._cell.width * (not self._rtl), self._cell.y + self._cell.height / 5
        across = self._page.tags.positions.get(name, Position()).across or "centre"
        side = (ACROSS.index(across) + 0.5) / len(ACROSS)
        return picture.x + side * picture.width, picture.y + picture.height / 3

    def _boxes(
        self, size: Size, taken: NDArray[np.bool_], placed: Sequence[Text], target: Point | None
    ) -> Iterator[tuple[float, Box]]:
        """The best free places for words of this size, with their costs."""
        width, height = size[0] + 2 * PADDING + 1, size[1] + 2 * PADDING
        across, down = (math.ceil((side + 2 * _CLEARANCE) / _STEP) for side in (width, height))
        if down > len(self._ys) or across > len(self._xs):
            return
        sums = np.pad((self._blocked | taken).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
        covered = sums[down:, across:] - sums[:-down, across:] - sums[down:, :-across] + sums[:-down, :-across]
        rows, columns = np.nonzero(covered == 0)
        x, y = self._cell.x + columns * _STEP + _CLEARANCE, self._cell.y + rows * _STEP + _CLEARANCE
        # How far along its line the eye has come.
        along = self._cell.x + self._cell.width - x - width if self._rtl else x - self._cell.x
        costs = y - self._cell.y + height / 2
        costs = costs + (np.hypot(x + width / 2 - target[0], y + height / 2 - target[1]) if target else along)
        if placed:
            last = placed[-1].box
            beside = (x + width <= last.x if self._rtl else x >= last.x + last.width) & (y >= last.y)
            costs[~(beside | (y >= last.y + last.height))] = np.inf
        for best in np.argsort(costs)[: 5 * _TRIED : 5]:
            if np.isfinite(costs[best]):
                yield float(costs[best]), Box(float(x[best]), float(y[best]), width, height)

    def _tail(self, box: Box, target: Point, name: str, taken: NDArray[np.bool_]) -> tuple[Point, ...] | None:
        """A tail that stops short of the speaker. None if somebody else, or another balloon, is in the way."""
        reach = max(box.width - box.height, 0) / 2
        root = (min(max(target[0], box.centre[0] - reach), box.centre[0] + reach), box.centre[1])
        rows, columns = self._along(root, target)
        met = np.flatnonzero(self._labels[rows, columns] != _FREE)
        end = met[0] if len(met) else len(rows)
        if (
            name in self._heads
            and end < len(rows)
            and self._labels[rows[end], columns[end]] != self._page.names.index(name)
        ):
            return None
        free = ~self._inside(box)[rows[:end], columns[:end]]
        if taken[rows[:end], columns[:end]].any() or free.sum() < _SHORTEST_TAIL:
            return None
        length = math.dist(root, target)
        dx, dy = (target[0] - root[0]) / length, (target[1] - root[1]) / length
        tip = (root[0] + dx * (end - 2), root[1] + dy * (end - 2))
        left, right = ((root[0] + side * dy, root[1] - side * dx) for side in (_TAIL_BASE, -_TAIL_BASE))
        return left, tip, right

    def _inside(self, box: Box) -> NDArray[np.bool_]:
        rows = (box.y <= self._ys) & (self._ys <= box.y + box.height)
        return np.outer(rows, (box.x <= self._xs) & (self._xs <= box.x + box.width))

    def _along(self, start: Point, end: Point) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows and columns of a line, one for each point of its length."""
        xs, ys = np.linspace(start, end, max(int(math.dist(start, end)), 1)).T
        rows = ((ys - self._cell.y) // _STEP).astype(np.int64).clip(0, len(self._ys) - 1)
        return rows, ((xs - self._cell.x) // _STEP).astype(np.int64).clip(0, len(self._xs) - 1)
