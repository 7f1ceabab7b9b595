"""The measures. Each scores one set's pictures, and loads its model on first use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ...core.output.pictures import to_tensor
from ...miniature import measures
from ...miniature.latents import from_pixels

# The model that each measure loads. A local folder works in a name's place.
MODELS = {
    "CLIP-I": "openai/clip-vit-base-patch16",
    "CLIP-T": "openai/clip-vit-base-patch32",
    "DINOv2": "facebook/dinov2-small",
}


@dataclass
class Pictures:
    pages: list[Image.Image]
    captions: list[str]
    # The same story with no speed node, if this method has any.
    unaccelerated: list[Image.Image] | None
    foregrounds: Callable[[list[Image.Image]], Tensor]

    @cached_property
    def masks(self) -> Tensor:
        return self.foregrounds(self.pages)

    @cached_property
    def cut_out(self) -> list[Image.Image]:
        """The pages with their backgrounds replaced by uniform noise, which differs from page to page."""
        rng = np.random.default_rng(0)
        return [
            Image.fromarray(
                np.where(mask[..., None], np.asarray(page), rng.integers(256, size=(*mask.shape, 3), dtype=np.uint8))
            )
            for page, mask in zip(self.pages, self.masks.numpy(), strict=True)
        ]


def pair_similarity(embeddings: Tensor) -> float:
    """The mean cosine over unordered pairs."""
    return float(1 - torch.pdist(F.normalize(embeddings.float().cpu(), dim=1)).square().mean() / 2)


def _latents(pages: list[Image.Image]) -> Tensor:
    return from_pixels(torch.cat([to_tensor(page) for page in pages]).movedim(-1, 1))


class Scorers:
    def __init__(self, on_miniature: bool, cache: Path, models: dict[str, str] = MODELS) -> None:
        self._on_miniature = on_miniature
        self._cache = cache
        self._models = models
        self._device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self.all: dict[str, Callable[[Pictures], float | None]] = {
            "DreamSim": self._dreamsim_distance,
            "CLIP-I": self._clip_image,
            "CLIP-T": self._clip_text,
            "DINOv2": self._dino_similarity,
            "LPIPS": self._lpips_distance,
            "Layout": lambda pictures: float(torch.pdist(measures.centres(pictures.masks)).nanmean()),
        }
        if on_miniature:
            self.all["Identity"] = lambda pictures: measures.identity(_latents(pictures.pages))

    def foregrounds(self, pages: list[Image.Image]) -> Tensor:
        """Character masks, (pages, height, width). They come from saturation on the miniature, else from CarveKit."""
        if self._on_miniature:
            masks = measures.true_masks(_latents(pages))
            return F.interpolate(masks[None].float(), pages[0].size[::-1])[0] > 0.5
        return torch.stack([to_tensor(cut_out)[0, ..., 3] > 0.5 for cut_out in self._carvekit(pages)])

    def _dreamsim_distance(self, pictures: Pictures) -> float:
        model, prepare = self._dreamsim
        return 1 - pair_similarity(
            model.embed(torch.cat([prepare(page) for page in pictures.cut_out]).to(self._device))
        )

    def _clip_image(self, pictures: Pictures) -> float:
        return pair_similarity(self._clip(self._clip_i, pictures.cut_out, [""]).image_embeds)

    def _clip_text(self, pictures: Pictures) -> float:
        embedded = self._clip(
            self._clip_t, pictures.pages, [f"A photo depicts {caption}" for caption in pictures.captions]
        )
        return 2.5 * float(F.cosine_similarity(embedded.image_embeds, embedded.text_embeds).clamp_min(0).mean())

    def _clip(self, loaded: tuple[Any, Any], pages: list[Image.Image], texts: list[str]) -> Any:
        model, prepare = loaded
        inputs = prepare(text=texts, images=pages, return_tensors="pt", padding=True, truncation=True, max_length=77)
        return model(**inputs.to(self._device))

    def _dino_similarity(self, pictures: Pictures) -> float:
        model, prepare = self._dino
        return pair_similarity(
            model(**prepare(images=pictures.pages, return_tensors="pt").to(self._device)).pooler_output
        )

    def _lpips_distance(self, pictures: Pictures) -> float | None:
        if pictures.unaccelerated is None:
            return None
        ours, exact = (
            torch.cat([to_tensor(page) for page in pages]).movedim(-1, 1).to(self._device)
            for pages in (pictures.pages, pictures.unaccelerated)
        )
        return float(self._lpips(ours, exact, normalize=True).mean())

    def _pretrained(self, measure: str) -> tuple[Any, Any]:
        import transformers

        library: Any = transformers
        model = library.AutoModel.from_pretrained(self._models[measure]).to(self._device)
        return model, library.AutoProcessor.from_pretrained(self._models[measure])

    @cached_property
    def _clip_i(self) -> tuple[Any, Any]:
        return self._pretrained("CLIP-I")

    @cached_property
    def _clip_t(self) -> tuple[Any, Any]:
        return self._pretrained("CLIP-T")

    @cached_property
    def _dino(self) -> tuple[Any, Any]:
        return self._pretrained("DINOv2")

    @cached_property
    def _dreamsim(self) -> Any:
        from dreamsim import dreamsim

        self._cache.mkdir(parents=True, exist_ok=True)
        return dreamsim(device=str(self._device), cache_dir=str(self._cache))

    @cached_property
    def _lpips(self) -> Any:
        import lpips

        return lpips.LPIPS(net="alex", verbose=False).to(self._device)

    @cached_property
    def _carvekit(self) -> Any:
        from carvekit.api.high import HiInterface

        return HiInterface(object_type="object", seg_mask_size=640, device=str(self._device))
