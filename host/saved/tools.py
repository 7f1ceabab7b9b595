"""What Draw Book and Retouch Pages are given, and how they sample with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...core.book.book import Book
from ...core.output.result import Result
from ...core.saved.keys import digest
from ...core.saved.versions import Version
from ..caching.fingerprints import identity
from ..prompts import Conditioning
from ..sampling.ksampler import sample
from ..sampling.patch import patched
from .graph import Graph
from .storing import FolderCache, Save, Sources

# On the disk, for a version and its copy.
BYTES_A_PIXEL = 4


class Part(NamedTuple):
    """A story's wanted pages of one size."""

    book: Book
    positive: Conditioning
    negative: Conditioning


@dataclass(frozen=True)
class Tools:
    """What a node that samples into a folder was given."""

    model: Any
    vae: Any
    # KSampler's seed, steps, cfg, sampler_name and scheduler, and perhaps a sampler and sigmas.
    sampling: Mapping[str, Any]
    graph: Graph
    # For each picture's file.
    texts: Mapping[str, str]
    # It is told of each page that is saved.
    show: Callable[[int, Version], None]

    def sample(self, sources: Sources, save: Save | None, positive: Conditioning, **inputs: Any) -> Result:
        reader = identity(self.model), self.signature(), self.graph.signature("positive", "negative", "vae")
        cache = partial(FolderCache, sources, (*reader, inputs.get("denoise")), save)
        model = patched(self.model, sources.contents.folder.node, {})
        return sample(model, positive=positive, cache=cache, **self.sampling, **inputs)

    def signature(self) -> str:
        """Of the sampler's settings, but for its seed."""
        replaced_by = {"steps": "sigmas", "scheduler": "sigmas", "sampler_name": "sampler"}
        typed = [self.sampling[name] for name, link in replaced_by.items() if link not in self.sampling]
        return digest(typed, float(self.sampling["cfg"]), self.graph.signature("sampler", "sigmas"))
