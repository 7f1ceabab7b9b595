"""The nodes that sample into a book's folder."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from comfy_api.latest import io
from comfy_execution.utils import get_executing_context
from server import PromptServer

from ..core.errors import SamecastError, check_range
from ..core.output.pins import Pin, Take
from ..core.saved.contents import Contents
from ..core.saved.folder import Folder
from ..core.saved.keys import DRAW_BOOK
from ..core.saved.versions import Version
from ..core.story.ranges import parse_pages
from ..core.story.text import plain
from ..host.prompts import show_pages
from ..host.saved.drawing import draw_book
from ..host.saved.retouching import NODE as RETOUCH
from ..host.saved.retouching import Retouch, retouch_pages
from ..host.saved.tools import Part, Tools
from .folders import GRAPH, WritingNode, book_input, book_output, file_of, graph_of, opened, pages_shown, texts_for
from .inputs import CATEGORY, as_mask_batch, sampling_inputs, shown_together, story_in
from .parts import Inputs, stories

_SAMPLING = ("seed", "steps", "cfg", "sampler_name", "scheduler", "sampler", "sigmas")
_SCALES = (1.0, 8.0)
_SHOWN_ON_THE_WAY = 64


def _schema(
    node_id: str, name: str, description: str, pages: str, required: list[Any], optional: list[Any]
) -> io.Schema:
    return io.Schema(
        node_id=node_id,
        display_name=name,
        category=CATEGORY,
        description=description,
        inputs=[
            io.Model.Input("model", tooltip="The checkpoint's model, through Shared Attention Patch."),
            io.Conditioning.Input("positive", tooltip="The story, from Story Prompts."),
            io.Conditioning.Input("negative", tooltip="What to keep out of the pictures."),
            io.Vae.Input("vae", tooltip="The checkpoint's VAE."),
            book_input(),
            # With no control beside it, the editor never changes the seed, which would redraw the book.
            *sampling_inputs(control_after_generate=False),
            *required,
            io.String.Input("pages", default="", optional=True, tooltip=f"Such as 17, or 1-12, or 2, 5. {pages}"),
            io.Sampler.Input("sampler", optional=True, tooltip="Takes the place of sampler_name."),
            io.Sigmas.Input("sigmas", optional=True, tooltip="Takes the place of steps and scheduler."),
            *optional,
        ],
        outputs=[book_output(), io.String.Output(display_name="report", tooltip="What was drawn, and why.")],
        hidden=GRAPH,
        is_input_list=True,
        is_output_node=True,
    )


def _parts(given: list[Inputs], node: str) -> list[Part]:
    """The pages that are asked for. Where `positive` holds the whole story, `pages` picks as Pick Pages does."""
    books, typed = [story_in(inputs["positive"], node) for inputs in given], plain(given[0].get("pages", ""))
    shown, count = {index for book in books for index in book.shown}, books[0].story.count
    wanted = {number - 1 for number in parse_pages(typed, count, node)} if typed else shown
    if gone := wanted - shown:
        raise SamecastError(f"{node}: Pick Pages left out page {min(gone) + 1}, so link the whole story to positive.")
    if (sigmas := given[0].get("sigmas")) is not None and (len(sigmas) < 2 or sigmas[-1]):
        raise SamecastError(f"{node}: the sigmas stop before the picture is finished, so give some that end at 0.")
    parts = []
    for book, inputs in zip(books, given, strict=True):
        if pages := tuple(index for index in book.shown if index in wanted):
            positive = show_pages(inputs["positive"], shown=pages, picked=book.shown if len(shown) < count else pages)
            parts.append(Part(story_in(positive, node), positive, inputs["negative"]))
    return parts


def _tools(node: Any, inputs: Inputs, folder: Folder) -> Tools:
    graph, saved = graph_of(node), deque[tuple[int, Version]](maxlen=_SHOWN_ON_THE_WAY)

    def show(index: int, version: Version) -> None:
        """The host sends a node's pictures only once it has finished."""
        saved.append((index, version))
        if (
            (server := getattr(PromptServer, "instance", None))
            and graph.prompt
            and (running := get_executing_context())
        ):
            message = {"node": graph.node, "display_node": graph.prompt.get_display_node_id(graph.node)}
            message |= {"output": pages_shown(folder, dict(saved)), "prompt_id": running.prompt_id}
            server.send_sync("executed", message, server.client_id)

    sampling = {name: inputs[name] for name in _SAMPLING if name in inputs}
    return Tools(inputs["model"], inputs["vae"], sampling, graph, texts_for(node, folder), show)


