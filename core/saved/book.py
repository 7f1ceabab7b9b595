"""Saving pages into a book's folder, and loading them from it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..errors import SamecastError
from ..story.anchors import ranked
from ..story.pages import Page
from ..story.ranges import page_list
from ..story.story import Story
from .files import EARLIER, earlier_name, safe_name, write_version
from .index import UNUSED, Index, line_id
from .pictures import Finish, are_alike, as_png, on_white, read_png

PORTRAITS = "portraits"


class Origin(NamedTuple):
    """How the pictures that are being saved were made."""

    finish: Finish = Finish.DRAWN
    # The sampler's, if it is known.
    seed: int | None = None
    # Pick Pages' variation.
    take: int = 0
    # Of a retouch: a hash of all that made it, so that running it again does not retouch its own result.
    recipe: str = ""


@dataclass
class Saved:
    """Each list has page numbers."""

    # The book's file for each page that was given.
    files: list[Path] = field(default_factory=list)
    written: list[int] = field(default_factory=list)
    # A more finished picture stays the book's page.
    kept: list[int] = field(default_factory=list)
    # Another take than the line names.
    aside: list[int] = field(default_factory=list)
    repeated: list[int] = field(default_factory=list)
    # The numbers that they had.
    unused: Collection[int] = ()
    lacking: str = ""

    def report(self, book: str) -> str:
        lines = [f"Saved {page_list(self.written)} in {book}." if self.written else f"No page of {book} has changed."]
        if self.kept:
            lines.append(
                f"Kept the retouched {page_list(self.kept)}. For a new drawing, change the line or its take, or move "
                f"the file into {EARLIER}."
            )
        if self.repeated:
            lines.append(f"Left {page_list(self.repeated)} alone, since this very retouch is already done.")
        if self.unused:
            lines.append(f"The old {page_list(self.unused)} went into {UNUSED}, since the story has no such line now.")
        if self.aside:
            lines.append(f"The take of {page_list(self.aside)} waits in {UNUSED} until its line has the [take] tag.")
        return "\n".join([*lines, *[f"In the book, {self.lacking}."] * bool(self.lacking)])


def save_pages(
    folder: Path, story: Story, pictures: Iterable[tuple[int, Image.Image]], origin: Origin, texts: Mapping[str, str]
) -> Saved:
    """`pictures` come with their page indices, and `texts` go into each file."""
    index, saved = Index(folder, "Save Pages"), Saved()
    marks = index.marks_of(story)
    in_the_book = {mark for mark, path in index.files.items() if path.parent == folder}
    saved.unused = index.numbers_of(in_the_book - {*marks.values()})
    _put_in_order(index, marks)
    for at, picture in pictures:
        page = story.pages[at]
        take = origin.take if origin.take and origin.finish != Finish.RETOUCHED else page.tags.take
        used = take == page.tags.take
        mark = marks.get(at) if used else index.spare_mark(line_id(page, take))
        mark = mark or index.new_mark(line_id(page, take))
        path = index.files.setdefault(mark, index.path_for(page.number, mark, used))
        there = read_png(path)
        stays = there is not None and (there.finish > origin.finish or there.recipe == (origin.recipe or None))
        # A page that stays also stands for the new seed, which is the one that Pin would write on its line.
        old = index.seeds.get(mark, set()) if there and (stays or origin.finish == Finish.RETOUCHED) else set()
        index.note_seeds(mark, old | _seeds_of(page, origin))
        if stays:
            (saved.repeated if origin.finish == Finish.RETOUCHED else saved.kept).append(page.number)
        elif not there or not are_alike(there.picture, picture, exactly=origin.finish == Finish.RETOUCHED):
            write_version(folder, path, as_png(picture, origin.finish, origin.recipe, texts))
            (saved.written if used else saved.aside).append(page.number)
        marks |= {at: mark} if used else {}
        saved.files.append(path)
    _save_portraits(index, story, marks)
    saved.lacking = _lacking(index, marks, range(story.count))
    return saved


def load_pages(folder: Path, story: Story, indices: Sequence[int]) -> Iterator[Image.Image]:
    if not folder.is_dir():
        raise SamecastError(f"Load Pages: there is no book called {folder.name}, so give the name that Save Pages had.")
    index = Index(folder, "Load Pages")
    marks = index.marks_of(story)
    if lacking := _lacking(index, marks, indices):
        raise SamecastError(f"Load Pages: in {folder.name}, {lacking}, so draw the book with Save Pages first.")
    for at in indices:
        if not (found := read_png(path := index.files[marks[at]])):
            raise SamecastError(
                f"Load Pages: page {at + 1}'s file, {path.name}, is damaged, so draw it again, or put back one from "
                f"{EARLIER} under that name."
            )
        yield on_white(found.picture)


def _seeds_of(page: Page, origin: Origin) -> set[int]:
    """A retouch's own seed is not the one that the page was drawn from."""
    if origin.seed is None or origin.finish == Finish.RETOUCHED:
        return set() if page.tags.seed is None else {page.tags.seed}
    return {page.seed(origin.seed)}


def _put_in_order(index: Index, marks: Mapping[int, str]) -> None:
    """Each file gets its line's page number. One whose line is gone waits, in case the line comes back."""
    for path in index.doubles:
        (index.folder / EARLIER).mkdir(exist_ok=True)
        path.rename(earlier_name(index.folder, path))
    numbers = {mark: at + 1 for at, mark in marks.items()}
    for mark, path in index.files.items():
        wanted = index.path_for(numbers[mark], mark) if mark in numbers else index.folder / UNUSED / path.name
        if wanted != path:
            wanted.parent.mkdir(exist_ok=True)
            index.files[mark] = path.rename(wanted)


def _save_portraits(index: Index, story: Story, marks: Mapping[int, str]) -> None:
    """Copies the best page that shows each character alone."""
    pages, taken = story.pages, set[str]()
    best = sorted(ranked(story, range(story.count)), key=lambda at: not pages[at].whole)
    alone = {name: at for at in reversed(best) for name in pages[at].names if len(pages[at].names) == 1}
    for name, at in ((member.name, alone[member.name]) for member in story.cast if member.name in alone):
        stem = safe_name(name)
        # Two names may differ only in what a file's name cannot hold.
        stem += f" {len(taken) + 1}" * (stem.casefold() in taken)
        taken.add(stem.casefold())
        path = index.folder / PORTRAITS / f"{stem}.png"
        if at in marks and (content := index.files[marks[at]].read_bytes()) != (path.exists() and path.read_bytes()):
            write_version(index.folder, path, content)


def _lacking(index: Index, marks: Mapping[int, str], indices: Collection[int]) -> str:
    """A page is outdated if a file of that number was drawn for a line that is gone."""
    numbers, stale = {at + 1 for at in indices if at not in marks}, index.numbers_of({*index.files} - {*marks.values()})
    kinds = {"missing": numbers - stale, "outdated, since the line or take changed": numbers & stale}
    return ", and ".join(
        f"{page_list(pages)} {'are' if len(pages) > 1 else 'is'} {kind}" for kind, pages in kinds.items() if pages
    )
