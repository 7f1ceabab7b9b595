"""Starts a real ComfyUI, runs the shipped story workflow, and saves the portraits, the pages, the sheet and a PDF."""

from __future__ import annotations

import argparse
import sys
import uuid
from pathlib import Path
from typing import Any

from ..core.saved.folder import PORTRAITS
from ..core.saved.record import RECORD, parse_record
from .client import Client, RunError
from .paths import WORKFLOWS
from .server import running_server
from .stories import add_story_options, new_folder, read_story, tell
from .workflow import Workflow


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run.py demo", description=__doc__)
    add_story_options(parser)
    parser.add_argument("--checkpoint", type=Path, help="your SDXL checkpoint file; without it, the miniature draws")
    parser.add_argument("--title", default="Pip's Journey", help="for the PDF")
    parser.add_argument("--unshared", action="store_true", help="turn sharing off, to compare")
    parser.add_argument("--output", type=Path, default=Path("output"), help="each run gets a new folder in this one")
    options = parser.parse_args(arguments)
    if options.checkpoint and not options.checkpoint.is_file():
        parser.error(f"{options.checkpoint} is not a file")
    return options


def draw(client: Client, story: str | None, options: argparse.Namespace) -> Path:
    workflow = Workflow.read(WORKFLOWS / "story.json", client.definitions)
    if options.checkpoint:
        workflow.set("CheckpointLoaderSimple", ckpt_name=options.checkpoint.name)
    else:
        workflow.use_miniature()
    tell(workflow, story, options)
    if options.unshared:
        workflow.set("SamecastSharedAttention", strength=0.0)
    folder, prompt = new_folder(options.output, "demo"), workflow.prompt()
    # A book of its own, or the server would have its pages already.
    prompt[workflow.saver]["inputs"]["book"] = book = f"samecast/demo-{uuid.uuid4().hex[:8]}"
    story_node = prompt[workflow.saver]["inputs"]["positive"]
    shown = client.run(prompt, workflow.document)[workflow.saver]
    print(*shown["samecast_report"], sep="\n")
    for number, page in enumerate(client.pictures(shown), 1):
        (folder / f"page-{number:03}.png").write_bytes(page)
    # Unshared pages have none.
    for number, name in enumerate(parse_record(client.file(book, RECORD) or b"").portraits, 1):
        (folder / f"portrait-{number}.png").write_bytes(client.file(f"{book}/{PORTRAITS}", f"{name}.png") or b"")

    def show(kind: str, **inputs: Any) -> Any:
        """A run of its own, so that a caption which cannot be printed costs nothing else."""
        graph = {key: node for key, node in prompt.items() if key != workflow.saver}
        graph["load"] = {"class_type": "SamecastLoadPages", "inputs": {"positive": story_node, "book": book}}
        graph["sheet"] = {"class_type": "SamecastStorySheet", "inputs": {"images": ["load", 0], "positive": story_node}}
        return client.run(graph | {"show": {"class_type": kind, "inputs": inputs}}, workflow.document)["show"]

    try:
        printed = show("SamecastPrintBook", positive=story_node, book=book, title=options.title)
        print(printed["samecast_report"][0].partition("\n")[2])
        (folder / "book.pdf").write_bytes(client.pictures({"images": printed["samecast_file"]})[0])
    except RunError as error:
        print(f"There is no PDF. {error}", file=sys.stderr)
    for number, sheet in enumerate(client.pictures(show("PreviewImage", images=["sheet", 0]))):
        (folder / f"sheet{f'-{number + 1}' * bool(number)}.png").write_bytes(sheet)
    return folder


def main() -> None:
    options = parse()
    story = read_story(options)
    print(f"Starting ComfyUI and drawing with {options.checkpoint or 'the miniature'}.", flush=True)
    try:
        with running_server(options.checkpoint.parent if options.checkpoint else None) as client:
            print(f"Saved it all in {draw(client, story, options)}")
    except RunError as error:
        sys.exit(str(error))
