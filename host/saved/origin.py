"""How the pictures that come to a node were made, judged by the nodes that they have been through."""

from __future__ import annotations

import re

from comfy_execution.graph_utils import is_link

from ...core.saved.keys import SAVE_PAGES, UNKNOWN, Settings, digest
from ...core.saved.saving import Origin
from ...core.saved.versions import Finish
from .graph import LOAD, PICK, STORY, Graph, Node

_TAKES_PICTURES = re.compile("image|pixels|samples|latent|destination|source")
_FROM_FILES = ("LoadImage", "LoadImageOutput", "LoadImageMask", "LoadLatent")
# These nodes change no picture, and these add no detail.
_PASSING = (STORY, PICK, "EmptyLatentImage", "RebatchImages", "PreviewImage")
_STRETCHING = ("ImageScale", "ImageScaleBy", "ImageScaleToTotalPixels", "ImageScaleToMaxDimension")
# A plainly drawn picture has been through two nodes: a sampler and a decoder.
_PLAIN_STEPS = 2


def _through(graph: Graph, node: str) -> list[str]:
    found = graph.upstream(node, lambda name, _: bool(_TAKES_PICTURES.search(name)))
    return [step for step in found if graph[step]["class_type"] not in _PASSING]


def origin_of(graph: Graph, node: str, count: int) -> Origin:
    """For a Save Pages that is given `count` pages."""
    steps = _through(graph, node)
    kinds = {graph[step]["class_type"] for step in steps}
    # A ControlNet or a variation on the way is part of what made the pictures.
    picks = (step for step in graph.upstream(node, _beside_the_story) if graph[step]["class_type"] == PICK)
    tries = sorted(graph.signature("variation", node=step) for step in picks)
    recipe = digest(graph.signature("images", node=node), _guides_and_hints(graph, node), tries) if steps else ""
    if LOAD in kinds:
        return Origin(None, Finish.RETOUCHED, recipe, _painting(graph, node) if count == 1 else "")
    first = sorted(step for step in steps if not _through(graph, step))
    # A custom sampler has its seed in the node that makes its noise, and its model in its guider.
    beside = [link[0] for step in first for name in ("noise", "guider") if is_link(link := graph.given(name, step))]
    seeds = {str(graph.given(name, step)) for step in (*first, *beside) for name in ("seed", "noise_seed")} - {"None"}
    models = {graph.signature("model", node=step) for step in (*first, *beside) if graph.given("model", step)}
    settings = Settings(
        SAVE_PAGES,
        model=min(models, default=""),
        sampler=digest(sorted(map(graph.of_node, first)), _guides_and_hints(graph, node)),
        seed=int(min(seeds)) if len(seeds) == 1 and min(seeds).isdecimal() else UNKNOWN,
    )
    plain = len(steps) <= _PLAIN_STEPS and kinds.isdisjoint(_FROM_FILES)
    return Origin(settings, Finish.DRAWN if plain else Finish.WORKED, recipe)


def _beside_the_story(name: str, node: Node) -> bool:
    return node["class_type"] != STORY and name != "book"


def _guides_and_hints(graph: Graph, node: str) -> list[str]:
    guides = (step for step in graph.upstream(node, _beside_the_story) if "control_net" in graph[step]["inputs"])
    return sorted(digest(graph.of_node(step), graph.signature("image", node=step)) for step in guides)


def _painting(graph: Graph, node: str) -> str:
    """Stands for a painted mask or a picture, together with the page number that was typed for it."""
    steps = list(graph.upstream(node, lambda name, taker: _beside_the_story(name, taker) and name != "model"))
    files = sorted(graph.of_node(step) for step in steps if graph[step]["class_type"] in _FROM_FILES)
    picks = [graph.signature("pages", node=step) for step in steps if graph[step]["class_type"] == PICK]
    return digest(files, picks) if files else ""


def before_stretching(graph: Graph) -> tuple[str, ...]:
    """The nodes that made the running node's pictures, if they have only been stretched since."""
    return tuple(step for step in _through(graph, graph.node) if graph[step]["class_type"] not in _STRETCHING)


def is_plainly_drawn(graph: Graph, steps: tuple[str, ...]) -> bool:
    kinds = {graph[step]["class_type"] for step in steps}
    return len(steps) == _PLAIN_STEPS and "VAEDecode" in kinds and kinds.isdisjoint([LOAD, *_FROM_FILES])
