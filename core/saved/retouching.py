"""Which version a retouch starts from, so that it is never done twice, or to another picture."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .contents import Contents
from .versions import Version, Versions


class Start(NamedTuple):
    version: Version
    # Whether that version has the retouch already.
    done: bool


def has_had(versions: Versions, version: Version, recipe: str) -> bool:
    """Whether a retouch is in the picture, with no later try in its place, or was taken back."""
    later: set[str] = set()
    for made in versions.lineage(version):
        if (made.recipe == recipe and made.purpose not in later) or made.undone == recipe:
            return True
        later |= {made.purpose} - {""}
    return False


def start_for(versions: Versions, shown: Version, recipe: str, purpose: str) -> Start:
    """Another try takes the place of the last one, if nothing else has been done since."""
    if has_had(versions, shown, recipe):
        return Start(shown, True)
    before = itertools.dropwhile(lambda made: made.purpose == purpose, versions.lineage(shown))
    start = next((made for made in before if versions.path(made).exists()), shown)
    done = (made for made in (start, *versions.children(start)) if has_had(versions, made, recipe))
    return Start(found, True) if (found := next(done, None)) else Start(start, False)


def painted_elsewhere(contents: Contents, index: int, painting: str) -> str:
    """A mask belongs to the picture that it was first used on. If that is not this page's, this says so.

    `painting` stands for the mask and the page number that was typed for it, so another number binds it anew.
    """
    if not painting:
        return ""
    versions = contents.folder.versions
    drawings = [versions.drawing_of(entry.version).id if entry.version else "" for entry in contents.pages]
    if (drawing := contents.folder.record.masks.setdefault(painting, drawings[index])) == drawings[index]:
        return ""
    where = f"is now page {drawings.index(drawing) + 1}" if drawing in drawings else "has left the book"
    return f"Page {index + 1} was left alone, because the mask was painted for a picture that {where}."
