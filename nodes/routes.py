"""What the editor asks the server, so that stories have one parser."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError
from server import PromptServer

from ..core.errors import SamecastError
from ..core.output.pins import Pin, Take, remove_pins, write_pins, write_takes
from ..core.printing.typesetter import lacking
from ..core.saved.files import book_folder
from ..core.saved.record import Member, newcomers, read_record
from ..core.sharing.settings import MOST_ANCHORS, Sharing
from ..core.story.cast import Cast
from ..core.story.outline import outline
from ..core.story.story import Mistake, Story, read_story
from .folders import output_folder
from .inputs import typesetter_for


@dataclass(frozen=True)
class _Character(Member):
    has_reference: bool = False


class _Loaded(BaseModel):
    """Stands for a Load Cast."""

    book: str


class _Draft(BaseModel):
    cast: list[_Character | _Loaded]
    pages: str
    style: str = ""
    anchors: int = Field(default=Sharing.anchors, ge=0, le=MOST_ANCHORS)
    pins: list[Pin] = []
    takes: list[Take] = []
    # Those that Pin wrote.
    seeds: list[str] = []

    def members(self) -> list[Member]:
        members: list[Member] = []
        for given in self.cast:
            if isinstance(given, _Loaded):
                saved = read_record(book_folder(output_folder(), given.book, "Load Cast"), "Load Cast").cast
                if not saved:
                    raise SamecastError(f"Load Cast: {given.book} has no cast yet, so draw that book first.")
                members += newcomers(saved, [member.name for member in members])
            else:
                members.append(given)
        return members

    def read(self) -> tuple[Story, list[Mistake]]:
        cast: Cast = ()
        for member in self.members():
            cast = member.join(cast)
        return read_story(cast, self.style, self.pages)


def _outline(draft: _Draft) -> dict[str, Any]:
    story, mistakes = draft.read()
    pictured = (getattr(member, "has_reference", member.look) for member in draft.members())
    referenced = [member.name for member in itertools.compress(story.cast, pictured)]
    return {"pages": outline(_with_letter_doubts(story), mistakes, draft.anchors, referenced)}


def _with_letter_doubts(story: Story) -> Story:
    """Without typst, the nodes that need it say so."""
    missing: set[str] = set()
    with contextlib.suppress(SamecastError):
        missing = typesetter_for("", "").missing(text for page in story.pages for text in (page.text, *page.lettering))
    pages = []
    for page in story.pages:
        # A line's own text is printed where it has no caption.
        letters = missing & {*"".join([*page.lettering, page.text * (page.tags.caption is None)])}
        pages.append(replace(page, doubts=(*page.doubts, *[f"For print, {lacking(letters)}."] * bool(letters))))
    return replace(story, pages=tuple(pages))


def _pin(draft: _Draft) -> dict[str, Any]:
    text, seeds, found = write_pins(draft.pages, draft.read()[0], draft.pins)
    return {"pages": text, "seeds": seeds, "found": found}


def _unpin(draft: _Draft) -> dict[str, Any]:
    return {"pages": remove_pins(draft.pages, draft.read()[0], draft.seeds)}


def _keep_takes(draft: _Draft) -> dict[str, Any]:
    text, found = write_takes(draft.pages, draft.read()[0], draft.takes)
    return {"pages": text, "found": found}


def _handler(answer: Callable[[_Draft], dict[str, Any]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            draft = _Draft.model_validate_json(await request.read())
            # A long story must not hold up the server's other work.
            return web.json_response(await asyncio.to_thread(answer, draft))
        except SamecastError as error:
            return web.json_response({"error": str(error)})
        except ValidationError as error:
            raise web.HTTPBadRequest(text=str(error)) from error

    return handle


def register() -> None:
    # Scripts load nodes without starting a server.
    if server := getattr(PromptServer, "instance", None):
        for name, answer in {"outline": _outline, "pin": _pin, "unpin": _unpin, "takes": _keep_takes}.items():
            server.routes.post(f"/samecast/{name}")(_handler(answer))
