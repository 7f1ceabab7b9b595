"""The book's record: the story and the settings that it was last drawn with."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from ..errors import SamecastError
from ..story.cast import Cast, Character, add_character, add_place
from ..story.text import same_word
from .files import write_whole
from .keys import Key, Settings

RECORD, FORMAT = "samecast-book.json", 2


@dataclass(frozen=True)
class Line:
    """A page, and the last picture that it had."""

    # In lower case, and the hash of its prompt.
    text: str
    words: str
    # 0 for a kept line that has left the story, and may come back.
    number: int
    version: str
    key: Key
    kept: bool = False


@dataclass(frozen=True)
class Member:
    """One of the cast, and the version that sets its usual look."""

    name: str
    description: str
    subject: str = ""
    aliases: str = ""
    pronouns: str = ""
    outfit: str = ""
    is_place: bool = False
    look: str = ""

    @classmethod
    def of(cls, member: Character, look: str) -> Member:
        called = ", ".join(member.aliases), ", ".join(sorted(member.pronouns))
        return cls(member.name, member.description, member.subject, *called, member.outfit, member.is_place, look)

    def join(self, cast: Cast) -> Cast:
        if self.is_place:
            return add_place(cast, self.name, self.description)
        words = self.name, self.description, self.subject
        return add_character(cast, *words, aliases=self.aliases, pronouns=self.pronouns, outfit=self.outfit)


def newcomers(members: Iterable[Member], names: Collection[str]) -> list[Member]:
    """Those who have no namesake among `names`."""
    return [member for member in members if not any(same_word(member.name, name) for name in names)]


@dataclass
class Record:
    version: int = FORMAT
    settings: Settings = field(default_factory=Settings)
    # The signature of each line's hints, by its words. Only Draw Book can see them.
    hints: dict[str, str] = field(default_factory=dict)
    # Those that a run on picked pages gave, which a run on the whole book leaves as they are.
    guided: dict[str, str] = field(default_factory=dict)
    # The drawing that each painted mask belongs to, by the mask and the page number that was typed for it.
    masks: dict[str, str] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    cast: list[Member] = field(default_factory=list)
    # The version that each file in `portraits` shows.
    portraits: dict[str, str] = field(default_factory=dict)
    # From format 1: each page's seeds, and a hash of the style and cast that its pages are taken to show.
    seeds: dict[str, list[int]] = field(default_factory=dict)
    first_cast: str = ""


_JSON = TypeAdapter(Record)


def parse_record(content: bytes) -> Record:
    return _JSON.validate_json(content)


def read_record(folder: Path, node: str) -> Record:
    """Each version holds its own key, so a lost or damaged record is begun again."""
    try:
        content = (folder / RECORD).read_bytes()
        if json.loads(content)["version"] <= FORMAT:
            return parse_record(content)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return Record()
    raise SamecastError(f"{node}: {folder.name} was saved by a newer Samecast, so update Samecast.")


def write_record(folder: Path, record: Record) -> None:
    record.version, path = FORMAT, folder / RECORD
    if (content := _JSON.dump_json(record, indent=1)) != (path.exists() and path.read_bytes()):
        write_whole(path, content)
