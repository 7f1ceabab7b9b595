"""The nodes that keep a book's finished pages, and hand them on."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from comfy_api.latest import io
from PIL import Image
from torch import Tensor

from ..core.errors import SamecastError
from ..core.masks.regions import labels_to_mask
from ..core.output.pictures import to_picture, to_tensor
from ..core.saved.folder import Folder
from ..core.saved.pictures import have_one_shape
from ..core.saved.retouching import has_had, painted_elsewhere
from ..core.saved.saving import save_pages
from ..core.saved.showing import contents_of, current
from ..core.saved.versions import Version
from ..core.story.ranges import page_list
from ..core.story.story import Story
from ..host.prompts import Conditioning, plain_prompt, show_pages
from ..host.saved.origin import origin_of
from ..host.saved.storing import Sources
from .folders import GRAPH, BookNode, WritingNode, book_input, book_output, graph_of, opened, pages_shown, texts_for
from .inputs import CATEGORY, shown_together, story_in
from .parts import Gathered, gathered, stories

_SAVE, _LOAD = "Save Pages", "Load Pages"


class SavePages(WritingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastSavePages",
            display_name="Save Pages",
            category=CATEGORY,
            description="Keeps the book as a folder of PNG files, one a page, and never overwrites a picture.",
            inputs=[
                io.Image.Input("images", lazy=True, tooltip="The decoded pages."),
                io.Conditioning.Input("positive", tooltip="The story, or the picked pages, that they were drawn from."),
                book_input(),
            ],
            outputs=[book_output()],
            hidden=GRAPH,
            is_input_list=True,
            is_output_node=True,
        )

    @classmethod
    def check_lazy_status(cls, **lists: list[Any]) -> list[str]:
        """The nodes that retouch the pages need not run, if the book has their work already."""
        return ["images"] * (lists["images"][0] is None and not all(map(cls._done, stories(lists))))

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        if lists["images"][0] is None:
            shown = shown_together(map(cls._done, stories(lists)))
        else:
            shown = shown_together(cls._save(pages, **pages.settings) for pages in gathered(lists, _SAVE))
        return io.NodeOutput(lists["book"][0], ui=shown)

    @classmethod
    def _done(cls, parts: list[dict[str, Any]]) -> dict[str, list[Any]]:
        """What to show if these pages have had this very retouch, and otherwise nothing."""
        books, graph = [story_in(part["positive"], _SAVE) for part in parts], graph_of(cls)
        indices = [index for book in books for index in book.shown]
        if (origin := origin_of(graph, graph.node, len(indices))).settings:
            return {}
        with opened(parts[0]["book"], _SAVE) as folder:
            contents = contents_of(folder, books[0])
            versions = {index: version for index in indices if (version := contents.pages[index].version)}
            if sum(has_had(folder.versions, version, origin.recipe) for version in versions.values()) < len(indices):
                return {}
            with folder.locked:
                painted_elsewhere(contents, indices[0], origin.painting)
                folder.save()
            report = f"This very retouch of {page_list(index + 1 for index in indices)} is already done."
            return pages_shown(folder, versions) | {"samecast_report": [report]}

    @classmethod
    def _save(cls, pages: Gathered, book: str) -> dict[str, list[Any]]:
        drawn, images, graph = pages.book, pages.images, graph_of(cls)
        if broken := [at for at, image in zip(drawn.shown, images, strict=True) if not image.isfinite().all()]:
            raise SamecastError(f"{_SAVE}: page {broken[0] + 1} holds NaN, so decode it with a VAE that works in fp32.")
        origin = origin_of(graph, graph.node, len(images))
        with opened(book, _SAVE) as folder:
            saved = save_pages(folder, drawn, map(to_picture, images), origin, texts_for(cls, folder))
        report = "\n".join(saved.report(folder.path.name))
        return pages_shown(folder, saved.versions) | {"samecast_report": [report]}


class LoadPages(BookNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastLoadPages",
            display_name="Load Pages",
            category=CATEGORY,
            description="Loads a saved book's pages, to repaint, upscale or print them.",
            inputs=[
                io.Conditioning.Input("positive", tooltip="The story, or Pick Pages for only some of its pages."),
                book_input(),
                io.Vae.Input("vae", optional=True, tooltip="For retouching: it reads the book's looks."),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="The pages. Smaller ones are enlarged to the largest."),
                io.Conditioning.Output(
                    display_name="positive", tooltip="For a sampler that retouches them, with the saved book's looks."
                ),
                io.Mask.Output(display_name="masks", tooltip="Where each page's characters are, for Print Book."),
            ],
        )

    @classmethod
    def execute(cls, positive: Conditioning, book: str, vae: Any = None) -> io.NodeOutput:
        wanted = story_in(positive, _LOAD)
        with opened(book, _LOAD, create=False) as folder:
            contents = contents_of(folder, wanted)
            versions = current(contents, wanted.shown)
            images, masks = _stacked(folder, wanted.story, versions)
        if vae is not None:
            wanted = Sources(contents, vae, wanted.story, math.prod(wanted.size)).for_a_retouch(wanted)
        loaded = {index: version.id for index, version in versions.items()}
        # A retouch takes its looks from the folder, whatever has been drawn since ComfyUI started.
        changes: dict[str, Any] = {
            "saved": wanted.saved,
            "latents": wanted.latents,
            "passes": deque(),
            "loaded": loaded,
        }
        return io.NodeOutput(images, show_pages(positive, **changes), masks)


def _stacked(folder: Folder, story: Story, versions: Mapping[int, Version]) -> tuple[Tensor, Tensor]:
    """The pictures and their masks, at the largest one's size. Where no mask was saved, it covers the page."""
    pictures = {index: folder.picture(version, story.pages[index].label) for index, version in versions.items()}
    width, height = max((picture.size for picture in pictures.values()), key=math.prod)
    images, masks = torch.empty(len(pictures), height, width, 3), torch.ones(len(pictures), height, width)
    for row, (index, picture) in enumerate(pictures.items()):
        if not have_one_shape(picture.size, (width, height)):
            raise SamecastError(
                f"{_LOAD}: page {index + 1} is {picture.width}x{picture.height}, another shape than {width}x{height}, "
                "so load it alone with Pick Pages, or crop its file."
            )
        images[row] = to_tensor(picture.resize((width, height), Image.Resampling.LANCZOS))[0]
        if (labels := folder.labels(versions[index], names := story.pages[index].names)) is not None:
            masks[row] = F.interpolate(
                labels_to_mask(torch.from_numpy(labels), len(names))[None, None], (height, width)
            )
    return images, masks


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
