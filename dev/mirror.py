"""Gathers a book's pages from the servers that drew them into one folder, for `run.py book`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..core.saved.folder import Folder
from ..core.saved.lines import earlier_lines
from ..core.saved.record import RECORD, parse_record
from ..core.saved.versions import DATA, MASK, STATE, VERSIONS, Version, parse_version
from ..core.story.story import Story
from .client import Client, RunError


class Mirror:
    """If a server's output folder is this one, its files are here already."""

    def __init__(self, folder: Folder, story: Story) -> None:
        self._folder, self._count = folder, story.count
        earlier = earlier_lines(story, folder.record.lines).items()
        # By number. No server need have their pictures.
        self.kept = {
            index + 1: replace(line, number=index + 1, text=story.pages[index].text.casefold(), kept=True)
            for index, line in earlier
            if story.pages[index].tags.keep
        }

    def fetch(self, client: Client, book: str, numbers: Collection[int]) -> None:
        """Brings these pages, and the looks that they were drawn with, from the server's `book`."""
        folder = self._folder
        with folder.locked:
            folder.read()
            theirs, ours = parse_record(_needed(client, book, RECORD)), folder.record
            lines = [line for line in theirs.lines if line.number in numbers]
            for version in (*(line.version for line in lines), *theirs.portraits.values()):
                self._bring(client, book, version)
            ours.settings, ours.hints = theirs.settings, ours.hints | theirs.hints
            ours.lines = [*(line for line in ours.lines if line.number not in numbers), *lines]
            # A share has the looks of only those who are on its pages.
            known = {member.name: member.look for member in ours.cast}
            ours.cast = [replace(one, look=one.look or known.get(one.name, "")) for one in theirs.cast]
            portraits = (ours.portraits | theirs.portraits).items()
            folder.show_portraits({name: found for name, one in portraits if (found := folder.versions.by_id.get(one))})
            folder.save()
            folder.show({line.number: folder.versions.newest(*folder.versions.under(line.key)) for line in lines})

    def finish(self) -> None:
        """Takes out the pages that the story no longer has, and puts the kept ones in their places."""
        folder = self._folder
        with folder.locked:
            folder.read()
            versions, lines = folder.versions, {line.number: line for line in folder.record.lines} | self.kept
            shown = [lines[number] for number in sorted(lines) if 0 < number <= self._count]
            folder.record.lines = [*shown, *(line for line in folder.record.lines if not line.number)]
            folder.save()
            folder.show({line.number: versions.newest(*versions.under(line.key)) for line in shown}, False)

    def _bring(self, client: Client, book: str, wanted: str) -> None:
        versions, missing = self._folder.versions, list[Version]()
        while wanted and wanted not in versions.by_id and wanted not in (version.id for version in missing):
            missing.append(parse_version(_needed(client, f"{book}/{DATA}", f"{wanted}.json")))
            wanted = missing[-1].parent
        for version in reversed(missing):
            data = {kind: client.file(f"{book}/{DATA}", f"{version.id}{kind}") for kind in (MASK, STATE)}
            png = _needed(client, f"{book}/{VERSIONS}", versions.path(version).name)
            # The same drawing from another server must not hide what has been done to it here.
            is_new = not any(versions.under(key) for key in version.keys)
            version.order = 0
            versions.add(version, png, {kind: content for kind, content in data.items() if content}, shown=is_new)


def _needed(client: Client, folder: str, name: str) -> bytes:
    if (content := client.file(folder, name)) is None:
        raise RunError(f"It has lost {folder}/{name}.")
    return content
