"""Subject masks: which tokens of a frame belong to which of its characters."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.otsu import otsu
from .book import Prompt
from .frames import Frame
from .zones import inside_zones

Grid = tuple[int, int]
# Top, left, bottom and right of an area's crop, as shares of the page.
Window = tuple[float, float, float, float]

BACKGROUND = -1
# Clothes and props count towards a mask, but less than the subject.
DETAIL_WEIGHT = 0.5
# How much of the earlier steps' maps each new one keeps.
MEMORY = 1.0
# Otsu splits even a flat map, so a mask counts as found only if attention inside is this many times that outside.
FOUND_CONTRAST = 1.15
ALIKE_CORRELATION = 0.9
# A page's MASK is 1 on its first character, one step less on its second, and so on: exact in fp16, and still white.
LABEL_STEP = 1 / 1024


def token_weights(prompt: Prompt, length: int, with_details: bool) -> Tensor:
    """(characters, length): how much attention to each prompt token counts towards each character's map."""
    weights = torch.zeros(len(prompt.characters), length)
    for row, tokens in zip(weights, prompt.characters, strict=True):
        if with_details:
            row[list(tokens.details)] = DETAIL_WEIGHT
        row[list(tokens.subject)] = 1
    return weights


def resize(maps: Tensor, grid: Grid) -> Tensor:
    """(count, height, width) to another size."""
    return F.interpolate(maps[None].float(), grid, mode="bilinear", antialias=True)[0]


def labels_to_mask(labels: Tensor) -> Tensor:
    return torch.where(labels == BACKGROUND, 0, 1 - labels * LABEL_STEP)


def mask_to_labels(mask: Tensor, characters: int) -> Tensor:
    labels = ((1 - mask.float()) / LABEL_STEP).round().long()
    return torch.where(mask > 0.5, torch.where((labels >= 0) & (labels < characters), labels, 0), BACKGROUND)


@dataclass
class Regions:
    """One frame's running cross-attention maps and the masks cut from them. All of it stays on the CPU."""

    frame: Frame
    maps: Tensor | None = None
    drawn: Tensor | None = None

    def __post_init__(self) -> None:
        masks = self.frame.masks
        if masks is not None and (masks > 0.5).any():
            self.drawn = masks.cpu()

    @property
    def needs_maps(self) -> bool:
        if self.frame.prompt is None or not self.frame.names:
            return False
        if self.drawn is None or self.frame.page is None:
            return True
        return len(self.drawn) < len(self.frame.names) or not (self.drawn > 0.5).flatten(1).any(1).all()

    def observe(self, maps: Tensor) -> None:
        """Adds one evaluation's (characters, height, width) attention."""
        if self.maps is not None:
            maps = MEMORY * self.maps + resize(maps, _grid_of(self.maps))
        self.maps = maps

    def settle_polarity(self) -> None:
        """Cut-outs and painted masks are opposites, so a reference's mask keeps the side where the subject is."""
        if self.drawn is None or self.maps is None:
            return
        grid = _grid_of(self.maps)
        found, side = self._automatic(self.maps, grid), resize(self.drawn, grid) > 0.5
        if _overlap(~side, found) > _overlap(side, found):
            self.drawn = 1 - self.drawn

    def labels(self, grid: Grid, window: Window | None = None) -> Tensor | None:
        """Each token's index among the frame's names, or BACKGROUND. None while it is too early to know."""
        if window:
            return self._cropped(grid, window)
        if not self.needs_maps and self.drawn is None:
            return torch.full((grid[0] * grid[1],), BACKGROUND)
        drawn = None if self.drawn is None else resize(self.drawn, grid) > 0.5
        if drawn is not None and not self.needs_maps:
            covered, strengths = drawn, drawn.float()
        elif self.maps is None:
            return None
        else:
            covered = self._automatic(self.maps, grid)
            strengths = resize(self.maps / self.maps.amax((1, 2), keepdim=True).clamp_min(1e-12), grid)
            if drawn is not None and len(drawn) == len(covered):
                covered = torch.where(drawn.flatten(1).any(1)[:, None, None], drawn, covered & ~drawn.any(0))
            elif drawn is not None:
                covered = drawn & inside_zones(self.frame.zones, grid)
        owners = strengths.masked_fill(~covered, -1).argmax(0)
        return torch.where(covered.any(0), owners, BACKGROUND).flatten()

    def missing(self) -> list[str]:
        """The characters whose mask found nobody."""
        labels = self.labels(_grid_of(self.maps) if self.maps is not None else (64, 64))
        if labels is None:
            return []
        missing = []
        for index, name in enumerate(self.frame.names):
            inside, outside = labels == index, labels == BACKGROUND
            faint = False
            if self.drawn is None and self.maps is not None:
                attention = self.maps[index].flatten()
                faint = bool(attention[inside].mean() < FOUND_CONTRAST * attention[outside].mean())
            if faint or not inside.any():
                missing.append(name)
        return missing

    def confused(self) -> list[tuple[str, str]]:
        """Pairs of characters whose maps are too alike to tell apart."""
        if self.maps is None or len(self.maps) < 2:
            return []
        maps = (self.maps * inside_zones(self.frame.zones, _grid_of(self.maps))).flatten(1)
        alike = torch.corrcoef(maps) > ALIKE_CORRELATION
        pairs = itertools.combinations(enumerate(self.frame.names), 2)
        return [(first, second) for (a, first), (b, second) in pairs if alike[a, b]]

    def _automatic(self, maps: Tensor, grid: Grid) -> Tensor:
        covered = inside_zones(self.frame.zones, grid).clone()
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
