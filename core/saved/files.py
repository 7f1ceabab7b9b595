"""Naming and writing a book's files, so that a stop at any moment loses nothing."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..errors import SamecastError
from ..story.text import tidy

# What Windows refuses in a name, so that a book opens on any computer.
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_RESERVED = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)
_LONGEST_BYTES = 200
_SPARE_BYTES = 16 * 2**20
_MENDS: dict[int | None, str] = {errno.ENOSPC: "make room on the disk", errno.EROFS: "use a disk that is not read-only"}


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


def clear_unfinished(directory: Path) -> None:
    """Removes what a writer left when it was killed. The caller must hold the directory's lock."""
    for path in directory.glob(".*.part"):
        path.unlink()


def check_room(folder: Path, nbytes: float, node: str) -> None:
    """Refuses a folder, which need not exist yet, that cannot take so many more bytes."""
    there = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(there, os.W_OK):
        raise SamecastError(f"{node}: {there.name} is read-only, so allow writing to it, or use another output folder.")
    if (free := shutil.disk_usage(there).free) < (needed := nbytes + _SPARE_BYTES):
        raise SamecastError(
            f"{node}: the disk has {free // 2**20} MB free and this needs about {needed // 2**20:.0f}, so make room."
        )


@contextlib.contextmanager
def explaining(node: str, name: str) -> Iterator[None]:
    """Turns a file's error into its cause and its mend."""
    try:
        yield
    except OSError as error:
        mend = _MENDS.get(error.errno, "close it in other programs and check that you may write to it")
        what = Path(error.filename2 or error.filename or name).name.removeprefix(".").removesuffix(".part")
        raise SamecastError(f"{node}: {what} cannot be used ({error.strerror or error}), so {mend}.") from error
