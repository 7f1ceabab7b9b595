"""The graph that is running, and signatures of its nodes that hold across restarts and servers."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import folder_paths
import nodes
from comfy_execution.graph_utils import is_link

from ...core.saved.keys import digest

Node = Mapping[str, Any]

STORY, PICK, LOAD = "SamecastStoryPrompts", "SamecastPickPages", "SamecastLoadPages"
_PRIMITIVES = tuple(f"Primitive{kind}" for kind in ("Int", "Float", "Boolean", "String", "StringMultiline"))
# These change no picture, or each page's key has its own part of them.
_LEFT_OUT: dict[str, tuple[str, ...]] = {
    "SamecastSharedAttention": ("pages_at_once",),
    "SamecastFittedSteps": ("fit",),
    "SamecastFreqTS": ("cache_megabytes",),
    "SamecastLoadPages": ("book",),
}
_BY_PAGE = ("image", "masks")
_SAMPLED_BYTES = 2**16


@dataclass
class Graph:
    # The host's own view of the running graph, or None where a script calls a node itself.
    prompt: Any
    node: str
    _signatures: dict[tuple[str, bool], str] = field(default_factory=dict)

    def __getitem__(self, node: str) -> Node:
        found: Node = self.prompt.get_node(node) if self.prompt else {"class_type": "", "inputs": {}}
        return found

    def given(self, name: str, node: str | None = None) -> Any:
        """An input of a node, by default the running one: a link, or its value if that is typed anywhere."""
        value = self[node or self.node]["inputs"].get(name)
        if is_link(value) and (kind := self[value[0]]["class_type"]) in _PRIMITIVES:
            return self.given("value", value[0])
        # A book's name is handed from node to node.
        if name == "book" and is_link(value) and kind.startswith("Samecast") and value[1] == 0:
            return self.given(name, value[0])
        return value

    def upstream(self, node: str, follows: Callable[[str, Node], bool]) -> Iterator[str]:
        """Each node that feeds this one, through the inputs that it `follows`, by their names and their nodes."""
        seen, waiting = set[str](), [node]
        while waiting:
            for name, link in (taker := self[waiting.pop()])["inputs"].items():
                if is_link(link) and link[0] not in seen and follows(name, taker):
                    seen.add(link[0])
                    waiting.append(link[0])
                    yield link[0]

    def signature(self, *names: str, node: str | None = None, by_page: bool = True) -> str:
        """A hash of all that feeds these inputs, as the host's cache goes by it, whatever the nodes' ids.

        With `by_page` it leaves out the story and its ControlNets, of which each page has its own part.
        """
        return digest([self._of(self.given(name, node), by_page) for name in names])

    def guides(self, *names: str) -> str:
        """The signature of the ControlNets behind these inputs, without their hints."""
        links = [link for name in names if is_link(link := self.given(name))]
        behind = {node for link in links for node in (link[0], *self.upstream(link[0], _hands_on_prompts))}
        return digest(sorted(self.of_node(node) for node in behind if _guides(self[node])))

    def of_node(self, node: str, by_page: bool = True) -> str:
        if (node, by_page) not in self._signatures:
            kind, inputs = self[node]["class_type"], self[node]["inputs"]
            left_out = _LEFT_OUT.get(kind, ())
            if by_page and (_guides(self[node]) or kind == "SamecastSubjectMask"):
                left_out += _BY_PAGE
            names = ["clip"] if kind == STORY and by_page else [name for name in inputs if name not in left_out]
            # An update may add an optional input, which changes nothing while it has its default.
            given = {name: self.given(name, node) for name in names}
            defaults = _optional_defaults(kind)
            parts = {
                name: self._of(value, by_page) for name, value in given.items() if value != defaults.get(name, ...)
            }
            self._signatures[node, by_page] = digest(kind, self._fingerprint(node), parts)
        return self._signatures[node, by_page]

    def _of(self, value: Any, by_page: bool) -> Any:
        if not is_link(value):
            # JavaScript writes 1.0 as 1.
            return (value, _model_file(value)) if isinstance(value, str) else _whole(value)
        (source, slot), inputs = value, self[value[0]]["inputs"]
        if by_page and _guides(self[source]):
            return self._of(inputs.get(("positive", "negative")[slot % 2], inputs.get("conditioning")), by_page)
        if self[source]["class_type"] == PICK and (by_page or not self.given("variation", source)):
            return self._of(inputs[("positive", "latent")[slot]], by_page)
        return self.of_node(source, by_page), slot

    def _fingerprint(self, node: str) -> Any:
        """What a node says of its files, as Load Image does. Without a cache the host has not asked it."""
        from execution import IsChangedCache

        if not self.prompt:
            return None
        # The host's own loop is busy running us.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, IsChangedCache("", self.prompt, None).get(node)).result()


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _guides(node: Node) -> bool:
    return "control_net" in node["inputs"] and not {"positive", "conditioning"}.isdisjoint(node["inputs"])


def _hands_on_prompts(name: str, _: Node) -> bool:
    return name.startswith(("positive", "negative", "conditioning"))


@cache
def _optional_defaults(kind: str) -> dict[str, Any]:
    optional = nodes.NODE_CLASS_MAPPINGS[kind].INPUT_TYPES().get("optional", {}) if kind else {}
    return {name: spec[1]["default"] for name, spec in optional.items() if spec[1:] and "default" in spec[1]}


def _model_file(name: str) -> str:
    """A hash of the model that a text names, since a LoRA that is trained again keeps its name."""
    if Path(name[-32:]).suffix.lower() not in folder_paths.supported_pt_extensions or len(name) > 255:
        return ""
    paths = (folder_paths.get_full_path(folder, name) for folder in folder_paths.folder_names_and_paths)
    return _sampled(path) if (path := next(filter(None, paths), None)) else ""


@cache
def _sampled(path: str) -> str:
    """It is read once, as the host goes on with the weights that it has loaded until it starts again."""
    hashed, size = hashlib.sha256(), Path(path).stat().st_size
    with Path(path).open("rb") as file:
        for part in range(8):
            file.seek(size * part // 8)
            hashed.update(file.read(_SAMPLED_BYTES))
    return hashed.hexdigest()
