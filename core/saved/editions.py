"""The files that Print Book writes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from .files import clear_unfinished, safe_name, write_whole, written_whole


def write_edition(
    directory: Path, title: str, suffix: str, write: Callable[[Path], None], edition: str = "", content: str = ""
) -> Path:
    """Writes a new numbered file, or brings an `edition`'s file up to date. One that was changed since is left alone.

    `content` stands for all that the file holds.
    """
    directory.mkdir(parents=True, exist_ok=True)
    record = directory / f".{edition}.json"
    # The host's server refuses a name with two full stops in a row.
    names = (f"{safe_name(title).replace('..', '_')} {number}.{suffix}" for number in itertools.count(1))
    with FileLock(directory / ".samecast.lock"):
        clear_unfinished(directory)
        name, held, stamp = json.loads(record.read_bytes()) if edition and record.exists() else ("", "", 0)
        if not (path := directory / Path(name).name).is_file() or path.stat().st_mtime_ns != stamp:
            path, held = next(directory / name for name in names if not (directory / name).exists()), ""
        if not edition or held != content:
            with written_whole(path) as unfinished:
                write(unfinished)
            if edition:
                write_whole(record, json.dumps([path.name, content, path.stat().st_mtime_ns]).encode())
    return path
