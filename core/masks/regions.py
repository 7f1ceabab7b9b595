"""Subject masks: which tokens of a frame belong to which of its characters.

Maps have a row for each of the frame's characters, then one for each other thing that its prompt names. A token's label
is such a row, or BACKGROUND. A label past the characters' is a bystander's.
"""

from __future__ import annotations

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from ...kernels.otsu import otsu
from ..book.book import Prompt
from ..book.zones import inside_zones
from ..sharing.lineup import Frame
from .figures import Figures, count_peaks, part, scaled

Grid = tuple[int, int]
# Top, left, bottom and right of an area's crop, as shares of the page.
Window = tuple[float, float, float, float]

BACKGROUND = -1
# Clothes and props count towards a mask, but less than the subject.
DETAIL_WEIGHT = 0.5
# On a coarser grid than this, one token is too much of a figure to treat as its edge.
_FINE_GRID = 12
# Otsu splits even a flat map, so a mask counts as found only if attention inside is this many times that outside.
FOUND_CONTRAST = 1.4
# Two maps that correlate more than this light up the same figures.
ALIKE = 0.4
# A page's MASK is 1 on its first character, one step less on its second, and so on: exact in fp16, and still white.
LABEL_STEP = 1 / 1024


def token_weights(prompt: Prompt, length: int, subject_only: bool) -> Tensor:
    """(rows, length): how much attention to each prompt token counts towards each row of the maps."""
    others = () if subject_only else prompt.others
    weights = torch.zeros(len(prompt.characters) + len(others), length)
    for row, tokens in zip(weights, prompt.characters, strict=False):
        row[list(tokens.details)] = 0 if subject_only else DETAIL_WEIGHT
        row[list(tokens.subject)] = 1
    for row, words in zip(weights[len(prompt.characters) :], others, strict=True):
        row[list(words)] = 1
    return weights


def resize(maps: Tensor, grid: Grid) -> Tensor:
    """(count, height, width) to another size."""
    shrinks = grid[0] < maps.shape[1] or grid[1] < maps.shape[2]
    return F.interpolate(maps[None].float(), grid, mode="area" if shrinks else "bilinear")[0]


def with_margin(mask: Tensor, grid: Grid) -> Tensor:
    """Grows a flat boolean mask by a token, which is how unsure its edge is."""
    if min(grid) < _FINE_GRID:
        return mask
    return F.max_pool2d(mask.view(1, *grid).float(), 3, 1, 1).flatten() > 0


def without_margin(mask: Tensor, grid: Grid) -> Tensor:
    """The sure part of a mask, or all of one too thin to have any."""
    core = ~with_margin(~mask, grid)
    return core if core.any() else mask


def labels_to_mask(labels: Tensor, characters: int) -> Tensor:
    return torch.where((labels >= 0) & (labels < characters), 1 - labels * LABEL_STEP, 0)


def mask_to_labels(mask: Tensor, characters: int) -> Tensor:
    labels = ((1 - mask.float()) / LABEL_STEP).round().long()
    return torch.where(mask > 0.5, torch.where((labels >= 0) & (labels < characters), labels, 0), BACKGROUND)


