"""What Story Prompts records in its conditioning, beside the encoded prompts."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from ..story.story import Story


@dataclass(frozen=True)
class CharacterTokens:
    """Positions in an encoded prompt."""

    subject: tuple[int, ...]
    # The description's other words that say something: `green` and `scarf`, not `with`.
    details: tuple[int, ...]
    description: tuple[int, ...]
    # Those of `details` that say what it wears.
    outfit: tuple[int, ...] = ()


@dataclass(frozen=True)
class Prompt:
    length: int
    # In the order of the page's names.
    characters: tuple[CharacterTokens, ...]
    # The other things that it names, such as `a robot` or `the sea`. Any of them may turn out to be a bystander.
    others: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Portrait:
    """A character's description alone, encoded for its references."""

    prompt: Prompt
    conditioning: Any


@dataclass(frozen=True, eq=False)
class Book:
    story: Story
    prompts: tuple[Prompt, ...]
    # The length that all prompts are stored at, by repetition or with zeros.
    stored_length: int
    portraits: Mapping[str, Portrait]
    # Indices of the pages that the user's latent holds.
    shown: tuple[int, ...]
    variation: int = 0
    # Finished pictures by page index, from Pick Pages or Load Pages, for anchors that are needed but not shown.
    latents: Mapping[int, Tensor] | None = None
    # Width and height in pixels, of pages with no [size].
    size: tuple[int, int] = (0, 0)
    # Each [negative], encoded, by page index.
    negatives: Mapping[int, Tensor] = field(default_factory=dict)
    # By page index: what else a text encoder gives for one prompt, such as its attention mask.
    extras: Mapping[int | None, Mapping[str, Any]] = field(default_factory=dict)
    # The characters' hooks. The conditioning holds them all, so that the host gets them ready.
    hooks: tuple[Hashable, ...] = ()
    # Anchors that were drawn beforehand, for pages of another size to read.
    beforehand: Mapping[int, Tensor] = field(default_factory=dict)
    # Whether the shown pages are such anchors. The user sees none of them, and gave nothing for them.
    hidden: bool = False

    def take_of(self, page: int) -> int:
        return 0 if self.hidden else self.variation or self.story.pages[page].tags.take

    def size_of(self, page: int) -> tuple[int, int]:
        return self.story.pages[page].tags.size or self.size

    def by_size(self, pages: Iterable[int]) -> list[tuple[int, ...]]:
        """A latent holds pictures of one size, so a story goes through the graph as one **part** for each."""
        return self.story.by_size(pages, self.size)

    @cached_property
    def rows(self) -> dict[int, int]:
        """Each page's row in the conditioning. Shown pages come first, as that is what the host pairs with latents."""
        order = dict.fromkeys([*self.shown, *range(len(self.prompts))])
        return {page: row for row, page in enumerate(order)}
