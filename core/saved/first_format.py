"""Books of format 1, whose files were named for their lines' text and said nothing of what drew them."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path

from PIL import Image

from ..story.pages import Page
from .pictures import read_picture
from .record import Record
from .versions import Finish, Version, Versions

UNUSED = "unused"
# The page's number, its line's id, and which of several like lines it is.
_NAME = re.compile(r"(page-\d{3,4})-(([0-9a-f]{8})(?:-(\d+))?)\.png")


def line_id(page: Page) -> str:
    tags = page.tags
    positions = sorted((name, str(position)) for name, position in tags.positions.items())
    said = [page.text, positions, sorted(tags.present), sorted(tags.absent), tags.take, *tags.staging]
    return hashlib.sha256(json.dumps(said, ensure_ascii=False).casefold().encode()).hexdigest()[:8]


def take_in(folder: Path, versions: Versions, record: Record) -> None:
    """Makes a version of each page's file, and only then renames or removes that, so a stop loses nothing."""
    paths = [path for directory in (folder, folder / UNUSED) for path in directory.glob("page-*.png")]
    named = [(path, name) for path in paths if (name := _NAME.fullmatch(path.name))]
    # Like lines get their pictures in this order.
    for path, name in sorted(named, key=lambda pair: (pair[0].parent != folder, int(pair[1][4] or 1), pair[0])):
        if picture := read_picture(path):
            seeds = tuple(record.seeds.get(name[2], ()))
            version = Version(name[1], picture.size, finish=_finish_of(picture), line_id=name[3], seeds=seeds)
            version = versions.add(version, path.read_bytes())
            path.replace(folder / Path(version.file).name) if path.parent == folder else path.unlink()


def _finish_of(picture: Image.Image) -> Finish:
    """Another program may keep a picture's note, so that holds a hash of the pixels which it describes."""
    said, pixels = str(picture.info.get("samecast")).split(), hashlib.sha256(picture.tobytes()).hexdigest()[:16]
    return next((finish for finish in Finish if said[:2] == [finish.name.lower(), pixels]), Finish.RETOUCHED)
