"""A retouch's own prompt, read as a line of the story."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..errors import SamecastError
from .lines import Line
from .names import Names
from .pages import Draft, Page
from .story import Story
from .text import tidy


def with_prompt(story: Story, indices: Iterable[int], prompt: str) -> Story:
    """The story with `prompt` in place of these pages' lines. Whoever it names keeps their clothes and their place."""
    pages, names = list(story.pages), Names(story.cast)

    def read(text: str, old: Page) -> Page:
        draft = Draft(Line(old.line, text, heading=False), names)
        if not (page := draft.page(old.number, old.repeat, story.style, draft.capitalised, asks=False)):
            raise SamecastError(f"Retouch Pages: the prompt {draft.complaints[0]}")
        return page

    text = tidy(prompt)
    for index in indices:
        old = story.pages[index]
        new = read(text, old)
        kept = [
            f"[{name} wears {outfit or 'nothing'}]"
            for name, outfit in old.tags.outfits.items()
            if name in {*new.names} - {*new.tags.outfits}
        ]
        kept += [
            f"[{name} {place}]"
            for name, place in old.tags.positions.items()
            if name in {*new.names} - {*new.tags.positions}
        ]
        new = read(" ".join([*kept, text]), old)
        tags = replace(new.tags, size=old.tags.size, seed=old.tags.seed, anchor_for=list(old.tagged), anchor=False)
        pages[index] = replace(new, tags=replace(tags, negative=new.tags.negative or old.tags.negative))
    return replace(story, pages=tuple(pages))


def without_names(story: Story, prompt: str) -> str:
    """The prompt as it stays through a rename."""
    cast = [member.name for member in story.cast]
    for mention in sorted(Names(story.cast).find(prompt), key=lambda mention: mention.span, reverse=True):
        prompt = f"{prompt[: mention.span[0]]}<{cast.index(mention.name)}>{prompt[mention.span[1] :]}"
    return prompt.casefold()
