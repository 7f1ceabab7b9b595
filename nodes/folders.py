"""What the nodes that use a book's folder have in common."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import comfy.cli_args
import folder_paths
from comfy_api.latest import io

from ..core.errors import SamecastError
from ..core.saved.files import book_folder, check_room, explaining, write_whole
from ..core.saved.folder import Folder
from ..core.saved.keys import digest
from ..core.saved.versions import Version
from ..host.saved.graph import Graph
from .inputs import refusal, typed

GRAPH = [io.Hidden.dynprompt, io.Hidden.unique_id, io.Hidden.prompt, io.Hidden.extra_pnginfo]
# A longer workflow is saved once, and not in each page, or a book's size would grow with the square of its pages.
_LONGEST_NOTES = 2**17


def book_input() -> io.Input:
    return io.String.Input("book", default="my book", tooltip="The book's folder, inside ComfyUI's output folder.")


def book_output() -> io.Output:
    return io.String.Output(display_name="book", tooltip="The folder's name. A node that is linked to it runs later.")


def output_folder() -> Path:
    return Path(folder_paths.get_output_directory())


@contextlib.contextmanager
def opened(book: str, node: str, create: bool = True) -> Iterator[Folder]:
    with explaining(node, book):
        if not (path := book_folder(output_folder(), book, node)).is_dir() and not create:
            raise SamecastError(
                f"{node}: there is no book called {path.name}, so give the name that it was drawn under."
            )
        yield Folder(path, node)


def graph_of(node: Any) -> Graph:
    """A node that a script calls has no hidden inputs."""
    return Graph(getattr(node.hidden, "dynprompt", None), str(getattr(node.hidden, "unique_id", "")))


def texts_for(node: Any, folder: Folder) -> dict[str, str]:
    """What goes into each picture's file, so that the editor can open it as a workflow."""
    graph, extra = (getattr(node.hidden, name, None) for name in ("prompt", "extra_pnginfo"))
    if comfy.cli_args.args.disable_metadata or not graph:
        return {}
    # Without the fingerprints that the host notes in it, since NaN is not valid JSON.
    queued = {key: {name: value for name, value in step.items() if name != "is_changed"} for key, step in graph.items()}
    texts = {name: json.dumps(value) for name, value in {"prompt": queued, **(extra or {})}.items()}
    if sum(map(len, texts.values())) <= _LONGEST_NOTES:
        return texts
    workflow = texts.get("workflow", texts["prompt"])
    if not (path := folder.path / "workflows" / f"{digest(queued)}.json").exists():
        with folder.locked:
            write_whole(path, workflow.encode())
    return {"samecast_workflow": path.relative_to(folder.path).as_posix()}


def file_of(folder: Folder, version: Version) -> dict[str, str]:
    """How the editor asks for a version's picture."""
    path = folder.versions.path(version).relative_to(output_folder())
    return {"filename": path.name, "subfolder": path.parent.as_posix(), "type": "output"}


def pages_shown(folder: Folder, versions: Mapping[int, Version]) -> dict[str, list[Any]]:
    """What the editor shows for these pages, by their indices."""
    return {"images": [file_of(folder, versions[index]) for index in sorted(versions)]}


class BookNode(io.ComfyNode):
    @classmethod
    def validate_inputs(cls, book: Any) -> bool | str:
        """Checks the book's name before anything is drawn. A linked name is not known yet."""
        return refusal(lambda: cls.check("_" if typed(book) is None else typed(book), cls.define_schema().display_name))

    @classmethod
    def check(cls, book: str, node: str) -> None:
        book_folder(output_folder(), book, node)

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> Any:
        """Makes the node run every time, as the folder can change. The host would take `math.nan` as unchanged."""
        return float("nan")


class WritingNode(BookNode):
    @classmethod
    def check(cls, book: str, node: str) -> None:
        check_room(book_folder(output_folder(), book, node), 0, node)
