"""Where Print Book's pictures come from: a book's folder, or the images that it is given."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import folder_paths
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..core.book.book import Book
from ..core.errors import SamecastError
from ..core.masks.regions import Labels, mask_to_labels
from ..core.output.pictures import to_picture
from ..core.printing.files import stage
from ..core.printing.pages import Printed
from ..core.saved.folder import Folder
from ..core.saved.keys import digest
from ..core.saved.pictures import as_seen
from ..core.saved.showing import contents_of, current
from ..core.story.pages import Page
from ..host.prompts import without
from ..host.saved.graph import LOAD, Graph
from ..host.saved.origin import before_stretching, is_plainly_drawn
from .folders import graph_of, opened
from .inputs import story_in
from .parts import Gathered, Inputs, Lists, gathered, stories

# Masks are no finer than this.
_MASK_SIDE = 128


class Pictures(NamedTuple):
    pages: Sequence[Printed]
    # Saves a row's picture for the typesetter. One from a folder is enlarged by the given scale.
    stage: Callable[[int, float, Path], None]
    # If they come from a folder: a hash of which book and pages they are, and one of each picture.
    book: str = ""
    versions: Sequence[str] = ()


def pages_to_print(node: Any, lists: Lists, name: str) -> Iterator[tuple[Pictures, Inputs]]:
    """Each story's pictures, and the node's other inputs."""
    if "images" in lists:
        for given in gathered(lists, name):
            yield _given(given, graph_of(node), name), without(given.settings, "book")
        return
    for parts in stories(lists):
        if not parts[0].get("book", "").strip():
            raise SamecastError(
                f"{name}: there is nothing to print, so link Draw Book's book to it, or give it images."
            )
        books = [story_in(part["positive"], name) for part in parts]
        book = replace(books[0], shown=tuple(sorted(index for part in books for index in part.shown)))
        with opened(parts[0]["book"], name, create=False) as folder:
            yield _saved(folder, book), without(parts[0], "positive", "masks", "book")


def _saved(folder: Folder, book: Book) -> Pictures:
    versions, pages = list(current(contents_of(folder, book), book.shown).values()), book.story.pages
    pages = tuple(pages[index] for index in book.shown)
    printed = [
        _printed(page, version.pixels, folder.labels(version, page.names))
        for page, version in zip(pages, versions, strict=True)
    ]

    def stage_page(row: int, scale: float, path: Path) -> None:
        """A page is enlarged once, and waits among the host's temporary files for the next print."""
        size = math.ceil(versions[row].pixels[0] * scale), math.ceil(versions[row].pixels[1] * scale)
        kept = Path(folder_paths.get_temp_directory(), "samecast", "{}-{}x{}.pdf".format(versions[row].content, *size))
        if kept.exists():
            shutil.copyfile(kept, path)
            return
        picture = folder.picture(versions[row], pages[row].label)
        stage(picture.resize(size, Image.Resampling.LANCZOS) if size > picture.size else picture, path)
        # Under a name that no other server has.
        kept.parent.mkdir(exist_ok=True)
        Path(shutil.copyfile(path, path.with_suffix(".copy"))).replace(kept)

    edition = digest(folder.path.as_posix(), book.shown if len(pages) < book.story.count else "whole")
    return Pictures(printed, stage_page, edition, [version.content for version in versions])


def _given(given: Gathered, graph: Graph, node: str) -> Pictures:
    book, printed = given.book, list[Printed]()
    masks: Sequence[Tensor | None] = given.masks or [None for _ in book.shown]
    for index, image, mask, area in zip(book.shown, given.images, masks, _true_areas(book, graph, node), strict=True):
        page, scale = book.story.pages[index], min(math.sqrt(area / image.shape[:2].numel()), 1)
        # Without Subject Mask a mask covers everything, and so is ignored.
        small = None if mask is None or (mask > 0.5).all() else F.interpolate(mask[None, None].cpu(), _MASK_SIDE)[0, 0]
        labels = None if small is None else mask_to_labels(small, len(page.names)).numpy()
        printed.append(_printed(page, (round(image.shape[1] * scale), round(image.shape[0] * scale)), labels))

    def stage_page(row: int, _: float, path: Path) -> None:
        if not given.images[row].sum().isfinite():
            number = printed[row].page.number
            raise SamecastError(f"{node}: page {number} holds NaN, so decode it with a VAE that works in fp32.")
        stage(as_seen(to_picture(given.images[row])), path)

    return Pictures(printed, stage_page)


def _true_areas(book: Book, graph: Graph, node: str) -> list[float]:
    """How many pixels each page had before it was stretched, if the graph shows that."""
    steps = before_stretching(graph)
    if [graph[step]["class_type"] for step in steps] == [LOAD] and isinstance(
        name := graph.given("book", steps[0]), str
    ):
        with opened(name, node) as folder:
            return [math.prod(version.pixels) for version in current(contents_of(folder, book), book.shown).values()]
    return [math.prod(book.size_of(index)) if is_plainly_drawn(graph, steps) else math.inf for index in book.shown]


def _printed(page: Page, pixels: tuple[int, int], labels: Labels | None) -> Printed:
    # A character that was not found may be anywhere.
    found = labels is not None and all((labels == label).any() for label in range(len(page.names)))
    return Printed(page, pixels, labels if found else None)
