"""A picture's key: all that shapes it. Names, captions, order and Samecast's own version are no part of it.

Saved books hold these keys, so a change to what goes into one outdates every saved page.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

DRAW_BOOK, SAVE_PAGES = "Draw Book", "Save Pages"
# In place of a sampler's seed that cannot be told. A page's own seed is then negative too.
UNKNOWN = -1

# Why a page is outdated, by the first part of its key that differs.
_CAUSES = {
    "words": "the line, the style or a description changed",
    "size": "the size changed",
    "take": "the take changed",
    "model": "the model, a LoRA or a patch changed",
    "sampler": "the sampler's settings changed",
    "conditioning": "the negative prompt, the text encoder or the VAE changed",
    "hints": "a hint or a mask changed",
    "book_seed": "the seed changed",
    "looks": "a look changed",
    "seed": "the seed changed",
}


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Settings:
    """What shapes all of a book's pictures alike."""

    # The node that gave them. It is empty in a book of format 1, which did not record them.
    by: str = ""
    # Signatures of the nodes upstream.
    model: str = ""
    sampler: str = ""
    conditioning: str = ""
    seed: int = UNKNOWN
    # How many pictures set each look, or 0 if nothing is shared.
    views: int = 1
    all_to_all: bool = False


@dataclass(frozen=True)
class Key:
    words: str
    size: tuple[int, int]
    take: int
    looks: str
    hints: str
    model: str
    sampler: str
    conditioning: str
    seed: int
    # The sampler's, if `seed` came from that and the line's text. A rename changes the text but not the picture.
    book_seed: int | None = None

    @property
    def unseeded(self) -> Key:
        return replace(self, seed=0, book_seed=None)

    @property
    def identity(self) -> str:
        """What the keys of the pictures that read this one hold of it."""
        shaping = self.words, self.size, self.take, self.looks, self.hints, self.model, self.sampler, self.conditioning
        return digest(*shaping, self.seed)

    def cause(self, old: Key) -> str:
        """Why a picture with the `old` key will not do."""
        # Pinning a seed changes no picture.
        old = replace(old, book_seed=self.book_seed) if None in (old.book_seed, self.book_seed) else old
        differing = (cause for part, cause in _CAUSES.items() if getattr(self, part) != getattr(old, part))
        return next(differing, "its file is gone")
