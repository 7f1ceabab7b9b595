"""Which of a prompt's words count towards which mask, and where on the page each may be heard."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..book.book import Prompt
from ..book.pictures import Picture
from ..book.zones import inside_zones
from .regions import Grid, Regions

# Clothes and props count towards a mask, but less than the subject.
DETAIL_WEIGHT = 0.5
# Added to the scores of hidden words. Finite, so that it is safe in fp16 on every backend.
_HIDDEN = -20.0


def token_weights(prompt: Prompt, refined: bool) -> Tensor:
    """(rows, prompt tokens): how much attention to each token counts towards each row of the maps."""
    others = prompt.others if refined else ()
    others += tuple(tokens.outfit for tokens in prompt.characters if tokens.outfit)
    weights = np.zeros((len(prompt.characters) + len(others), prompt.length), np.float32)
    for row, tokens in zip(weights, prompt.characters, strict=False):
        row[list(tokens.details)] = DETAIL_WEIGHT * refined
        row[list(tokens.subject)] = 1
    for row, words in zip(weights[len(prompt.characters) :], others, strict=True):
        row[list(words)] = 1
    return torch.from_numpy(weights)


def is_placed(picture: Picture, regions: Regions | None) -> bool:
    return any(picture.zones) or bool(regions and regions.parted)


def placing_bias(picture: Picture, regions: Regions | None, grid: Grid) -> Tensor:
    """(tokens, prompt tokens): hides each figure's words outside its own part of the page."""
    prompt = picture.prompt
    assert prompt is not None
    words = [*(tokens.description for tokens in prompt.characters), *prompt.others]
    hidden = np.zeros((len(words), grid[0] * grid[1]), bool)
    hidden[: len(picture.names)] = ~inside_zones(picture.zones, grid).reshape(len(picture.names), -1)
    if regions and (labels := regions.labels(grid)) is not None:
        taken = np.isin(labels, regions.parted)
        for index in {*range(len(picture.names)), *regions.parted}:
            hidden[index] |= taken & (labels != index)
    bias = np.zeros((grid[0] * grid[1], prompt.length), np.float32)
    for positions, where in zip(words, hidden, strict=True):
        bias[np.ix_(where, np.array(positions, int))] = _HIDDEN
    return torch.from_numpy(bias)
