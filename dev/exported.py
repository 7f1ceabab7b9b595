"""Reads a workflow from the editor's Export (API) for `run.py book`."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import SamecastError
from ..core.saved.files import book_folder
from ..core.saved.keys import digest
from ..core.saved.record import Member, newcomers, read_record
from ..core.story.cast import Cast
from ..core.story.story import parse_story
from .client import Prompt

DRAW_BOOK, _SAVE_PAGES = "SamecastDrawBook", "SamecastSavePages"


class Exported:
    def __init__(self, prompt: Prompt, output: Path) -> None:
        """`output` holds any book that the workflow loads its cast from."""
        self.prompt, self._output = prompt, output
        self.digest = digest(prompt)
        stories = self._of_kind("SamecastStoryPrompts")
        if len(stories) != 1:
            raise SamecastError(
                f"The workflow has {len(stories)} Story Prompts nodes, so export one that has just one."
            )
        self._key, inputs = stories[0], prompt[stories[0]]["inputs"]
        plain = [key for key in self._of_kind("SaveImage") if self._source(key, "images").startswith("VAEDecode")]
        savers = self._of_kind(DRAW_BOOK) or self._of_kind(_SAVE_PAGES) or plain
        if len(savers) != 1:
            raise SamecastError(
                "The workflow needs one Draw Book, one Save Pages, or one Save Image straight after VAE Decode."
            )
        self.saver = savers[0]
        self.book = self._typed(prompt[self.saver]["inputs"].get("book"), "book's name")
        self.story = parse_story(self._cast(inputs.get("cast")), "", self._typed(inputs["pages"], "story") or "")
        self.count = self.story.count

    def by_size(self, numbers: Iterable[int]) -> list[list[int]]:
        """Groups page numbers by size, since a server hands back the pages of one size in their order."""
        return [[index + 1 for index in indices] for indices in self.story.by_size(number - 1 for number in numbers)]

    @classmethod
    def read(cls, path: Path, output: Path) -> Exported:
        try:
            document = json.loads(path.read_bytes())
            if "nodes" in document:
                raise SamecastError(f"{path} is the editor's own format, so save it with Export (API).")
            # The file may also wrap the graph in `prompt`, as it is posted to a server.
            return cls(document.get("prompt", document), output)
        except SamecastError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise SamecastError(f"{path} is no workflow ({error!r}), so save it with Export (API).") from error

    def share(self, numbers: Sequence[int]) -> Prompt:
        """Returns the part of the graph that draws these pages."""
        graph, waiting, pages = dict[str, Any](), [self.saver], ",".join(map(str, numbers))
        while waiting:
            if (key := waiting.pop()) not in graph:
                graph[key] = copy.deepcopy(self.prompt[key])
                waiting += [link[0] for link in graph[key]["inputs"].values() if isinstance(link, list)]
        saver = graph[self.saver]
        if saver["class_type"] == DRAW_BOOK:
            saver["inputs"]["pages"] = pages
            return graph
        for value in (value for node in graph.values() for value in node["inputs"].values()):
            if value in ([self._key, 0], [self._key, 1]):
                value[0] = "pick"
        inputs = {"positive": [self._key, 0], "latent": [self._key, 1], "variation": 0, "pages": pages}
        if saver["class_type"] == _SAVE_PAGES:
            # In a book that the server already has, picked pages would count as retouches.
            saver["inputs"]["book"] = f"samecast/shares/{self.digest}"
        return graph | {"pick": {"class_type": "SamecastPickPages", "inputs": inputs}}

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
            if kind == "SamecastLoadCast":
                book = book_folder(self._output, self._typed(inputs["book"], "cast") or "", "Load Cast")
                if not (saved := read_record(book, "Load Cast").cast):
                    raise SamecastError(f"The cast comes from {book.name}, so copy that book into {self._output}.")
                members = newcomers(saved, [member.name for member in cast])
            else:
                name, aliases, pronouns = (
                    self._typed(inputs.get(field, ""), "cast") or "" for field in ("name", "aliases", "pronouns")
                )
                look = inputs["description"], inputs.get("subject", "")
                description, subject = look if all(isinstance(value, str) for value in look) else (name, name)
                members = [Member(name, description, subject, aliases, pronouns, is_place=kind == "SamecastPlace")]
            for member in members:
                cast = member.join(cast)
        return cast