def _shown(contents: Contents, parts: list[Part], report: str) -> dict[str, list[Any]]:
    versions = {index: found for part in parts for index in part.book.shown if (found := contents.pages[index].version)}
    return pages_shown(contents.folder, versions) | {"samecast_report": [report]}


def _output(lists: dict[str, list[Any]], runs: Iterator[dict[str, list[Any]]]) -> io.NodeOutput:
    shown = shown_together(runs)
    return io.NodeOutput(lists["book"][0], "\n".join(shown["samecast_report"]), ui=shown)


class DrawBook(WritingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        description = "Draws the pages that the book's folder lacks, and saves each as soon as it is finished."
        return _schema("SamecastDrawBook", DRAW_BOOK, description, "Leave it empty for the whole book.", [], [])

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        return _output(lists, map(cls._draw, stories(lists)))

    @classmethod
    def _draw(cls, given: list[Inputs]) -> dict[str, list[Any]]:
        parts = _parts(given, DRAW_BOOK)
        with opened(given[0]["book"], DRAW_BOOK) as folder:
            contents, report, fits = draw_book(folder, parts, _tools(cls, given[0], folder))
        pages, take = contents.story.pages, parts[0].book.variation
        pins = [
            Pin(page.text, page.repeat, str(entry.key.seed)) for page, entry in zip(pages, contents.pages, strict=False)
        ]
        takes = [Take(pages[index].text, pages[index].repeat, take) for part in parts for index in part.book.shown]
        panel: dict[str, list[Any]] = {
            "pins": list(map(asdict, pins)),
            "takes": list(map(asdict, takes)) * bool(take),
            "fit": fits,
        }
        panel["looks"] = [
            {"name": str(look), "file": file_of(folder, version)}
            for look, entries in contents.looks.items()
            for version in filter(None, map(contents.source, entries))
        ]
        return _shown(contents, parts, report) | {f"samecast_{name}": values for name, values in panel.items()}


class RetouchPages(WritingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        low, high = _SCALES
        denoise = "How much is drawn anew: about 0.9 to repaint a part, and 0.35 to upscale."
        optional = [
            io.Mask.Input("mask", optional=True, tooltip="The part to repaint, painted on the page's own file."),
            io.String.Input("prompt", default="", optional=True, tooltip="What to paint there, in place of the line."),
            io.Float.Input(
                "scale", default=low, min=low, max=high, step=0.05, optional=True, tooltip="Times the size first drawn."
            ),
            io.UpscaleModel.Input("upscale_model", optional=True, tooltip="Enlarges the page before it is sampled."),
        ]
        return _schema(
            "SamecastRetouchPages",
            RETOUCH,
            "Repaints a part of a saved page, or upscales pages, with the book's looks. It never does one thing twice.",
            "While it is empty, this node does nothing.",
            [io.Float.Input("denoise", default=0.5, min=0.0, max=1.0, step=0.01, tooltip=denoise)],
            optional,
        )

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        return _output(lists, map(cls._retouch, stories(lists)))

    @classmethod
    def _retouch(cls, given: list[Inputs]) -> dict[str, list[Any]]:
        inputs = given[0]
        if not (pages := plain(inputs.get("pages", ""))):
            return {
                "images": [],
                "samecast_report": ["Type a page's number in pages, or 1- for all, to use this node."],
            }
        denoise, scale, prompt = inputs["denoise"], inputs.get("scale", 1), plain(inputs.get("prompt", ""))
        check_range(RETOUCH, "denoise", denoise, 0, 1)
        check_range(RETOUCH, "scale", scale, *_SCALES)
        if not denoise and scale == 1:
            raise SamecastError(f"{RETOUCH}: denoise 0 at scale 1 changes nothing, so raise one of them.")
        retouch = Retouch(denoise, as_mask_batch(inputs.get("mask")), prompt, scale, inputs.get("upscale_model"), pages)
        with opened(inputs["book"], RETOUCH, create=False) as folder:
            count = story_in(inputs["positive"], RETOUCH).story.count
            if pages.isdecimal() and int(pages) > count and retouch.painting(0) in folder.record.masks:
                return {"images": [], "samecast_report": [f"Nothing was drawn, because there is no page {pages} now."]}
            parts = _parts(given, RETOUCH)
            contents, report = retouch_pages(folder, parts, _tools(cls, inputs, folder), retouch)
        return _shown(contents, parts, report)
