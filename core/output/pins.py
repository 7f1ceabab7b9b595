"""Writing a run's seeds and takes into the story, so that a page keeps them when its line is reworded."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..errors import SamecastError
from ..story.lines import ROW
from ..story.pages import Page
from ..story.pinned import HEADING, LOOK_LINE
from ..story.story import Story, read_story
from ..story.tags import note_start
from ..story.text import tidy
from .result import Result

_ROW_END = re.compile(r"\|\s*(?:\[[^|]*\]\s*)?$")
_SEED = re.compile(r" ?\[seed (\d+)\]", re.IGNORECASE)
_TAKE = re.compile(r"(?<=[\[,;])( ?)take ?[:=]? ?\d+(?= ?[\],;])", re.IGNORECASE)


@dataclass(frozen=True)
class Pin:
    """A page is known by its text, so that a pin still finds it after lines have moved."""

    text: str
    repeat: int
    # As text, since JavaScript would round a large number.
    seed: str


@dataclass(frozen=True)
class Take:
    text: str
    repeat: int
    number: int


def pins_of(result: Result) -> list[Pin]:
    """Pins for the whole story, whichever pages were picked. A retouch gives none, as its seed is not the book's."""
    if not result.book or result.seed is None:
        return []
    story = result.book.story
    return [Pin(page.text, page.repeat, str(page.seed(result.seed))) for page in story.pages[: story.count]]


def takes_of(result: Result) -> list[Take]:
    book = result.book
    if not book or not book.variation or result.seed is None:
        return []
    return [Take(book.story.pages[index].text, book.story.pages[index].repeat, book.variation) for index in book.shown]


def write_pins(text: str, story: Story, pins: Iterable[Pin]) -> tuple[str, list[str], int]:
    """`text`, which `story` was read from, with its pins; the seeds that were added; and how many pages were found."""
    by_page = {(pin.text.casefold(), pin.repeat): pin for pin in pins}
    found = {page.line: (page, pin) for page, key in _keyed(story) if (pin := by_page.get(key))}
    seeds = {line: pin.seed for line, (page, pin) in found.items() if page.tags.seed is None}
    pinned = _changed(text, {line: f"seed {seed}" for line, seed in seeds.items()})
    _reread(story, pinned)
    return pinned, list(seeds.values()), len(found)


def remove_pins(text: str, story: Story, seeds: Collection[str]) -> str:
    """`text` without its pinned looks, and without these seeds."""
    pages, lines = {page.line for page in story.pages[: story.count]}, text.splitlines(keepends=True)
    gone = {at for at, line in enumerate(lines) if _is_written(line.strip()) and at + 1 not in pages}
    gone |= {at - 1 for at in gone if at and lines[at].strip() == HEADING and not lines[at - 1].strip()}
    kept = "".join(line for at, line in enumerate(lines) if at not in gone)
    kept = kept.removesuffix("\n").removesuffix("\r") if len(lines) - 1 in gone and not text.endswith("\n") else kept
    return _SEED.sub(lambda tag: _gap(tag) if tag[1] in seeds else tag[0], kept)


def write_takes(text: str, story: Story, takes: Iterable[Take]) -> tuple[str, int]:
    by_page = {(take.text.casefold(), take.repeat): take.number for take in takes}
    numbers = {page.line: by_page[key] for page, key in _keyed(story) if key in by_page}
    kept = _changed(text, {line: f"take {number}" for line, number in numbers.items()})
    if any(page.tags.take != numbers.get(page.line, page.tags.take) for page in _reread(story, kept).pages):
        raise SamecastError("A line's take could not be changed, so nothing was written. Change its tag by hand.")
    return kept, len(numbers)


def _is_written(line: str) -> bool:
    return line == HEADING or bool(LOOK_LINE.fullmatch(line))


def _keyed(story: Story) -> Iterator[tuple[Page, tuple[str, int]]]:
    return ((page, (page.text.casefold(), page.repeat)) for page in story.pages[: story.count])


def _changed(text: str, tags: Mapping[int, str]) -> str:
    """`text` with a tag on each of these lines. A take replaces the one that is there."""
    lines = text.splitlines(keepends=True)
    for number, tag in tags.items():
        typed = lines[number - 1].splitlines()[0]
        end = note_start(typed)
        if tag.startswith("take") and _TAKE.search(typed[:end]):
            tagged = _TAKE.sub(rf"\g<1>{tag}", typed[:end]) + typed[end:]
        else:
            tagged = _tagged(typed, f"[{tag}]")
        lines[number - 1] = tagged + lines[number - 1][len(typed) :]
    return "".join(lines)


def _tagged(line: str, tag: str) -> str:
    """Adds the tag before any note, and after a table's last column."""
    if ROW.match(tidy(line)):
        return f"{line.rstrip()}{' |' * (not _ROW_END.search(line))} {tag}"
    end = len(line[: note_start(line)].rstrip())
    return f"{line[:end]} {tag}{line[end:]}"


def _gap(tag: re.Match[str]) -> str:
    """`Pip [seed 1]runs` must not become `Pipruns`."""
    return " " * tag.string[tag.end() : tag.end() + 1].isalnum()


def _reread(story: Story, text: str) -> Story:
    """Writing tags must change neither what a line says, nor which page draws a look."""
    written = read_story(story.cast, story.style, text)[0]
    same = [page.wording for page in written.pages] == [page.wording for page in story.pages]
    if not same or written.looks[: len(story.looks)] != story.looks:
        raise SamecastError("A page would change with its tag, so nothing was written. Reword any like lines.")
    return written
