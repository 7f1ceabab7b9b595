"""Which of a book's files belongs to which line. A file's name says it, so each rename leaves the book whole."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from ..errors import SamecastError
from ..story.pages import Page
from ..story.story import Story
from .files import write_whole

UNUSED = "unused"
_RECORD, _VERSION = "samecast-book.json", 1
# The page's number, its line's id, and which of several like lines it is.
_NAME = re.compile(r"page-(\d{3,4})-(([0-9a-f]{8})(?:-\d+)?)\.png")


def line_id(page: Page, take: int) -> str:
    """Hashes what a line says of its picture, but not the seed, which Pin adds later. A change orphans every page."""
    tags = page.tags
    positions = sorted((name, str(position)) for name, position in tags.positions.items())
    said = [page.text, positions, sorted(tags.present), sorted(tags.absent), take, *tags.staging]
    return hashlib.sha256(json.dumps(said, ensure_ascii=False).casefold().encode()).hexdigest()[:8]


class Index:
    """A book's page files, by mark. A mark is a line's id, with a count after it if several files have that id."""

    def __init__(self, folder: Path, node: str) -> None:
        self.folder = folder
        # The seeds that each mark stands for, where they are known.
        self.seeds = _read_record(folder / _RECORD, node)
        self.files: dict[str, Path] = {}
        # Where two files have one mark, the one in the book and then the newer counts.
        self.doubles: list[Path] = []
        self._marks: defaultdict[str, list[str]] = defaultdict(list)
        paths = [path for directory in (folder, folder / UNUSED) for path in directory.glob("page-*.png")]
        for path in sorted(paths, key=lambda path: (path.parent != folder, -path.stat().st_mtime, path)):
            if (name := _NAME.fullmatch(path.name)) and name[2] in self.files:
                self.doubles.append(path)
            elif name:
                self.files[name[2]] = path
                self._marks[name[3]].append(name[2])

    def marks_of(self, story: Story) -> dict[int, str]:
        """Each saved page's mark, by page index. Identical lines are matched by their seeds, and then by order."""
        pages, marks = story.pages[: story.count], dict[int, str]()
        free = {
            line: sorted(line_marks, key=lambda mark: (len(mark), mark)) for line, line_marks in self._marks.items()
        }
        lines = [line_id(page, page.tags.take) for page in pages]
        # Where one of several like lines has changed, the others are still where they were.
        fewer = {line for line, count in Counter(lines).items() if count < len(free.get(line, ()))}
        for rule, (index, page) in itertools.product(("seed", "number", "order"), enumerate(pages)):
            candidates, seed = free.get(lines[index], []), page.tags.seed
            fitting = [mark for mark in candidates if seed in self.seeds.get(mark, ())]
            if rule != "seed":
                fitting = [mark for mark in candidates if seed is None or not self.seeds.get(mark)]
                fitting.sort(key=lambda mark: self.files[mark].parent != self.folder)
            if rule == "number":
                here = [mark for mark in fitting if self.files[mark] == self.path_for(index + 1, mark)]
                fitting = here if lines[index] in fewer else []
            if fitting and index not in marks:
                marks[index] = fitting[0]
                candidates.remove(fitting[0])
        return marks

    def new_mark(self, line: str) -> str:
        marks = (f"{line}-{count}" if count > 1 else line for count in itertools.count(1))
        mark = next(candidate for candidate in marks if candidate not in self._marks[line])
        self._marks[line].append(mark)
        return mark

    def spare_mark(self, line: str) -> str | None:
        return next((mark for mark in self._marks[line] if self.files[mark].parent != self.folder), None)

    def numbers_of(self, marks: set[str]) -> set[int]:
        return {int(self.files[mark].name.split("-")[1]) for mark in marks}

    def path_for(self, number: int, mark: str, used: bool = True) -> Path:
        return self.folder / ("" if used else UNUSED) / f"page-{number:03}-{mark}.png"

    def note_seeds(self, mark: str, seeds: set[int]) -> None:
        if self.seeds.get(mark) != seeds or not (self.folder / _RECORD).exists():
            self.seeds[mark] = seeds
            written = {known: sorted(map(str, self.seeds[known])) for known in sorted(self.seeds)}
            write_whole(self.folder / _RECORD, json.dumps({"version": _VERSION, "seeds": written}, indent=1).encode())


def _read_record(path: Path, node: str) -> dict[str, set[int]]:
    """Reads each mark's seeds. The pages open without this record, so a lost or damaged one is begun again."""
    try:
        record = json.loads(path.read_bytes())
        newer = record["version"] > _VERSION
        seeds = {} if newer else {mark: set(map(int, written)) for mark, written in record["seeds"].items()}
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    if newer:
        raise SamecastError(f"{node}: {path.parent.name} was saved by a newer Samecast, so update Samecast.")
    return seeds
