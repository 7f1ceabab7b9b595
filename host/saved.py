"""What saving and loading a book needs from the host: how a graph made its pictures, and its VAE."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ..core.output.pictures import to_tensor
from ..core.saved.book import Origin, load_pages
from ..core.saved.pictures import Finish
from ..core.story.story import Story

Graph = Mapping[str, Mapping[str, Any]]

# Picture inputs are known by their names, since `run.py book` has a graph but not its nodes.
_TAKES_PICTURES = re.compile("image|pixels|samples|latent|destination|source")
_LOADERS = ("SamecastLoadPages", "LoadImage", "LoadImageOutput", "LoadLatent")
# These nodes change no picture.
_PASSING = ("SamecastStoryPrompts", "SamecastPickPages", "EmptyLatentImage", "RebatchImages", "PreviewImage")
# A plainly drawn picture has been through two nodes: a sampler and a decoder.
_PLAIN_STEPS = 2


def origin_of(graph: Graph, node: str, take: int) -> Origin:
    """How the pictures that come to a node were made, judged by the nodes that they have been through."""
    through: dict[str, Mapping[str, Any]] = {}
    waiting = [node] if node in graph else []
    while waiting:
        for name, link in graph[waiting.pop()]["inputs"].items():
            if _TAKES_PICTURES.search(name) and _is_link(graph, link) and link[0] not in through:
                through[link[0]] = graph[link[0]]
                waiting.append(link[0])
    kinds = [step["class_type"] for step in through.values()]
    # A custom sampler has its seed in the node that makes its noise.
    noises = [graph[link[0]] for step in through.values() if _is_link(graph, link := step["inputs"].get("noise"))]
    inputs = [step["inputs"] for step in (*through.values(), *noises)]
    seeds = {_number(graph, given[name]) for given in inputs for name in ("seed", "noise_seed") if name in given}
    finish = Finish.WORKED if sum(kind not in _PASSING for kind in kinds) > _PLAIN_STEPS else Finish.DRAWN
    if "SamecastLoadPages" in kinds:
        return Origin(Finish.RETOUCHED, recipe=hashlib.sha256(repr(graph).encode()).hexdigest()[:16])
    finish = finish if {*_LOADERS}.isdisjoint(kinds) else Finish.RETOUCHED
    return Origin(finish, seeds.pop() if len(seeds) == 1 else None, take)


def _is_link(graph: Graph, value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and value[0] in graph


def _number(graph: Graph, value: Any) -> int | None:
    if _is_link(graph, value) and graph[value[0]]["class_type"] == "PrimitiveInt":
        value = graph[value[0]]["inputs"]["value"]
    return value if isinstance(value, int) else None


class SavedLatents(Mapping[int, Tensor]):
    """A saved book's pages by index. Each is read and encoded when a run first needs it as an anchor."""

    def __init__(self, folder: Path, story: Story, vae: Any) -> None:
        self._folder, self._story, self._vae = folder, story, vae
        self._known: dict[int, Tensor] = {}

    def __getitem__(self, index: int) -> Tensor:
        if not 0 <= index < len(self):
            raise KeyError(index)
        if index not in self._known:
            (picture,) = load_pages(self._folder, self._story, [index])
            self._known[index] = self._vae.encode(to_tensor(picture))
        return self._known[index]

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return self._story.count
