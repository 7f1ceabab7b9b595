"""Reads and changes the editor's workflow files, and turns them into API prompts as the editor does."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..miniature.studio import SAMPLING, SIDE
from .client import Prompt

Node = dict[str, Any]

_WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")
MUTED = 2
# Each loader, and the miniature's output that stands for its first.
_LOADERS = {"CheckpointLoaderSimple": 0, "UNETLoader": 0, "DualCLIPLoader": 1, "VAELoader": 2}
_SAMPLERS = (
    "KSampler",
    *(f"Samecast{name}" for name in ("DrawBook", "RetouchPages", "AdaptiveCFGSampler", "FreqTSSearch")),
)
_EDITOR_ONLY = ("MarkdownNote", "Note")


def input_specs(definition: dict[str, Any]) -> dict[str, tuple[str, dict[str, Any]]]:
    """Returns each input's type and options, in the editor's order."""
    specs = {}
    for section in ("required", "optional"):
        for name in definition["input_order"].get(section, ()):
            kind, *rest = definition["input"][section][name]
            options = rest[0] if rest else {}
            specs[name] = ("COMBO", {"options": kind, **options}) if isinstance(kind, list) else (kind, options)
    return specs


def widget_defaults(definition: dict[str, Any]) -> dict[str, Any]:
    """Returns each widget's default in `widgets_values` order, including the editor's seed and upload widgets."""
    widgets = {}
    for name, (kind, options) in input_specs(definition).items():
        if kind in _WIDGET_TYPES and not options.get("forceInput"):
            widgets[name] = options.get("default", next(iter(options.get("options", ())), ""))
            if options.get("control_after_generate"):
                widgets["control_after_generate"] = "fixed"
            if options.get("image_upload"):
                widgets["upload"] = "image"
    return widgets


@dataclass
class Workflow:
    document: dict[str, Any]
    definitions: dict[str, Any]

    @classmethod
    def read(cls, path: Path, definitions: dict[str, Any]) -> Workflow:
        return cls(json.loads(path.read_text("utf-8")), definitions)

    def nodes(self, kind: str) -> list[Node]:
        return [node for node in self.document["nodes"] if node["type"] == kind]

    def titled(self, title: str) -> Node:
        found: Node = next(node for node in self.document["nodes"] if node.get("title") == title)
        return found

    def values(self, node: Node) -> dict[str, Any]:
        """Returns the node's widget values. A widget that was added after the file was saved has its default."""
        defaults = widget_defaults(self.definitions[node["type"]])
        return defaults | dict(zip(defaults, node.get("widgets_values", ()), strict=False))

    def set(self, which: str | Node, **changes: Any) -> None:
        """Changes one node's widgets, or those of all nodes of a type, and any number that is linked to one."""
        for node in self.nodes(which) if isinstance(which, str) else [which]:
            values = self.values(node)
            if unknown := changes.keys() - values.keys():
                raise KeyError(f"{node['type']} has no widget {unknown}")
            node["widgets_values"] = list((values | changes).values())
            links = {socket["link"]: changes[socket["name"]] for socket in node["inputs"] if socket["name"] in changes}
            for number in (*self.nodes("PrimitiveInt"), *self.nodes("PrimitiveFloat")):
                for link in links.keys() & number["outputs"][0]["links"]:
                    self.set(number, value=links[link])

    def insert_before(self, node: Node, socket: str, kind: str, **values: Any) -> Node:
        """Adds a node whose first output feeds `socket`, and whose input of that name takes the socket's old link."""
        document = self.document
        document["last_node_id"] += 1
        document["last_link_id"] += 1
        new_id, link = document["last_node_id"], document["last_link_id"]
        slot, target = next((slot, entry) for slot, entry in enumerate(node["inputs"]) if entry["name"] == socket)
        new = {
            **{key: node[key] for key in ("size", "flags", "order", "mode")},
            "id": new_id,
            "type": kind,
            "pos": [node["pos"][0] - 40, node["pos"][1] - 40],
            "inputs": [dict(target)],
            "outputs": [{"name": socket, "type": target["type"], "links": [link]}],
            "properties": {},
            "widgets_values": list((widget_defaults(self.definitions[kind]) | values).values()),
        }
        for old in document["links"]:
            if old[0] == target["link"]:
                old[3:5] = new_id, 0
        target["link"] = link
        document["links"].append([link, new_id, 0, node["id"], slot, target["type"]])
        document["nodes"].append(new)
        return new

    def only(self, *titles: str) -> None:
        """Turns on the output nodes with these titles, and mutes the other output nodes."""
        for node in self.document["nodes"]:
            if self.definitions.get(node["type"], {}).get("output_node"):
                node["mode"] = 0 if node.get("title") in titles else MUTED

    def use_miniature(self, which: str = "plain") -> None:
        """Swaps the checkpoint loader for the miniature's, at the size and cfg that it is trained for."""
        for node in (node for kind in _LOADERS for node in self.nodes(kind)):
            for link in (link for link in self.document["links"] if link[1] == node["id"]):
                link[2] += _LOADERS[node["type"]]
            node.update(type="SamecastMiniature", widgets_values=[which], properties={}, inputs=[])
        for node in self.nodes("SamecastStoryPrompts"):
            pages = re.sub(r"(?<=\[size )(\d+)x(\d+)", _scaled_down, self.values(node)["pages"])
            self.set(node, pages=pages, width=SIDE, height=SIDE)
        self.set("ImageScaleToTotalPixels", megapixels=round((1.5 * SIDE / 1024) ** 2, 2))
        self.sample_with(cfg=SAMPLING["cfg"])

    def sample_with(self, **changes: Any) -> None:
        for sampler in _SAMPLERS:
            self.set(sampler, **changes)

    @property
    def saver(self) -> str:
        """The id of the node that shows the drawn pages."""
        return str((self.nodes("SamecastDrawBook") or [self.titled("Save pages")])[0]["id"])

    def prompt(self) -> Prompt:
        muted = {node["id"] for node in self.document["nodes"] if node["mode"] == MUTED}
        sources = {link[0]: [str(link[1]), link[2]] for link in self.document["links"] if link[1] not in muted}
        prompt = {}
        for node in self.document["nodes"]:
            if node["type"] not in _EDITOR_ONLY and node["mode"] != MUTED:
                real = input_specs(self.definitions[node["type"]])
                inputs = {name: value for name, value in self.values(node).items() if name in real}
                inputs |= {
                    socket["name"]: sources[socket["link"]] for socket in node["inputs"] if socket["link"] in sources
                }
                prompt[str(node["id"])] = {"class_type": node["type"], "inputs": inputs}
        return prompt


def _scaled_down(size: re.Match[str]) -> str:
    """Scales a [size] tag for the miniature, whose figures have one size and need the whole of the shorter side."""
    sides = [int(side) for side in size.groups()]
    return "x".join(str(side * SIDE // min(sides) // 8 * 8) for side in sides)
