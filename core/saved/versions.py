"""Every picture that a book has had. Pictures are only ever added."""

from __future__ import annotations

import contextlib
import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from pydantic import TypeAdapter

from .files import write_whole
from .keys import Key, digest

VERSIONS = "versions"
DATA = f"{VERSIONS}/data"
MASK, STATE = ".png", ".safetensors"


class Finish(IntEnum):
    """How finished a picture is. Saving a page again never hides a more finished one."""

    DRAWN = 0
    # Upscaled or detailed in the graph that drew it.
    WORKED = 1
    # Made from a saved picture, or changed in another program.
    RETOUCHED = 2


@dataclass
class Version:
    """A drawing has a key. A retouch has a parent, and is current for as long as that is."""

    # The start of its file's name, such as `page-004`.
    label: str
    # The size at which it has detail. Stretching adds none.
    pixels: tuple[int, int]
    keys: list[Key] = field(default_factory=list)
    parent: str = ""
    finish: Finish = Finish.DRAWN
    # The signature of the nodes that made it from its parent.
    recipe: str = ""
    # Retouches with one purpose, such as two tries with one mask, take each other's place.
    purpose: str = ""
    # The recipe of a retouch that the user took back, and that must not be done again.
    undone: str = ""
    # Who each of its mask's labels is.
    names: tuple[str, ...] = ()
    # From format 1: its line's id, and the seeds that it stood for.
    line_id: str = ""
    seeds: tuple[int, ...] = ()
    id: str = ""
    content: str = ""
    # Of the versions that fit a page, it shows the one with the highest.
    order: int = 0

    @property
    def file(self) -> str:
        return f"{VERSIONS}/{self.label}-{self.id}.png"


_JSON = TypeAdapter(Version)


def parse_version(content: bytes) -> Version:
    """A book may come from a stranger, so a version must name no file outside it."""
    version = _JSON.validate_json(content)
    if not re.fullmatch(r"[\w-]+ [0-9a-f]{12}", f"{version.label} {version.id}") or min(version.pixels) < 1:
        raise ValueError("The version's record is damaged.")
    return version


def _read(path: Path) -> Version | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return parse_version(path.read_bytes())
    return None


def content_of(png: bytes) -> str:
    return hashlib.sha256(png).hexdigest()[:16]


class Versions:
    """A version exists once its record is written, which comes after its other files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.by_id: dict[str, Version] = {}
        self.by_key: defaultdict[Key, list[tuple[Key, Version]]] = defaultdict(list)
        self._children: defaultdict[str, list[Version]] = defaultdict(list)
        self._newest = 0
        stored = filter(None, map(_read, (folder / DATA).glob("*.json")))
        for version in sorted(stored, key=lambda version: version.order):
            self._index(version)

    def get(self, wanted: str) -> Version | None:
        """Also finds one that another server has added since."""
        if wanted not in self.by_id and (version := _read(self._folder / DATA / f"{wanted}.json")):
            self._index(version)
        return self.by_id.get(wanted)

    def _index(self, version: Version) -> None:
        self.by_id[version.id], self._newest = version, max(self._newest, version.order)
        self._children[version.parent].append(version)
        for key in version.keys:
            self.by_key[key.unseeded].append((key, version))

    def path(self, version: Version) -> Path:
        return self._folder / version.file

    def data(self, version: Version, kind: str) -> Path:
        """The path of its `MASK`, or of the `STATE` that other pictures read. It may have neither."""
        return self._folder / DATA / f"{version.id}{kind}"

    def add(self, version: Version, png: bytes, data: Mapping[str, bytes] | None = None, shown: bool = True) -> Version:
        """Adding the same picture again only brings it forward."""
        version.content = content_of(png)
        keys = [key.identity for key in version.keys]
        version.id = version.id or digest(
            version.content, version.parent, keys, version.recipe + version.undone, version.line_id
        )
        version = self.by_id.get(version.id, version)
        write_whole(self.path(version), png)
        for kind, content in (data or {}).items():
            write_whole(self.data(version, kind), content)
        self.bring_forward(version) if shown else self._write(version)
        if version.id not in self.by_id:
            self._index(version)
        return version

    def bring_forward(self, version: Version) -> None:
        # Another server may have added versions since these were read.
        version.order = self._newest = max(self._newest + 1, time.time_ns())
        self._write(version)

    def give_key(self, version: Version, key: Key) -> None:
        version.keys.append(key)
        self._write(version)
        self.by_key[key.unseeded].append((key, version))

    def _write(self, version: Version) -> None:
        write_whole(self.data(version, ".json"), _JSON.dump_json(version))

    def under(self, key: Key) -> list[Version]:
        """The drawings that have this key."""
        return [version for known, version in self.by_key.get(key.unseeded, ()) if known.seed == key.seed]

    def lineage(self, version: Version) -> list[Version]:
        """The version and all that it was made from, back to the drawing."""
        found = {version.id: version}
        while (parent := self.by_id.get(version.parent)) and parent.id not in found:
            found[parent.id] = version = parent
        return list(found.values())

    def drawing_of(self, version: Version) -> Version:
        return self.lineage(version)[-1]

    def children(self, version: Version) -> list[Version]:
        return [child for child in self._children[version.id] if self.path(child).exists()]

    def newest(self, *roots: Version) -> Version | None:
        """The newest of these and of all that was made from them. Deleting a version's picture takes it back."""
        found, waiting = dict[str, Version](), list(roots)
        while waiting:
            if (version := waiting.pop()).id not in found:
                found[version.id] = version
                waiting += self._children[version.id]
        by_age = sorted(found.values(), key=lambda version: -version.order)
        return next((version for version in by_age if self.path(version).exists()), None)
