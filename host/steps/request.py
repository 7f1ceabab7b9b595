"""What a sampler was asked to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import comfy.sample
from torch import Tensor

from ...core.book.book import Book
from ...core.book.rows import POSITIVE
from ...core.layout import Layout
from ...core.speed.steps import Steps
from ..families.family import Family
from ..families.known import family_of
from ..families.noise import noise_of
from ..prompts import Cond, book_in


@dataclass(frozen=True)
class SampleRequest:
    guider: Any
    # The guider's prompts for all the pages, by branch, before the host has prepared them.
    conds: Mapping[str, Sequence[Cond]]
    sampler: Any
    sigmas: Tensor
    noise: Tensor
    latent: Tensor
    mask: Tensor | None
    seed: int
    # The host's sampling, from noise, a latent, a sampler, sigmas, a mask and a callback to latents.
    run_host: Callable[..., Tensor]
    # From a feature that has changed the request, or chosen not to.
    notes: Sequence[str] = ()
    asked_steps: int | None = None
    fit: str = ""

    @cached_property
    def book(self) -> Book | None:
        return book_in(self.conds.get(POSITIVE, []))

    @cached_property
    def family(self) -> Family:
        return family_of(self.guider.model_patcher.model, "Samecast")

    @property
    def layout(self) -> Layout:
        return self.family.layout

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.sigmas.tolist())

    @property
    def sampling(self) -> Any:
        return self.guider.model_patcher.get_model_object("model_sampling")

    def sigma_at(self, percent: float) -> float:
        return float(self.sampling.percent_to_sigma(percent))

    @property
    def page_count(self) -> int:
        """How many pages the whole story has, picked or not."""
        return self.book.story.count if self.book else len(self.latent)

    @property
    def rows_a_page(self) -> int:
        return sum(map(len, self.conds.values()))

    @property
    def bytes_a_number(self) -> int:
        patcher = self.guider.model_patcher
        return int((patcher.get_model_object("manual_cast_dtype") or patcher.model_dtype()).itemsize)

    @cached_property
    def crops_to_masks(self) -> bool:
        """Whether the host would crop a batch's pictures to the bounds of all their masks together."""
        conds = (cond for prompts in self.conds.values() for cond in prompts)
        return any(cond.get("set_area_to_bounds") and len(cond["mask"]) > 1 for cond in conds)

    @cached_property
    def adds_noise(self) -> bool:
        return bool(self.noise.any())

    @cached_property
    def seeded(self) -> bool:
        """Whether each page's noise is to come from its own seed. Noise of the user's own is left as it is."""
        return self.book is not None and self.noise.cpu().equal(comfy.sample.prepare_noise(self.noise, self.seed))

    @cached_property
    def from_pictures(self) -> bool:
        """Whether anything is left of the pictures in the latent, as in an upscale, an inpaint or a second stage."""
        kept = self.mask is not None or float(self.sigmas[0]) < noise_of(self.sampling).whole
        return kept and bool(self.latent.any())

    @property
    def finishes(self) -> bool:
        """Whether it takes all the noise out, which the first stage of a split sampling does not."""
        return not self.sigmas[-1]
