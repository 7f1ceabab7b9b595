"""A look is how a character in one outfit, or a place, is drawn throughout a story."""

from __future__ import annotations

from typing import NamedTuple

from .cast import Cast, Character
from .marks import mark_of
from .pages import Page
from .phrasing import write_prompt
from .tags import Tags
from .wording import Wording


class Look(NamedTuple):
    name: str
    # The outfit's key, or nothing for the usual clothes.
    outfit: str = ""

    def __str__(self) -> str:
        return f"{self.name} wearing {self.outfit}" if self.outfit else self.name


def looks_on(page: Page) -> list[Look]:
    """The looks of a page's characters, then that of its place."""
    return [Look(name, page.outfits.get(name, "")) for name in (*page.names, page.place) if name]


def portrait_prompt(cast: Cast, style: str, character: Character, outfit: str) -> Wording:
    """The prompt that a look's portrait is drawn from, or that its reference is read with.

    The outfit is given by its key, since lines may word one outfit in several ways.
    """
    if character.reference is not None and not outfit:
        framing = ""
    elif character.is_place:
        framing = ", scenery, wide view"
    else:
        whole = "full body" if character.is_somebody else "centered"
        framing = f"{', solo' * character.is_one_figure}, {whole}, simple background"
    tags = Tags(outfits={character.name: "" if outfit == "nothing" else outfit} if outfit else {})
    return write_prompt(cast, style, mark_of(cast, character.name) + framing, tags)[0]
