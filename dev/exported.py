"""Reads a workflow from the editor's Export (API) for `run.py book`."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import SamecastError
from ..core.story.cast import Cast, add_character, add_place
from ..core.story.story import parse_story
from .client import Prompt

_SAVERS = ("SaveImage", "SamecastSavePages")


class Exported:
    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        stories = self._of_kind("SamecastStoryPrompts")
        if len(stories) != 1:
            raise SamecastError(
                f"The workflow has {len(stories)} Story Prompts nodes, so export one that has just one."
            )
        self._key, inputs = stories[0], prompt[stories[0]]["inputs"]
        savers = self._of_kind("SamecastSavePages") or [
            key for key in self._of_kind("SaveImage") if self._source(key, "images").startswith("VAEDecode")
        ]
        if len(savers) != 1:
            raise SamecastError("The workflow needs one Save Pages, or one Save Image straight after VAE Decode.")
        self.saver = savers[0]
        self.book = self._typed(prompt[self.saver]["inputs"].get("book"), "book's name")
        self.story = parse_story(self._cast(inputs.get("cast")), "", self._typed(inputs["pages"], "story") or "")
        self.count = self.story.count

    def by_size(self, numbers: Iterable[int]) -> list[list[int]]:
        """Groups page numbers by size, since a server hands back the pages of one size in their order."""
        return [[index + 1 for index in indices] for indices in self.story.by_size(number - 1 for number in numbers)]

    @classmethod
    def read(cls, path: Path) -> Exported:
        try:
            document = json.loads(path.read_bytes())
            if "nodes" in document:
                raise SamecastError(f"{path} is the editor's own format, so save it with Export (API).")
            # The file may also wrap the graph in `prompt`, as it is posted to a server.
            return cls(document.get("prompt", document))
        except SamecastError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise SamecastError(f"{path} is no workflow ({error!r}), so save it with Export (API).") from error

    def share(self, numbers: Sequence[int]) -> Prompt:
        """Returns the graph with Pick Pages after its story. It saves only pages, so the server's books are safe."""
        graph = copy.deepcopy({key: node for key, node in self.prompt.items() if node["class_type"] not in _SAVERS})
        for value in (value for node in graph.values() for value in node["inputs"].values()):
            if value in ([self._key, 0], [self._key, 1]):
                value[0] = "pick"
        inputs = {"positive": [self._key, 0], "latent": [self._key, 1], "variation": 0}
        graph["pick"] = {"class_type": "SamecastPickPages", "inputs": {**inputs, "pages": ",".join(map(str, numbers))}}
        saved = self.prompt[self.saver]["inputs"]
        inputs = {"images": saved["images"], "filename_prefix": saved.get("filename_prefix", "samecast/page")}
        return graph | {self.saver: {"class_type": "SaveImage", "inputs": inputs}}

    def _of_kind(self, kind: str) -> list[str]:
        return [key for key, node in self.prompt.items() if node["class_type"] == kind]

    def _source(self, key: str, name: str) -> str:
        return str(self.prompt[self.prompt[key]["inputs"][name][0]]["class_type"])

    def _typed(self, value: Any, what: str) -> str | None:
        for _ in self.prompt:
            if isinstance(value, list) and self.prompt[value[0]]["class_type"].startswith("PrimitiveString"):
                value = self.prompt[value[0]]["inputs"]["value"]
        if isinstance(value, list):
            raise SamecastError(f"Another node computes the {what}, so type it in and export the workflow again.")
        return None if value is None else str(value)

    def _cast(self, link: Any) -> Cast:
        """Rebuilds the cast without its looks, which have no bearing on what the pages are."""
        chain: list[dict[str, Any]] = []
        while link and len(chain) < len(self.prompt):
            chain.insert(0, self.prompt[link[0]])
            link = chain[0]["inputs"].get("cast")
        cast: Cast = ()
        for kind, inputs in ((node["class_type"], node["inputs"]) for node in chain):
            name, aliases, pronouns = (
                self._typed(inputs.get(field, ""), "cast") or "" for field in ("name", "aliases", "pronouns")
            )
            if kind == "SamecastPlace":
                cast = add_place(cast, name, inputs["description"] if isinstance(inputs["description"], str) else name)
                continue
            look = (inputs["description"], inputs["subject"])
            description, subject = look if all(isinstance(value, str) for value in look) else (name, name)
            cast = add_character(cast, name, description, subject, aliases=aliases, pronouns=pronouns)
        return cast
