"""The nodes that turn a story into pages, and pick some of them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from comfy_api.latest import io

from ..core import limits
from ..core.errors import SamecastError, check_range
from ..core.story.cast import Cast
from ..core.story.ranges import parse_pages
from ..core.story.story import Mistake, read_story
from ..core.story.tags import size_complaints
from ..host.prompts import Conditioning, empty_latent, encode_story, show_pages, without
from .cast import CastType
from .inputs import CATEGORY, story_in
from .parts import Inputs, stories


class StoryPrompts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        low, high = limits.SIDES
        return io.Schema(
            node_id="SamecastStoryPrompts",
            display_name="Story Prompts",
            category=CATEGORY,
            description="Turns a story, one page a line, into prompts and empty latents.",
            inputs=[
                io.Clip.Input("clip", tooltip="The checkpoint's text encoder."),
                CastType.Input("cast", tooltip="The last Character or Place of the chain."),
                io.String.Input(
                    "style", default="", tooltip="Goes in front of every page, or around it where {prompt} stands."
                ),
                io.String.Input(
                    "pages",
                    multiline=True,
                    default="Pip wakes up in the forest\nPip runs through the snow",
                    tooltip="One page a line, naming who is on it. Tags: [with Pip], [no Pip], [Pip left], "
                    "[Pip wears a raincoat], [Pip close], [size 1216x832], [negative Any text], [caption Any text], "
                    "[take 2], [keep], [seed 123], [anchor], [nobody].",
                ),
                io.Int.Input("width", default=1024, min=low, max=high, step=8, tooltip="A page's width in pixels."),
                io.Int.Input("height", default=1024, min=low, max=high, step=8, tooltip="A page's height in pixels."),
            ],
            outputs=[
                io.Conditioning.Output(
                    display_name="positive", is_output_list=True, tooltip="One prompt a page, and who is on it."
                ),
                io.Latent.Output(display_name="latent", is_output_list=True, tooltip="One empty latent a page."),
                io.String.Output(display_name="prompts", tooltip="What the model reads for each page, one a line."),
            ],
        )

    @classmethod
    def execute(cls, clip: Any, cast: Cast, style: str, pages: str, width: int, height: int) -> io.NodeOutput:
        story, mistakes = read_story(cast, style, pages)
        # The host checks typed values only, and never their step.
        mistakes += [Mistake(complaint, where=side) for side, complaint in size_complaints(width, height)]
        positive = encode_story(clip, story, mistakes, (width, height))
        book = story_in(positive, "Story Prompts")
        parts = book.by_size(book.shown)
        return io.NodeOutput(
            [show_pages(positive, shown=part) for part in parts],
            [empty_latent(len(part), *book.size_of(part[0])) for part in parts],
            "\n".join(page.prompt for page in story.pages[: story.count]),
        )


class PickPages(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastPickPages",
            display_name="Pick Pages",
            category=CATEGORY,
            description="Draws some pages alone, as they are in the whole book, or gives another take of them.",
            inputs=[
                io.Conditioning.Input("positive", tooltip="The story, from Story Prompts."),
                io.Latent.Input(
                    "latent", tooltip="Story Prompts' latent to redraw pages, or the sampled book's to retouch them."
                ),
                io.String.Input("pages", default="1", tooltip="Such as 17, or 1-12, or 2, 5."),
                io.Int.Input(
                    "variation",
                    default=0,
                    min=0,
                    max=limits.TAKE,
                    tooltip="0 is the page as in the book. Each other number is another take. Keep one as [take 2].",
                ),
            ],
            outputs=[
                io.Conditioning.Output(
                    display_name="positive",
                    is_output_list=True,
                    tooltip="The picked pages, which keep the book's looks.",
                ),
                io.Latent.Output(display_name="latent", is_output_list=True, tooltip="The picked pages' latents."),
            ],
            is_input_list=True,
        )

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        picked = [part for parts in stories(lists) for part in _picked(parts, parts[0]["pages"], parts[0]["variation"])]
        return io.NodeOutput([positive for positive, _ in picked], [latent for _, latent in picked])


def _picked(parts: list[Inputs], pages: str, variation: int) -> Iterator[tuple[Conditioning, dict[str, Any]]]:
    """The positive and the latent of each part that has any of the pages."""
    check_range("Pick Pages", "variation", variation, 0, limits.TAKE)
    books, given = [story_in(part["positive"], "Pick Pages") for part in parts], dict[int, Any]()
    for book, samples in ((book, part["latent"]["samples"]) for book, part in zip(books, parts, strict=True)):
        if len(samples) != len(book.shown):
            raise SamecastError(
                f"Pick Pages: positive holds {len(book.shown)} pages but the latent holds {len(samples)}, so connect "
                "the latent of all those pages."
            )
        given.update(zip(book.shown, samples.split(1), strict=True))
    wanted = [number - 1 for number in parse_pages(pages, books[0].story.count)]
    if gone := [page for page in wanted if page not in given]:
        raise SamecastError(
            f"Pick Pages: an earlier Pick Pages left out page {gone[0] + 1}, so pick from the whole story."
        )
    pictures = {page: latent for page, latent in given.items() if latent.any()}
    latents = ChainMap[int, Any](pictures, books[0].latents or {})  # type: ignore[arg-type]
    for book, part in zip(books, parts, strict=True):
        if shown := tuple(page for page in wanted if page in book.shown):
            positive = show_pages(part["positive"], shown=shown, variation=variation, latents=latents)
            yield positive, _rows_of(part["latent"], [book.shown.index(page) for page in shown])


def _rows_of(latent: dict[str, Any], rows: list[int]) -> dict[str, Any]:
    picked = without(latent, "batch_index") | {"samples": latent["samples"][rows]}
    if "noise_mask" in latent:
        # With fewer dimensions than the latent, the host would take the pages' masks for frames.
        masks = latent["noise_mask"].reshape(-1, *[1] * (latent["samples"].ndim - 3), *latent["noise_mask"].shape[-2:])
        picked["noise_mask"] = masks[[row % len(masks) for row in rows]]
    return picked