class Regions:
    """One frame's running cross-attention maps and the masks cut from them. All of it stays on the CPU."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._count = len(frame.names)
        self._maps: Tensor | None = None
        # The early steps expect a character somewhere, so only the last ones show whether it was drawn.
        self._recent: Tensor | None = None
        self._drawn = frame.masks.cpu() if frame.masks is not None and (frame.masks > 0.5).any() else None
        self._bystanders: list[int] = []
        self._figures: Figures | None = None

    @property
    def needs_maps(self) -> bool:
        if self.frame.prompt is None or not self.frame.names:
            return False
        if self._drawn is None or self.frame.page is None:
            return True
        return len(self._drawn) < self._count or not (self._drawn > 0.5).flatten(1).any(1).all()

    @property
    def parted(self) -> list[int]:
        """The rows that position, not attention, keeps apart from the others."""
        placed = [row for row, zone in enumerate(self.frame.zones) if zone]
        return sorted({*placed, *self._bystanders, *(self._figures.rows if self._figures else ())})

    def observe(self, maps: Tensor, unsharpened: Tensor) -> None:
        """Adds one evaluation's (rows, height, width) attention."""
        latest = maps if self._maps is None else resize(maps, _grid_of(self._maps))
        maps = self._maps = latest if self._maps is None else self._maps + latest
        # Sharpening gives contrast even to a map of nothing, so it is no guide to whether anybody is there.
        raw = unsharpened[: self._count]
        self._recent = raw.clone() if self._recent is None else (self._recent + resize(raw, _grid_of(self._recent))) / 2
        if len(maps) == 1:
            return
        alike = (torch.corrcoef(maps.flatten(1)) > ALIKE).fill_diagonal_(False)
        characters = list(range(self._count))
        rivals = [row for row in range(self._count, len(maps)) if alike[row, characters].any()]
        # A hat or a book also shares a character's attention. Only a figure of its own makes a bystander.
        room = count_peaks(maps[characters + rivals]) - self._count if rivals and self._drawn is None else 0
        kept = [row for row in self._bystanders if row in rivals]
        self._bystanders = kept or sorted(rivals, key=lambda row: -float(maps[row].max()))[: max(room, 0)]
        free = [row for row in characters if not self.frame.zones[row]] + self._bystanders
        rows = [row for row in free if alike[row, free].any()]
        if self._figures and self._figures.rows == rows:
            self._figures = self._figures.followed(maps)
        else:
            self._figures = part(maps, rows) if rows else None

    def settle_polarity(self) -> None:
        """Cut-outs and painted masks are opposites, so a reference's mask keeps the side where the subject is."""
        if self._drawn is None or self._maps is None:
            return
        grid = _grid_of(self._maps)
        found, side = self._thresholded(self._maps[:1], grid), resize(self._drawn, grid) > 0.5
        if _overlap(~side, found) > _overlap(side, found):
            self._drawn = 1 - self._drawn
        if (self._drawn > 0.5).all() or not (self._drawn > 0.5).any():
            self._drawn = None

    def labels(self, grid: Grid, window: Window | None = None) -> Tensor | None:
        """Each token's label. None while it is too early to know."""
        if window:
            return self._cropped(grid, window)
        drawn = None if self._drawn is None else resize(self._drawn, grid) > 0.5
        if not self.needs_maps:
            covered = torch.zeros(1, *grid, dtype=torch.bool) if drawn is None else drawn
            return torch.where(covered.any(0), covered.byte().argmax(0), BACKGROUND).flatten()
        if self._maps is None:
            return None
        covered = self._thresholded(self._maps, grid)
        own = covered[: self._count]
        if drawn is not None and len(drawn) == self._count:
            own[:] = torch.where(drawn.flatten(1).any(1)[:, None, None], drawn, own & ~drawn.any(0))
        elif drawn is not None:
            own[:] = drawn & inside_zones(self.frame.zones, grid)
        strengths = resize(scaled(self._maps), grid)
        strengths[[row for row, zone in enumerate(self.frame.zones) if zone]] += 1
        owners = strengths.masked_fill(~covered, -1).argmax(0)
        if self._figures and (drawn is None or len(drawn) < self._count):
            by_position = self._figures.owners(_grid_of(self._maps), grid)
            owners = torch.where(torch.isin(owners, torch.tensor(self._figures.rows)), by_position, owners)
        return torch.where(covered.any(0), owners, BACKGROUND).flatten()

    def missing(self) -> list[str]:
        """The characters whose mask found nobody."""
        grid = (64, 64) if self._maps is None else _grid_of(self._maps)
        labels = self.labels(grid)
        if labels is None:
            return []
        missing = []
        for row, name in enumerate(self.frame.names):
            inside, faint = labels == row, False
            if self._drawn is None and self._recent is not None:
                attention = resize(self._recent, grid)[row].flatten()
                faint = bool(attention[inside].mean() < FOUND_CONTRAST * attention[labels == BACKGROUND].mean())
            if faint or not inside.any():
                missing.append(name)
        return missing

    def confused(self) -> list[tuple[str, str]]:
        """Pairs of characters that attention never told apart."""
        rows = [row for row in self._figures.rows if row < self._count] if self._figures else []
        return list(itertools.combinations((self.frame.names[row] for row in rows), 2))

    def _thresholded(self, maps: Tensor, grid: Grid) -> Tensor:
        covered = torch.zeros(len(maps), *grid, dtype=torch.bool)
        covered[: self._count] = inside_zones(self.frame.zones, grid)
        covered[[row for row in self._bystanders if row < len(maps)]] = True
        for zone, attention in zip(covered, resize(maps, grid), strict=True):
            zone[zone.clone()] = otsu(attention[zone])
        return covered

    def _cropped(self, grid: Grid, window: Window) -> Tensor | None:
        top, left, bottom, right = window
        height, width = round(grid[0] / (bottom - top)), round(grid[1] / (right - left))
        labels = self.labels((height, width))
        if labels is None:
            return None
        y, x = min(round(top * height), height - grid[0]), min(round(left * width), width - grid[1])
        return labels.view(height, width)[y : y + grid[0], x : x + grid[1]].flatten()


def _grid_of(maps: Tensor) -> Grid:
    return maps.shape[1], maps.shape[2]


def _overlap(first: Tensor, second: Tensor) -> float:
    return float((first & second).sum() / (first | second).sum().clamp_min(1))
