"""Saving pages that other nodes have drawn or retouched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from PIL import Image

from ..book.book import Book
from ..story.ranges import page_list
from .contents import Contents, Entry
from .folder import Folder
from .keys import Settings
from .pictures import are_alike, as_png, read_picture
from .retouching import has_had, painted_elsewhere
from .showing import borrow_portraits, changes, contents_under, lacking, publish
from .versions import Finish, Version


class Origin(NamedTuple):
    """How the pictures that are being saved were made."""

    # Those of the sampler that drew them, or None if they came from Load Pages.
    settings: Settings | None
    finish: Finish = Finish.DRAWN
    # The signature of all the nodes upstream, and of any mask that was painted for one page, with that page's number.
    recipe: str = ""
    painting: str = ""


@dataclass
class Saved:
    """Each list has page numbers."""

    # What each page that was given has now, by its index.
    versions: dict[int, Version] = field(default_factory=dict)
    written: list[int] = field(default_factory=list)
    # A more finished picture stays the book's page.
    hidden: list[int] = field(default_factory=list)
    repeated: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def report(self, book: str) -> Iterator[str]:
        if self.written or not self.notes:
            yield f"Saved {page_list(self.written)} in {book}." if self.written else f"No page of {book} has changed."
        if self.hidden:
            yield f"Kept the retouched {page_list(self.hidden)}. For a new drawing, change the line or its take."
        if self.repeated:
            yield f"Left {page_list(self.repeated)} alone, since this very retouch is already done."
        yield from self.notes


def save_pages(
    folder: Folder, book: Book, pictures: Iterable[Image.Image], origin: Origin, texts: Mapping[str, str]
) -> Saved:
    """Saves the pages that `book` shows. `texts` go into each file.

    The whole story sets the book's settings. Picked pages that were drawn in another way are retouches of it.
    """
    as_written, saved = replace(book, variation=0), Saved()
    is_whole = len(book.shown) == book.story.count and not book.variation
    with folder.locked:
        if origin.settings and (is_whole or not folder.versions.by_id):
            main = contents_under(folder, as_written, origin.settings, {})
        else:
            main = Contents(folder, as_written)
        saved.notes += changes(main)
        takes = Contents(folder, book, main.settings, main.hints) if book.variation and origin.settings else main
        for index, picture in zip(book.shown, pictures, strict=True):
            entry, made = takes.pages[index], Version(f"page-{index + 1:03}", picture.size, recipe=origin.recipe)
            is_apart = origin.settings != main.settings
            made.finish, made.names = Finish.RETOUCHED if is_apart else origin.finish, entry.picture.names
            if elsewhere := entry.version and painted_elsewhere(takes, index, origin.painting):
                saved.notes.append(elsewhere)
            elif entry.version and is_apart:
                made.parent = folder.versions.by_id.get(book.loaded.get(index, ""), entry.version).id
                _save_retouch(takes, entry, made, picture, texts, saved)
            elif not entry.held:
                _save_drawing(takes, entry, replace(made, keys=[entry.key]), picture, texts, saved)
        main = Contents(folder, as_written, main.settings, main.hints)
        borrow_portraits(main)
        publish(main)
    aside = [index + 1 for index in book.shown if takes.pages[index].key.take != main.pages[index].key.take]
    for index in book.shown:
        if version := (takes if index + 1 in aside else main).pages[index].version:
            saved.versions[index] = version
    if aside:
        saved.notes.append(f"The take of {page_list(aside)} waits until its line has the [take] tag.")
    if said := lacking(main.pages):
        saved.notes.append(f"In the book, {said}.")
    return saved


def _save_drawing(
    contents: Contents, entry: Entry, made: Version, picture: Image.Image, texts: Mapping[str, str], saved: Saved
) -> None:
    versions, number = contents.folder.versions, entry.picture.index + 1
    shows = not entry.version or entry.version.finish <= made.finish
    stored = versions.under(entry.key)
    alike = (known for known in stored if (there := read_picture(versions.path(known))) and are_alike(there, picture))
    found = next(alike, None)
    if not shows:
        saved.hidden.append(number)
    elif not found or found is not entry.version:
        saved.written.append(number)
        if found:
            versions.bring_forward(found)
    found = found or versions.add(made, as_png(picture, texts), shown=shows)
    entry.version = found if shows else entry.version


def _save_retouch(
    contents: Contents, entry: Entry, made: Version, picture: Image.Image, texts: Mapping[str, str], saved: Saved
) -> None:
    versions, index = contents.folder.versions, entry.picture.index
    assert entry.version
    if made.recipe and has_had(versions, entry.version, made.recipe):
        saved.repeated.append(index + 1)
    elif not are_alike(contents.folder.picture(entry.version, entry.picture.label), picture, exactly=True):
        entry.version = versions.add(made, as_png(picture, texts))
        saved.written.append(index + 1)
