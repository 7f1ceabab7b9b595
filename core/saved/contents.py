"""Which of a folder's versions each of a story's pictures has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from ..book.book import Book
from ..book.making import Job
from ..book.pictures import Page, Picture, Reference
from ..layout import PIXELS
from ..sharing.plan import plan_run
from ..sharing.routing import routing_for
from ..sharing.settings import Masking, Sharing
from ..story.looks import Look
from ..story.story import Story
from .first_format import line_id
from .folder import Folder
from .keys import UNKNOWN, Key, Settings, digest
from .lines import earlier_lines, line_keys, words_of
from .record import Line
from .versions import Version


@dataclass
class Entry:
    """One of the story's pictures: a page, or a source that pages read."""

    NEW: ClassVar[str] = "there was no picture yet"

    picture: Picture
    # That of the drawing which it has, or else of the one that it needs.
    key: Key
    version: Version | None
    # What the page had at the last run.
    before: Line | None = None
    # Whether it has its version only through `[keep]`.
    held: bool = False
    # Whether its version was saved before these settings were known, and has only just been given this key.
    adopted: bool = False

    @property
    def cause(self) -> str:
        """Why it has no version."""
        return self.key.cause(self.before.key) if self.before else self.NEW


def slot_of(story: Story, picture: Picture) -> Hashable:
    """What a picture is to its story, in any run."""
    if picture.index >= len(story.pages):
        return list(story.portraits)[picture.index - len(story.pages)], picture.view
    return picture.index, picture.take if isinstance(picture, Page) else 0


