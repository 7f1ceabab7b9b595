"""Naming and writing a book's files, so that a stop at any moment loses nothing."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import SamecastError
from ..story.text import tidy

EARLIER = "earlier"
# What Windows refuses in a name, so that a book opens on any computer.
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_RESERVED = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)
_LONGEST_BYTES = 200


def book_folder(root: Path, book: str, node: str) -> Path:
    """The book's folder inside `root`. A folder whose name differs only in its capitals is the same book."""
    parts = [part.strip() for part in re.split(r"[/\\]", tidy(book[: 10 * _LONGEST_BYTES]).strip('"\u201c\u201d'))]
    parts = parts[:-1] if len(parts) > 1 and not parts[-1] else parts
    if len("/".join(parts).encode()) > _LONGEST_BYTES or any(not part or safe_name(part) != part for part in parts):
        raise SamecastError(
            f"{node}: '{book[:60]}' cannot be a folder inside ComfyUI's output folder, so give book a short name such "
            "as Pip in the snow, without : * ? < > | or a full stop at either end."
        )
    folder = root
    for part in parts:
        alike = (
            child for child in _children(folder) if tidy(child.name).casefold() == part.casefold() and child.is_dir()
        )
        folder = folder / part if (folder / part).exists() else next(alike, folder / part)
    if not folder.resolve().is_relative_to(root.resolve()):
        raise SamecastError(f"{node}: '{book}' is a link that leads out of the output folder, so choose another name.")
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise SamecastError(f"{node}: '{book}' is already the name of a file, so choose another name.")
    return folder


def _children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


def safe_name(text: str) -> str:
    name = _FORBIDDEN.sub("_", text).encode()[:_LONGEST_BYTES].decode(errors="ignore").strip(". ") or "_"
    return f"_{name}" if _RESERVED.fullmatch(name) else name


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Gives a path to write to, and moves that file into place once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.part")
    try:
        yield unfinished
        with unfinished.open("ab") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with written_whole(path) as unfinished:
        unfinished.write_bytes(content)


def write_version(folder: Path, path: Path, content: bytes) -> None:
    """Writes a file, after copying any that it replaces among the book's earlier versions."""
    if path.exists():
        write_whole(earlier_name(folder, path), path.read_bytes())
    write_whole(path, content)


def earlier_name(folder: Path, path: Path) -> Path:
    names = (folder / EARLIER / f"{path.stem} v{version}{path.suffix}" for version in itertools.count(1))
    return next(name for name in names if not name.exists())
