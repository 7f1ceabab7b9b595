"""The conditioning of pages that run alone, on a model whose prompts differ in length and in what goes with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import comfy.samplers
import torch.nn.functional as F
from torch import Tensor

from ...core.book.pictures import Picture
from ...core.errors import SamecastError
from ..prompts import BOOK
from .conds import Conds, Entry, prompt_of, with_negative
from .feature import Setup

_BY_ROW = ("cross_attn", "pooled_output", "attention_mask")


class LoneConds(Conds):
    """The host prepares each page's prompts afresh, as it would for that page alone."""

    def __init__(self, setup: Setup, references: Mapping[Picture, Sequence[Tensor]], like: Tensor) -> None:
        super().__init__(setup.guider, setup.book, setup.page_count, {})
        self._references, self._like = references, like[:1]
        self._prepared: dict[tuple[Any, str, Picture], dict[str, Any]] = {}

    def _model_conds(self, entry: Entry, branch: str, pictures: Sequence[Picture], level: float) -> dict[str, Any]:
        (page,) = pictures
        # The host pairs up areas by copying one prompt's prepared half into another.
        if "area" in entry:
            return super()._model_conds(entry, branch, pictures, level)
        if (key := (entry["uuid"], branch, page)) not in self._prepared:
            own, model = self._values(entry, branch, page), self._guider.inner_model
            (own,) = comfy.samplers.encode_model_conds(model.extra_conds, [own], self._like, self._like.device, branch)
            if self._references.get(page) and "ref_latents" not in own["model_conds"]:
                raise SamecastError("Shared Attention Patch: the model ignored the anchors, so update Samecast.")
            # It has the inpainting mask, which the host gives only once.
            if concat := entry["model_conds"].get("c_concat"):
                own["model_conds"]["c_concat"] = type(concat)(self._row_of(entry, "c_concat", branch, page, level))
            self._prepared[key] = own["model_conds"]
        return self._prepared[key]

    def _values(self, entry: Entry, branch: str, page: Picture) -> Entry:
        values, story = {**entry, "model_conds": {}}, entry.get(BOOK)
        for name in (own for own in _BY_ROW if entry.get(own) is not None):
            own = entry[name]
            values[name] = own[story.rows[page.page] % len(own)][None] if story else self._rows_in(own, [page])
        if story:
            values |= {"cross_attn": prompt_of(page, entry["cross_attn"], story), **story.extras.get(page.page, {})}
        if (prompt := values.get("cross_attn")) is not None:
            values["cross_attn"] = with_negative(prompt, branch, page)
            if (mask := values.get("attention_mask")) is not None:
                values["attention_mask"] = F.pad(mask, (0, values["cross_attn"].shape[1] - prompt.shape[1]), value=1)
        given = [self._rows_in(own, [page]) for own in entry.get("reference_latents", ())]
        if references := [*given, *self._references.get(page, ())]:
            values["reference_latents"] = references
        return values
