"""Repainting and upscaling a book's saved pages, one at a time."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from comfy_extras.nodes_upscale_model import ImageUpscaleWithModel
from PIL import Image
from torch import Tensor

from ...core import limits
from ...core.book.book import Book
from ...core.errors import SamecastError
from ...core.output.pictures import to_picture, to_tensor
from ...core.saved.contents import Contents
from ...core.saved.files import check_room
from ...core.saved.folder import Folder
from ...core.saved.keys import digest
from ...core.saved.pictures import as_png, have_one_shape
from ...core.saved.retouching import painted_elsewhere, start_for
from ...core.saved.showing import current, publish_again
from ...core.saved.versions import Finish, Version
from ...core.seeds import derive_seed
from ...core.story.ranges import page_list
from ...core.story.retouches import with_prompt, without_names
from ..prompts import BOOK, Conditioning, encode_story, show_pages, without
from .storing import STEP, Sources, decoded, encoded
from .tools import BYTES_A_PIXEL, Part, Tools

NODE = "Retouch Pages"
_SHARP, _SOFT = Image.Resampling.LANCZOS, Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Retouch:
    denoise: float
    # One for each page.
    masks: Tensor | None
    prompt: str
    scale: float
    upscale_model: Any
    # As they were typed.
    pages: str

    def mask(self, row: int) -> Image.Image | None:
        return None if self.masks is None else to_picture(self.masks[row, ..., None])

    def painted(self, row: int) -> str:
        return hashlib.sha256(mask.tobytes()).hexdigest()[:16] if (mask := self.mask(row)) else ""

    def painting(self, row: int) -> str:
        """Stands for a mask together with the page that it was given for."""
        return self.painted(row) and digest(self.painted(row), self.pages, row)


class Job(NamedTuple):
    start: Version
    made: Version
    mask: Image.Image | None


def retouch_pages(folder: Folder, parts: Sequence[Part], tools: Tools, retouch: Retouch) -> tuple[Contents, str]:
    """Returns the book as it is afterwards, and the report."""
    book, wanted = replace(parts[0].book, variation=0), sorted(index for part in parts for index in part.book.shown)
    if retouch.masks is not None and len(retouch.masks) != len(wanted):
        raise SamecastError(
            f"{NODE}: {len(wanted)} pages came with {len(retouch.masks)} mask{'s' * (len(retouch.masks) > 1)}, so type "
            "just the page that you painted, or give a mask for each."
        )
    with folder.locked:
        contents = Contents(folder, book)
        jobs, notes = _jobs(contents, wanted, tools, retouch)
        sizes = [_enlarged(book.size_of(index), book, index, retouch.scale) for index in jobs]
        check_room(folder.path, BYTES_A_PIXEL * sum(map(math.prod, sizes)), NODE)
        folder.save()
    try:
        for index, positive, negative, sources in _prompts(parts, jobs, contents, tools, retouch):
            start, made, mask = jobs[index]
            picture = folder.picture(start, f"Page {index + 1}")
            size = _enlarged(picture.size, book, index, retouch.scale)
            if retouch.upscale_model is not None and size != picture.size:
                picture = to_picture(ImageUpscaleWithModel.execute(retouch.upscale_model, to_tensor(picture))[0][0])
                made.pixels = min(size, picture.size)
            picture = picture.resize(size, _SHARP)
            if retouch.denoise:
                latent = {"samples": encoded(tools.vae, picture)} | ({"noise_mask": to_tensor(mask)} if mask else {})
                inputs = {"negative": negative, "latent_image": latent, "denoise": retouch.denoise}
                result = tools.sample(sources, None, positive, **inputs)
                drawn = decoded(tools.vae, result.latents, f"{NODE}: page {index + 1}").resize(size, _SHARP)
                picture = Image.composite(drawn, picture, mask.resize(size, _SOFT)) if mask else drawn
                made.pixels = made.pixels if mask else size
                notes += result.notes
            png = as_png(picture, tools.texts)
            with folder.locked:
                folder.show({index + 1: folder.versions.add(made, png)})
            tools.show(index, made)
    finally:
        contents = publish_again(contents, book)
    verb = "Repainted" if retouch.masks is not None else "Upscaled" if retouch.scale > 1 else "Retouched"
    first = f"{verb} {page_list(index + 1 for index in jobs)}." if jobs else "Nothing was drawn."
    return contents, "\n".join(dict.fromkeys([first, *notes]))


def _jobs(
    contents: Contents, wanted: Sequence[int], tools: Tools, retouch: Retouch
) -> tuple[dict[int, Job], list[str]]:
    """The pages that are yet to be retouched, by index, and a note on the others."""
    graph, versions = tools.graph, contents.folder.versions
    nodes = digest(graph.signature("model", "positive", "negative", "vae"), graph.guides("positive"))
    numbers = tools.sampling["seed"], float(retouch.denoise), float(retouch.scale)
    typed = tools.signature(), graph.signature("upscale_model"), numbers, without_names(contents.story, retouch.prompt)
    # Of several in a row that have no mask, each builds on the one before.
    before = graph.upstream(graph.node, lambda name, _: name == "book")
    before = (node for node in before if graph[node]["class_type"] == graph[graph.node]["class_type"])
    stage = sum(bool(graph.given("pages", node)) and not graph.given("mask", node) for node in before)
    jobs, done, notes = dict[int, Job](), list[int](), list[str]()
    for row, (index, shown) in enumerate(current(contents, wanted).items()):
        mask, settings = retouch.mask(row), digest(typed, retouch.painted(row))
        # A kept page has outlasted a change of model, and so have its retouches.
        had = (made.recipe for made in versions.lineage(shown) if made.recipe.startswith(settings))
        recipe = (contents.pages[index].held and next(had, "")) or f"{settings} {nodes}"
        purpose = retouch.painted(row) or f"whole {stage}"
        if mask and retouch.painting(row) not in contents.folder.record.masks:
            _check_mask(mask, shown, index)
        start, is_done = start_for(versions, shown, recipe, purpose)
        if elsewhere := painted_elsewhere(contents, index, retouch.painting(row)):
            notes.append(elsewhere)
        elif is_done:
            done.append(index + 1)
            if start is not shown:
                versions.bring_forward(start)
        else:
            made = Version(f"page-{index + 1:03}", start.pixels, [], start.id, Finish.RETOUCHED, recipe, purpose)
            jobs[index] = Job(start, made, mask)
    return jobs, [f"This very retouch of {page_list(done)} is already done.", *notes] if done else notes


def _check_mask(mask: Image.Image, shown: Version, index: int) -> None:
    if not mask.getbbox():
        raise SamecastError(
            f"{NODE}: page {index + 1}'s mask is blank, so paint over the part in the mask editor, or empty pages."
        )
    if not have_one_shape(mask.size, shown.pixels):
        raise SamecastError(
            f"{NODE}: the mask is {mask.width}x{mask.height}, another shape than page {index + 1}, so paint it on that "
            "page's own file."
        )


def _enlarged(size: tuple[int, int], book: Book, index: int, scale: float) -> tuple[int, int]:
    """The scale goes by the size that the page was drawn at, so that it never adds up. No page is made smaller."""
    scale *= math.sqrt(math.prod(book.size_of(index)) / math.prod(size))
    if max(size) * scale > limits.SIDES[1]:
        raise SamecastError(f"{NODE}: page {index + 1} would pass {limits.SIDES[1]} pixels, so lower scale.")
    larger = round(size[0] * scale / STEP) * STEP, round(size[1] * scale / STEP) * STEP
    return larger if min(size) * (scale - 1) >= STEP else size


def _prompts(
    parts: Sequence[Part], pages: Collection[int], contents: Contents, tools: Tools, retouch: Retouch
) -> Iterator[tuple[int, Conditioning, Conditioning, Sources]]:
    """Each page's positive and negative, with the saved book's looks."""
    story, clip, size = contents.story, parts[0].book.clip, parts[0].book.size
    if pages and retouch.prompt:
        story = with_prompt(story, pages, retouch.prompt)
        tensor, encoding = encode_story(clip, story, size=size)[0]
    sources = Sources(contents, tools.vae, story, math.prod(size))
    saved = sources.for_a_retouch(parts[0].book)
    # The noise that drew a page would paint the same thing again.
    changes = {
        "saved": saved.saved,
        "latents": saved.latents,
        "variation": derive_seed("retouch", tools.sampling["seed"]) or 1,
    }
    for book, positive, negative in parts:
        if story is not contents.story:
            positive = [
                [tensor, without(values, "hooks", "model_conds") | encoding] if BOOK in values else [given, values]
                for given, values in positive
            ]
        positive = show_pages(positive, picked=book.picked, **changes)
        for index in (index for index in book.shown if index in pages):
            yield index, show_pages(positive, shown=(index,)), negative, sources
