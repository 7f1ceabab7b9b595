"""Draws a long book on several ComfyUI servers at once, giving each a few pages at a time."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.errors import SamecastError
from ..core.saved.files import book_folder, write_whole
from ..core.saved.folder import Folder
from ..core.saved.versions import VERSIONS
from ..core.story.ranges import page_list
from .client import Client
from .exported import Exported
from .mirror import Mirror
from .shares import draw_shares
from .stories import new_folder

# This file holds the workflow's hash and which pages are saved, until all are.
_UNFINISHED = "unfinished.json"


def draw_book(exported: Exported, clients: Sequence[Client], output: Path) -> Path:
    """Saves pages as they come. After a stop, the same workflow goes on in the same folder."""
    digest = exported.digest
    folder = _folder_for(exported, digest, output)
    record = folder / _UNFINISHED
    stored = json.loads(record.read_bytes()) if record.exists() else {}
    done: list[int] = stored["done"] if stored.get("workflow") == digest else []
    book = None if exported.book is None else Mirror(Folder(folder, "run.py book"), exported.story)

    def note() -> None:
        write_whole(record, json.dumps({"workflow": digest, "done": done}).encode())

    def save(numbers: Sequence[int], client: Client, shown: dict[str, Any]) -> None:
        if book:
            book.fetch(client, shown["images"][0]["subfolder"].removesuffix(f"/{VERSIONS}"), numbers)
        else:
            for number, content in zip(numbers, client.pictures(shown), strict=True):
                write_whole(folder / f"page-{number:03}.png", content)
        done.extend(numbers)
        note()
        print(f"Saved {page_list(numbers)}", flush=True)

    note()
    waiting = [number for number in range(1, exported.count + 1) if number not in {*done, *(book.kept if book else ())}]
    draw_shares(exported, waiting, clients, save)
    if book:
        book.finish()
    record.unlink()
    return folder


def _folder_for(exported: Exported, digest: str, output: Path) -> Path:
    if exported.book is not None:
        return book_folder(output, exported.book, "run.py book")
    begun = (
        record.parent for record in sorted(output.glob(f"book-*/{_UNFINISHED}")) if digest in record.read_text("utf-8")
    )
    return next(begun, None) or new_folder(output, "book")


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py book", description=__doc__)
    parser.add_argument("workflow", type=Path, help="the file from the editor's Export (API)")
    parser.add_argument("servers", nargs="+", metavar="URL", help="servers that have Samecast and the same models")
    parser.add_argument("--output", type=Path, default=Path("output"), help="the book gets a folder in this one")
    options = parser.parse_args()
    try:
        exported = Exported.read(options.workflow, options.output)
        folder = draw_book(exported, [Client(url) for url in options.servers], options.output)
    except (OSError, SamecastError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
    print(f"Saved {exported.count} pages in {folder}")
