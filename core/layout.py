"""A UNet's shape, and what running it costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from .speed.selection import selected_count

Size = tuple[int, int]
# The host's name for a stack: ("output", 3).
StackKey = tuple[str, int]

# Where cross-attention is surest of the subject: SDXL's coarsest level, and SD 1.5's 16x16.
_MAP_SCALE = 4
_PROMPT_TOKENS = 77


@dataclass(frozen=True)
class Stack:
    """A run of transformer blocks at one resolution."""

    key: StackKey
    depth: int
    width: int
    context_width: int
    # Latent pixels to a token, each way.
    scale: int

    def tokens(self, size: Size) -> int:
        return _pixels(size, self.scale)


@dataclass(frozen=True)
class Layout:
    stacks: tuple[Stack, ...]
    # Each convolution's multiply-adds for one output pixel, and its scale.
    convolutions: tuple[tuple[int, int], ...]

    @cached_property
    def shared(self) -> tuple[Stack, ...]:
        return tuple(stack for stack in self.stacks if stack.key[0] == "output")

    @cached_property
    def watched(self) -> tuple[Stack, ...]:
        scale = min((stack.scale for stack in self.stacks), key=lambda scale: abs(math.log2(scale / _MAP_SCALE)))
        return tuple(stack for stack in self.stacks if stack.scale == scale)

    @cached_property
    def last_block(self) -> tuple[str, int, int]:
        last = self.shared[-1]
        return (*last.key, last.depth - 1)

    def flops(self, size: Size, prune_ratio: float = 0, selection: tuple[float, float] | None = None) -> int:
        """One row's FLOPs. `selection` is FreqTS's high share and lambda."""
        total = sum(cost * _pixels(size, scale) for cost, scale in self.convolutions)
        for stack in self.stacks:
            width, tokens = stack.width, stack.tokens(size)
            run = selected_count(tokens, *selection) if selection else tokens
            if prune_ratio and not selection:
                kept = tokens - int(prune_ratio * tokens)
                own = kept * width * (4 * width + 2 * kept) + tokens * (tokens // 4) * width
            else:
                own = run * width * (4 * width + 2 * tokens)
            cross = 2 * width * (run * (width + _PROMPT_TOKENS) + _PROMPT_TOKENS * stack.context_width)
            feed_forward = 12 * run * width**2
            total += stack.depth * (own + cross + feed_forward) + 2 * tokens * width**2
        return 2 * total

    def bank_values(self, size: Size) -> int:
        """How many numbers one row's keys and values hold in the shared layers."""
        return sum(2 * stack.depth * stack.tokens(size) * stack.width for stack in self.shared)

    def cache_values(self, size: Size) -> int:
        """How many numbers FreqTS keeps for one row."""
        return sum(
            (stack.tokens(size) + 2 * stack.depth * _pixels(size, 2 * stack.scale)) * stack.width
            for stack in self.stacks
        )


def _pixels(size: Size, scale: int) -> int:
    return math.ceil(size[0] / scale) * math.ceil(size[1] / scale)
