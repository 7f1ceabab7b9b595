"""Lays nodes out as a workflow file, with one titled group to a column, from left to right."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .workflow import MUTED, Node, input_specs, widget_defaults

_TITLE, _SLOT, _WIDGET, _GAP, _PAD = 30, 20, 24, 20, 15
_TEXT_BOX = 70
_PICTURES = (
    "SaveImage",
    "PreviewImage",
    "LoadImage",
    "SamecastSavePages",
    "SamecastPrintBook",
    "SamecastDrawBook",
    "SamecastRetouchPages",
)
# Room for what our script shows on these nodes, for the sampler's preview, and for Nodes 2.0's taller rows.
_PANELS = {
    "SamecastCharacter": 50,
    "SamecastSavePages": 70,
    "SamecastPrintBook": 100,
    "SamecastStoryPrompts": 400,
    "SamecastAdaptiveCFGSampler": 400,
    "SamecastDrawBook": 260,
    "SamecastRetouchPages": 110,
}
_COLOURS = ("#888", "#3f789e", "#8A8", "#b06634", "#b58b2a", "#88A", "#8AA")


class Output(NamedTuple):
    node: Node
    slot: int


@dataclass(frozen=True)
class Placed:
    node: Node

    def __getitem__(self, slot: int) -> Output:
        return Output(self.node, slot)

    def mute(self) -> None:
        self.node["mode"] = MUTED


class Canvas:
    def __init__(self, name: str, definitions: dict[str, Any]) -> None:
        self.name, self._definitions = name, definitions
        self._nodes: list[Node] = []
        self._links: list[list[Any]] = []
        self._groups: list[dict[str, Any]] = []

    def group(self, title: str, width: int = 320) -> None:
        left = sum(group["bounding"][2] + _GAP for group in self._groups)
        colour = _COLOURS[len(self._groups) % len(_COLOURS)]
        bounding = [left, 0, width + 2 * _PAD, _TITLE + _PAD]
        self._groups.append({"id": len(self._groups) + 1, "title": title, "bounding": bounding, "color": colour})

    def note(self, text: str) -> None:
        lines = sum(len(paragraph) // 48 + 2 for paragraph in text.split("\n\n"))
        self._place("MarkdownNote", 30 + 16 * lines, title="Read me", inputs=[], outputs=[], widgets_values=[text])

    def add(self, kind: str, title: str | None = None, /, **inputs: Any) -> Placed:
        """Adds a node. An input is a widget's value, another node's output, or another node for its first output."""
        definition = self._definitions[kind]
        specs, widgets = input_specs(definition), widget_defaults(definition)
        if unknown := inputs.keys() - specs.keys():
            raise KeyError(f"{kind} has no input {unknown}")
        linked = {name: value[0] if isinstance(value, Placed) else value for name, value in inputs.items()}
        linked = {name: value for name, value in linked.items() if isinstance(value, Output)}
        sockets = [name for name in specs if name not in widgets]
        outputs = zip(definition["output_name"], definition["output"], strict=True)
        height = 10 + _SLOT * max(len(sockets), len(definition["output"])) + _WIDGET * len(widgets)
        height += _TEXT_BOX * sum(bool(options.get("multiline")) for _, options in specs.values())
        node = self._place(
            kind,
            height + _PANELS.get(kind, 0) + 260 * (kind in _PICTURES),
            inputs=[{"name": name, "type": specs[name][0], "link": None} for name in sockets],
            outputs=[{"name": name, "type": output_type, "links": []} for name, output_type in outputs],
            widgets_values=[value if name in linked else inputs.get(name, value) for name, value in widgets.items()],
            **({"title": title} if title else {}),
        )
        for name in (name for name in widgets if name in linked):
            node["inputs"].append({"name": name, "type": specs[name][0], "widget": {"name": name}, "link": None})
        for slot, socket in enumerate(node["inputs"]):
            if source := linked.get(socket["name"]):
                socket["link"] = len(self._links) + 1
                source.node["outputs"][source.slot]["links"].append(socket["link"])
                self._links.append([socket["link"], source.node["id"], source.slot, node["id"], slot, socket["type"]])
        return Placed(node)

    def document(self) -> dict[str, Any]:
        return {
            "last_node_id": len(self._nodes),
            "last_link_id": len(self._links),
            "nodes": self._nodes,
            "links": self._links,
            "groups": self._groups,
            "config": {},
            "extra": {"samecast_template": True},
            "version": 0.4,
        }

    def _place(self, kind: str, height: int, **fields: Any) -> Node:
        bounding = self._groups[-1]["bounding"]
        node = {
            "id": len(self._nodes) + 1,
            "type": kind,
            "pos": [bounding[0] + _PAD, bounding[3] + _TITLE],
            "size": [bounding[2] - 2 * _PAD, height],
            "flags": {},
            "order": len(self._nodes),
            "mode": 0,
            "properties": {},
            **fields,
        }
        bounding[3] += _TITLE + height + _GAP
        self._nodes.append(node)
        return node
