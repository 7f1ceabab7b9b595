"""Writing a run's seeds, looks and takes into the story, so that later edits redraw nothing else."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..errors import SamecastError
from ..story.anchors import anchored_by, running_order
from ..story.lines import ROW
from ..story.pages import Page
from ..story.story import Story, read_story
from ..story.tags import note_start
from ..story.text import listed, tidy
from .result import Result

_HEADING = "// Pinned looks. They hold when their pages are reworded or cut."
_WRITTEN_LINE = re.compile(rf"{re.escape(_HEADING)}|\[look .*\[seed \d+\]")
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
    # The characters whose look it sets, and its place among all the anchors.
    anchors: tuple[str, ...] = ()
    order: int = 0


@dataclass(frozen=True)
class Take:
    text: str
    repeat: int
    number: int


def pins_of(result: Result) -> list[Pin]:
    """For the whole story, whichever pages were picked. None from a retouch, whose seed is not the book's."""
    if not result.book or result.seed is None:
        return []
    story, anchors = result.book.story, result.lineup.anchors
    candidates = story.candidates
    order = {index: place for place, index in enumerate(running_order(candidates, anchors, result.book.portraits))}
    return [
        Pin(page.text, page.repeat, str(page.seed(result.seed)), anchored_by(at, candidates[at], anchors), order[at])
        for at, page in enumerate(story.pages[: story.count])
    ]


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

    looks_on = {page.line: own.looks for page, own in zip(story.pages, story.candidates, strict=True)}
    lost = {name for pin in {*by_page.values()} - {pin for _, pin in found.values()} for name in pin.anchors}
    lost |= {name for line, (_, pin) in found.items() for name in pin.anchors if name not in looks_on[line]}
    if lost - (held := story.pinned):
        raise SamecastError("An anchor page has changed since the run, so run again and then pin.")
    looks = [
        _look_line(page, names, pin.seed)
        for page, pin in sorted(found.values(), key=lambda own: own[1].order)
        if (names := [name for name in pin.anchors if looks_on[page.line].get(name, name) not in held])
    ]
    if looks:
        ending = "\r\n" if "\r\n" in text else "\n"
        pinned = ending.join([pinned, *["", _HEADING] * (not story.looks), *looks])
    _reread(story, pinned)
    return pinned, list(seeds.values()), len(found)


def remove_pins(text: str, story: Story, seeds: Collection[str]) -> str:
    """Without its pinned looks, and without these seeds."""
    pages, lines = {page.line for page in story.pages[: story.count]}, text.splitlines(keepends=True)
    gone = {at for at, line in enumerate(lines) if _WRITTEN_LINE.fullmatch(line.strip()) and at + 1 not in pages}
    gone |= {at - 1 for at in gone if at and lines[at].strip() == _HEADING and not lines[at - 1].strip()}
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


def _keyed(story: Story) -> Iterator[tuple[Page, tuple[str, int]]]:
    return ((page, (page.text.casefold(), page.repeat)) for page in story.pages[: story.count])


def _changed(text: str, tags: Mapping[int, str]) -> str:
    """With a tag on each of these lines. A take replaces the one that is there."""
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
    """Before any note, and after a table's last column."""
    if ROW.match(tidy(line)):
        return f"{line.rstrip()}{' |' * (not _ROW_END.search(line))} {tag}"
    end = len(line[: note_start(line)].rstrip())
    return f"{line[:end]} {tag}{line[end:]}"


def _gap(tag: re.Match[str]) -> str:
    """`Pip [seed 1]runs` must not become `Pipruns`."""
    return " " * tag.string[tag.end() : tag.end() + 1].isalnum()


def _look_line(page: Page, names: Iterable[str], seed: str) -> str:
    tags = [f"[{name} {side}]" for name, side in page.tags.positions.items()]
    tags += [f"[with {name}]" for name in page.tags.present] + [f"[no {name}]" for name in page.tags.absent]
    tags += [f"[{own}]" for own in page.tags.staging]
    return " ".join([f"[look {listed(names)}]", page.text, *tags, f"[seed {seed}]"])


def _reread(story: Story, text: str) -> Story:
    """Writing tags must change neither what a line says, nor which page draws a look."""
    written = read_story(story.cast, story.style, text)[0]
    same = [own.wording for own in written.pages] == [own.wording for own in story.pages]
    if not same or written.looks[: len(story.looks)] != story.looks:
        raise SamecastError("A page would change with its tag, so nothing was written. Reword any like lines.")
    return written
