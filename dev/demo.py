"""Starts a real ComfyUI, runs the shipped story workflow, and saves the portraits, the pages, the sheet and a PDF."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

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
    outputs = client.run(workflow.prompt(), workflow.document)

    folder = new_folder(options.output, "demo")
    for number, page in enumerate(client.pictures(outputs[str(workflow.titled("Save pages")["id"])]), 1):
        (folder / f"page-{number:03}.png").write_bytes(page)
    (folder / "sheet.png").write_bytes(client.pictures(outputs[str(workflow.titled("Save sheet")["id"])])[0])
    # Unshared pages have none.
    if portraits := outputs.get(str(workflow.titled("Portraits")["id"])):
        for number, portrait in enumerate(client.pictures(portraits), 1):
            (folder / f"portrait-{number}.png").write_bytes(portrait)
    print(*outputs[str(workflow.nodes("SamecastAdaptiveCFGSampler")[0]["id"])]["samecast_report"], sep="\n")
    # The PDF is a separate run, so that a caption which cannot be printed costs no page.
    try:
        (folder / "book.pdf").write_bytes(_printed(client, workflow, options.title))
    except RunError as error:
        print(f"There is no PDF. {error}", file=sys.stderr)
    return folder


def _printed(client: Client, workflow: Workflow, title: str) -> bytes:
    """Runs Print Book on the pages, which the server still has, and returns the PDF."""
    saved = workflow.prompt()[str(workflow.titled("Save pages")["id"])]["inputs"]
    masks = [str(workflow.nodes("SamecastAdaptiveCFGSampler")[0]["id"]), 1]
    workflow.only()
    inputs = {"images": saved["images"], "positive": saved["positive"], "masks": masks, "title": title}
    shown = client.run(workflow.prompt() | {"print": {"class_type": "SamecastPrintBook", "inputs": inputs}})["print"]
    print(shown["samecast_report"][0].partition("\n")[2])
    return client.pictures({"images": shown["samecast_file"]})[0]


def main() -> None:
    options = parse()
    story = read_story(options)
    print(f"Starting ComfyUI and drawing with {options.checkpoint or 'the miniature'}.", flush=True)
    try:
        with running_server(options.checkpoint.parent if options.checkpoint else None) as client:
            print(f"Saved it all in {draw(client, story, options)}")
    except RunError as error:
        sys.exit(str(error))
