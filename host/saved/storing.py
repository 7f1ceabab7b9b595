"""Between a run's latents and a folder's versions."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from ...core.book.book import Book
from ...core.book.passes import Pass
from ...core.book.pictures import Page, Picture
from ...core.cache import Drawing, Flaw
from ...core.errors import SamecastError
from ...core.masks.regions import Regions
from ...core.output.pictures import to_picture, to_tensor
from ...core.saved.contents import Contents, Entry, slot_of
from ...core.saved.pictures import labels_as_png
from ...core.saved.showing import current, source_of
from ...core.saved.versions import MASK, STATE, Version
from ...core.story.story import Story
from ..caching.caches import RunCache
from ..steps.feature import Run

Key = TypeVar("Key")
Save = Callable[[Picture, Entry, Drawing], None]

# A picture's sides are a multiple of this when it is encoded, which suits every VAE.
STEP = 16


def decoded(vae: Any, latent: Tensor, what: str) -> Image.Image:
    """`what` is the node's name and the picture's, for an error."""
    if not (image := vae.decode(latent).flatten(0, -4)[0]).isfinite().all():
        raise SamecastError(f"{what} holds NaN, so lower cfg, or use a VAE that works in fp32.")
    return to_picture(image)


def encoded(vae: Any, picture: Image.Image, area: float | None = None) -> Tensor:
    """With `area`, in pixels, a larger picture is first made that small."""
    scale = min(math.sqrt(area / math.prod(picture.size)), 1) if area else 1
    size = max(round(picture.width * scale / STEP), 1) * STEP, max(round(picture.height * scale / STEP), 1) * STEP
    latent: Tensor = vae.encode(to_tensor(picture.resize(size, Image.Resampling.LANCZOS))).cpu()
    return latent


def data_of(picture: Picture, drawing: Drawing, is_read: bool) -> dict[str, bytes]:
    """A drawing's mask and, if others read it, all that they need of it."""
    data, regions = dict[str, bytes](), drawing.regions
    if regions and (labels := regions.labels(picture.size)) is not None:
        data[MASK] = labels_as_png(labels.reshape(picture.size))
    if is_read:
        state = {"latent": drawing.latent.contiguous(), "flaw": torch.tensor(int(drawing.flaw))}
        data[STATE] = safetensors.torch.save(state | (regions.state() if regions else {}))
    return data


@dataclass(frozen=True)
class Sources:
    """A saved book's looks, for a run on `story`."""

    contents: Contents
    vae: Any
    story: Story
    area: float

    def version(self, picture: Picture) -> Version | None:
        entry = self.contents.entries.get(slot_of(self.story, picture))
        return self.contents.source(entry) if entry else None

    def state(self, version: Version, label: str) -> dict[str, Tensor]:
        """A picture that was not drawn here, or was edited, has no latent of its own."""
        folder = self.contents.folder
        try:
            return safetensors.torch.load(folder.versions.data(version, STATE).read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            return {"latent": encoded(self.vae, folder.picture(version, label), self.area)}

    def for_a_retouch(self, book: Book) -> Book:
        """The book with these looks, whatever has been drawn since ComfyUI started. Each is loaded when needed."""
        contents, story = self.contents, self.story
        entries = (entry for entry in contents.entries.values() if not entry.key.take)
        lines = (entry for entry in entries if entry.picture.index < len(story.pages))
        versions = {(entry.picture.index, 0): contents.source(entry) for entry in lines}
        looks = dict(enumerate(story.portraits, len(story.pages)))
        indices = {look: index for index, look in looks.items()}
        for look, sources in contents.looks.items():
            for entry in sources:
                index = entry.picture.index if entry.picture.index < len(story.pages) else indices.get(look, -1)
                versions[index, entry.picture.view] = source_of(contents, look, entry)

        def source(slot: tuple[int, int]) -> Tensor:
            label = str(looks[slot[0]]) if slot[0] in looks else story.pages[slot[0]].label.lower()
            if not (version := versions.get(slot)):
                raise SamecastError(
                    f"{contents.folder.node}: the book has no picture of {label} yet, so draw a page with that look."
                )
            return self.state(version, label)["latent"]

        def page(index: int) -> Tensor:
            if index >= story.count:
                raise KeyError(index)
            picture = contents.folder.picture(current(contents, [index])[index], story.pages[index].label)
            return encoded(self.vae, picture, self.area)

        saved = Pass({}, _Lazy(versions, source), contents.settings.views, True) if contents.settings.views else None
        return replace(book, saved=saved, latents=_Lazy(dict.fromkeys(range(story.count)), page))


class _Lazy(Mapping[Key, Tensor]):
    def __init__(self, keys: Mapping[Key, Any], load: Callable[[Key], Tensor]) -> None:
        self._keys, self._load, self._loaded = keys, load, dict[Key, Tensor]()

    def __getitem__(self, key: Key) -> Tensor:
        if key not in self._loaded:
            self._loaded[key] = self._load(key)
        return self._loaded[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class FolderCache(RunCache):
    """A run's sources come from the folder, and `save` gets each picture that is not there.

    `reader` stands for all that shapes how a source is read.
    """

    def __init__(self, sources: Sources, reader: Hashable, save: Save | None, run: Run) -> None:
        super().__init__(run)
        self._sources, self._reader, self._save, self._all_to_all = sources, reader, save, run.plan.all_to_all

    def drawing(self, picture: Picture) -> Drawing | None:
        version = None if isinstance(picture, Page) or self._all_to_all else self._sources.version(picture)
        if not version:
            return None
        state = self._sources.state(version, picture.label)
        regions = Regions(picture).restored(state) if "bystanders" in state else None
        return Drawing(state["latent"], torch.empty(0), regions, flaw=Flaw(int(state.get("flaw", 0))))

    def keep(self, picture: Picture, drawing: Drawing) -> None:
        entry = self._sources.contents.entries.get(slot_of(self._sources.story, picture))
        if self._save and entry and not entry.version:
            self._save(picture, entry, drawing)

    def lasting_key(self, picture: Picture) -> Hashable | None:
        return (self._reader, version.id) if (version := self._sources.version(picture)) else None
