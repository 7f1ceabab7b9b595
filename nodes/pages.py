"""The nodes that keep a book's finished pages, and hand them on."""

from __future__ import annotations

import contextlib
import json
import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import comfy.cli_args
import folder_paths
import torch
from comfy_api.latest import io
from PIL import Image
from torch import Tensor

from ..core.errors import SamecastError
from ..core.output.pictures import to_picture, to_tensor
from ..core.saved.book import load_pages, save_pages
from ..core.saved.files import book_folder
from ..host.prompts import Conditioning, plain_prompt, show_pages
from ..host.saved import SavedLatents, origin_of
from .inputs import CATEGORY, refusal, shown_together, story_in, typed
from .parts import Gathered, gathered

# How far two pages' aspects may differ, since sides are rounded when a page is enlarged.
_SAME_SHAPE = 0.02


def _book_input() -> io.Input:
    return io.String.Input("book", default="my book", tooltip="The book's folder, inside ComfyUI's output folder.")


@contextlib.contextmanager
def _opened(book: str, node: str) -> Iterator[Path]:
    try:
        yield book_folder(Path(folder_paths.get_output_directory()), book, node)
    except OSError as error:
        raise SamecastError(
            f"{node}: {Path(error.filename or book).name} cannot be used ({error.strerror}), so close it in other "
            "programs or make room on the disk, and run again."
        ) from error


class _BookNode(io.ComfyNode):
    @classmethod
    def validate_inputs(cls, book: Any) -> bool | str:
        """Checks the book's name before anything is drawn. A linked name is not known yet."""
        root, node = Path(folder_paths.get_output_directory()), str(cls.define_schema().display_name)
        return refusal(lambda: book_folder(root, "_" if typed(book) is None else typed(book), node))

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> float:
        """Makes the node run every time, as the folder can change. The host would take `math.nan` as unchanged."""
        return float("nan")


class SavePages(_BookNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastSavePages",
            display_name="Save Pages",
            category=CATEGORY,
            description="Keeps the book as a folder of PNG files, one a page, and never overwrites a picture.",
            inputs=[
                io.Image.Input("images", tooltip="The decoded pages."),
                io.Conditioning.Input("positive", tooltip="The story, or the picked pages, that they were drawn from."),
                _book_input(),
            ],
            hidden=[io.Hidden.prompt, io.Hidden.extra_pnginfo, io.Hidden.unique_id],
            is_input_list=True,
            is_output_node=True,
        )

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        return shown_together(cls._save(pages, **pages.settings) for pages in gathered(lists, "Save Pages"))

    @classmethod
    def _save(cls, pages: Gathered, book: str) -> dict[str, list[Any]]:
        drawn, images = pages.book, pages.images
        if broken := [at for at, image in zip(drawn.shown, images, strict=True) if not image.isfinite().all()]:
            raise SamecastError(
                f"Save Pages: page {broken[0] + 1} holds NaN, so decode it with a VAE that works in fp32."
            )
        graph, extra, node = (getattr(cls.hidden, name, None) for name in ("prompt", "extra_pnginfo", "unique_id"))
        origin = origin_of(graph or {}, str(node), drawn.variation)
        texts = (
            {} if comfy.cli_args.args.disable_metadata or not graph else {"prompt": _as_queued(graph), **(extra or {})}
        )
        with _opened(book, "Save Pages") as folder:
            pictures = zip(drawn.shown, map(to_picture, images), strict=True)
            saved = save_pages(
                folder, drawn.story, pictures, origin, {name: json.dumps(value) for name, value in texts.items()}
            )
        paths = [path.relative_to(folder_paths.get_output_directory()) for path in saved.files]
        shown = [{"filename": path.name, "subfolder": path.parent.as_posix(), "type": "output"} for path in paths]
        return {"images": shown, "samecast_report": [saved.report(folder.name)]}


def _as_queued(graph: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The graph without the fingerprints that the host notes in it, since NaN is not valid JSON."""
    return {key: {name: value for name, value in node.items() if name != "is_changed"} for key, node in graph.items()}


class LoadPages(_BookNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastLoadPages",
            display_name="Load Pages",
            category=CATEGORY,
            description="Loads a saved book's pages, to repaint, upscale or print them.",
            inputs=[
                io.Conditioning.Input("positive", tooltip="The story, or Pick Pages for only some of its pages."),
                _book_input(),
                io.Vae.Input("vae", optional=True, tooltip="For retouching: it reads the saved anchor pages."),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="The pages. Smaller ones are enlarged to the largest."),
                io.Conditioning.Output(
                    display_name="positive", tooltip="For a sampler that retouches them, with the saved book's looks."
                ),
            ],
        )

    @classmethod
    def execute(cls, positive: Conditioning, book: str, vae: Any = None) -> io.NodeOutput:
        wanted = story_in(positive, "Load Pages")
        with _opened(book, "Load Pages") as folder:
            pictures = list(load_pages(folder, wanted.story, wanted.shown))
        width, height = max((picture.size for picture in pictures), key=math.prod)
        images = torch.empty(len(pictures), height, width, 3)
        for row, (at, picture) in enumerate(zip(wanted.shown, pictures, strict=True)):
            if abs(picture.width * height / (picture.height * width) - 1) > _SAME_SHAPE:
                raise SamecastError(
                    f"Load Pages: page {at + 1} is {picture.width}x{picture.height}, another shape than {width}x"
                    f"{height}, so load it alone with Pick Pages, or crop its file."
                )
            images[row] = to_tensor(picture.resize((width, height), Image.Resampling.LANCZOS))[0]
        latents = wanted.latents if vae is None else SavedLatents(folder, wanted.story, vae)
        # A retouch takes its looks from the folder, whatever has been drawn since ComfyUI started.
        return io.NodeOutput(images, show_pages(positive, latents=latents, passes=deque()))


class PagePrompts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastPagePrompts",
            display_name="Page Prompts",
            category=CATEGORY,
            description="Hands on each page with its own plain prompt, for face detailers and tiled upscalers.",
            inputs=[
                io.Image.Input("images", tooltip="The finished pages."),
                io.Conditioning.Input("positive", tooltip="The story, or the picked pages, that they show."),
            ],
            outputs=[
                io.Image.Output(display_name="image", is_output_list=True, tooltip="One page at a time."),
                io.Conditioning.Output(
                    display_name="positive", is_output_list=True, tooltip="That page's prompt, for an unpatched model."
                ),
            ],
        )

    @classmethod
    def execute(cls, images: Tensor, positive: Conditioning) -> io.NodeOutput:
        book = story_in(positive, "Page Prompts", images)
        return io.NodeOutput(list(images.split(1)), [plain_prompt(positive, book, page) for page in book.shown])
