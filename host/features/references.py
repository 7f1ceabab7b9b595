"""Shared Attention Patch on a model that reads reference pictures. The scheduler hands them over."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ...core.errors import SamecastError
from ...core.sharing.settings import Sharing
from ..steps.evaluation import Evaluation
from ..steps.feature import Evaluate, Feature


class References(Feature[Sharing]):
    order = 40

    def start(self) -> bool:
        plan, book, usual = self.plan, self.request.book, Sharing()
        if not plan.by_reference:
            return False
        self.notes.append(
            "Each page was given its looks as reference pictures. Flux Kontext, Flux 2 and Qwen-Image-Edit keep a "
            "character that way, but Flux Dev and Qwen-Image do not."
            if plan.all_sources
            else "Nothing was shared, because nobody is on two pages or has a reference."
        )
        if replace(self.settings, anchors=usual.anchors) != usual:
            self.notes.append("On this model, Shared Attention Patch uses only `anchors`, and a strength of 0 for off.")
        if book and any(book.story.pages[index].tags.positions for index in book.shown):
            self.notes.append("This model takes no [Pip left], so say where each one stands in the line's own words.")
        if any(source.masks is not None and source.masks.any() for source in plan.all_sources):
            self.notes.append("This model takes no reference_mask, so crop the picture to the character.")
        return True

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        prompts = [cond["model_conds"] for conds in evaluation.conds for cond in conds or ()]
        if self.plan.reads[evaluation.pictures[0]] and not all("ref_latents" in prompt for prompt in prompts):
            raise SamecastError("Shared Attention Patch: the model ignored its reference pictures, so update Samecast.")
        return inner(evaluation)