class Contents:
    """A story's entries in a folder, found without a model. `settings` and `hints` default to the record's.

    The pictures in `adopted` are taken to have been drawn under these settings, wherever nothing else was.
    """

    def __init__(
        self,
        folder: Folder,
        book: Book,
        settings: Settings | None = None,
        hints: Mapping[str, str] | None = None,
        adopted: Contents | None = None,
    ) -> None:
        self.folder, self.story, self.settings = folder, book.story, settings or folder.record.settings
        self.hints = folder.record.hints if hints is None else hints
        self._book, self._adopted = replace(book, shown=tuple(range(book.story.count))), adopted
        width, height = self._book.size_of(0)
        job = Job(book.story.count, (height // PIXELS, width // PIXELS), max(self.settings.seed, 0))
        views, all_to_all = self.settings.views, self.settings.all_to_all
        sharing = Sharing(anchors=views, all_to_all=all_to_all) if views else None
        self.plan = plan_run(self._book, job, routing_for(sharing, Masking(), cfg=2), None)

        self._lines = line_keys(self.story)
        self._before = earlier_lines(self.story, folder.record.lines)
        # A drawing is a page's own if it has that page's seed. Any other goes to the first page that can use it.
        self._taken: set[tuple[Key | None, int]] = {(None, self._seed(index)) for index in range(len(self.story.pages))}
        self._first_format = defaultdict[str, list[Version]](list)
        for version in (version for version in folder.versions.by_id.values() if version.line_id):
            self._first_format[version.line_id].append(version)
        # Under all_to_all each page reads all the others, wherever they stand.
        lines = [(words_of(page), page.tags.seed, page.tags.take) for page in self.story.pages]
        self._everything = digest(lines, [member.origin for member in self.story.cast]) * self.plan.all_to_all
        self.entries: dict[Hashable, Entry] = {}
        for picture in self.plan.pictures:
            self.entries[slot_of(self.story, picture)] = self._entry(picture)
        self.pages = [self.entry(page) for page in self.plan.pages]

    def entry(self, picture: Picture) -> Entry:
        return self.entries[slot_of(self.story, picture)]

    @property
    def looks(self) -> dict[Look, list[Entry]]:
        return {look: list(map(self.entry, sources)) for look, sources in self.plan.looks.items() if sources}

    def source(self, entry: Entry) -> Version | None:
        """The version that others read. That is a page as it was drawn, so that retouching it changes no other."""
        if not entry.version or entry.picture.index >= len(self.story.pages):
            return entry.version
        lineage = self.folder.versions.lineage(entry.version)
        return [version for version in lineage if self.folder.versions.path(version).exists()][-1]

    def _entry(self, picture: Picture) -> Entry:
        versions, key = self.folder.versions, self._key(picture)
        entry = Entry(picture, *self._find(key))
        is_its_line = isinstance(picture, Page) and picture.take == self.story.pages[picture.index].tags.take
        if is_its_line:
            entry.before = self._before.get(picture.index)
        kept = is_its_line and self.story.pages[picture.index].tags.keep and entry.before
        if kept and (last := versions.by_id.get(kept.version)) and (held := versions.newest(versions.drawing_of(last))):
            if not entry.version or versions.drawing_of(entry.version) is not versions.drawing_of(held):
                return Entry(picture, kept.key, held, kept, held=True)
        elif not entry.version and (found := self._from_before(picture, key, is_its_line)):
            versions.give_key(*found)
            entry.key, entry.version, entry.adopted = found[1], versions.newest(found[0]), True
        return entry

    def _find(self, key: Key) -> tuple[Key, Version | None]:
        """The newest version under this key or, failing that, under one that differs only by a name in its seed."""
        versions, family = self.folder.versions, key.unseeded
        stored = [pair for pair in versions.by_key.get(family, ()) if versions.newest(pair[1])]
        spare = (
            known.seed
            for known, _ in stored
            if (known.seed < 0 if key.book_seed is None else known.book_seed == key.book_seed)
            and self._taken.isdisjoint([(None, known.seed), (family, known.seed)])
        )
        seed = key.seed if any(known.seed == key.seed for known, _ in stored) else next(spare, key.seed)
        self._taken.add((family, seed))
        drawings = versions.under(key := replace(key, seed=seed))
        # What was drawn under a pin must outlast a rename too, once its line is unpinned.
        if key.book_seed is not None and drawings and key not in drawings[-1].keys:
            versions.give_key(drawings[-1], key)
        return key, versions.newest(*drawings)

    def _from_before(self, picture: Picture, key: Key, is_its_line: bool) -> tuple[Version, Key] | None:
        """A picture that was saved before these settings were known, and the key that it is to have."""
        old = self._adopted and self._adopted.entries.get(slot_of(self.story, picture))
        if old and old.version and not old.held:
            return self.folder.versions.drawing_of(old.version), key
        if not is_its_line or not self._first_format or self.settings != self.folder.record.settings:
            return None
        record, page = self.folder.record, self.story.pages[picture.index]
        cast = digest(self.story.style, self._book.size, [(one.description, one.outfit) for one in self.story.cast])
        if record.first_cast not in ("", cast):
            return None
        for version in self._first_format.get(line_id(page), ()):
            fits = page.tags.seed is None or not version.seeds or page.tags.seed in version.seeds
            if fits and all(key.sampler != had.sampler for had in version.keys):
                record.first_cast = cast
                return version, replace(key, seed=version.seeds[0]) if key.seed < 0 and version.seeds else key
        return None

    def _seed(self, index: int) -> int:
        page, seed = self.story.pages[index], self.settings.seed
        return page.seed(seed) if seed != UNKNOWN or page.tags.seed is not None else -1 - page.seed(0)

    def _key(self, picture: Picture) -> Key:
        story, index, settings = self.story, picture.index, self.settings
        cast = [story.character(name) for name in picture.subjects]
        sources = [
            (picture.subjects.index(name), bare, self._identity(self.entry(source)))
            for (name, bare), read in (self.plan.reads[picture].items() if not self._everything else ())
            for source in read
        ]
        looks = digest([(member.subject.casefold(), member.origin) for member in cast], sources, self._everything)
        shared = settings.model, settings.sampler, settings.conditioning
        if index >= len(story.pages):
            words = digest(list(story.portraits.values())[index - len(story.pages)].text.casefold())
            # A reference's own seed comes from its name.
            seed = picture.view if isinstance(picture, Reference) else picture.seed
            return Key(words, picture.size, 0, looks, "", *shared, seed)
        page, hints = story.pages[index], self.hints.get(self._lines[index], "")
        words, take = digest(words_of(page), picture.zones), picture.take if isinstance(picture, Page) else 0
        book_seed = settings.seed if page.tags.seed is None else None
        return Key(words, self._book.size_of(index), take, looks, hints, *shared, self._seed(index), book_seed)

    def _identity(self, entry: Entry) -> str:
        """A portrait that was edited is another look."""
        source, is_a_portrait = self.source(entry), entry.picture.index >= len(self.story.pages)
        return source.id if source and source.parent and is_a_portrait else entry.key.identity
