"""The patches that keep characters the same."""

from __future__ import annotations

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..core.sharing.settings import MOST_ANCHORS, MOST_AT_ONCE, Masking, Sharing
from ..host.families.known import check_route
from ..host.features.masks import SubjectMasks
from ..host.features.placing import Placing
from ..host.features.references import References
from ..host.features.sharing import SharedAttention
from ..host.sampling.patch import patched
from .inputs import CATEGORY, as_mask_batch, model_input, model_output, share_input


class SharedAttentionNode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastSharedAttention",
            display_name="Shared Attention Patch",
            category=CATEGORY,
            description="Lets each page look at its characters in their portraits, anchor pages or references.",
            inputs=[
                model_input(),
                share_input("strength", Sharing.strength, "How far pages follow their looks. 0 turns sharing off."),
                share_input(
                    "likeness_guidance",
                    Sharing.likeness_guidance,
                    "How hard guidance pushes towards the likeness, at any cfg. High values can burn the picture.",
                ),
                io.Int.Input(
                    "anchors",
                    default=Sharing.anchors,
                    min=1,
                    max=MOST_ANCHORS,
                    tooltip="How many views set each look: portraits, or pages that are tagged [anchor].",
                ),
                io.Boolean.Input(
                    "all_to_all",
                    default=Sharing.all_to_all,
                    advanced=True,
                    tooltip="The paper's sharing, where every page reads every other. Editing one page then changes "
                    "all, memory grows with the pages, and time grows faster.",
                ),
                share_input("start_percent", 0.0, "Sharing starts at this share of the way.", advanced=True),
                share_input("end_percent", 1.0, "Sharing ends at this share of the way.", advanced=True),
                io.Int.Input(
                    "pages_at_once",
                    default=Sharing.pages_at_once,
                    min=0,
                    max=MOST_AT_ONCE,
                    advanced=True,
                    tooltip="0 draws as many together as fit in memory, which is quickest. The pages are the same.",
                ),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, **sharing: Any) -> io.NodeOutput:
        node, settings = "Shared Attention Patch", Sharing(**sharing)
        if settings.strength:
            check_route(model.model, node)
        return io.NodeOutput(patched(model, node, dict.fromkeys((SharedAttention, Placing, References), settings)))


class SubjectMask(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastSubjectMask",
            display_name="Subject Mask",
            category=CATEGORY,
            description="Finds each character on each page, so that only characters are shared, never backgrounds.",
            inputs=[
                model_input(),
                share_input(
                    "dropout",
                    Masking.dropout,
                    "The share of a look that is hidden at each step. The paper uses 0.5. It costs likeness.",
                    most=0.95,
                ),
                io.Mask.Input(
                    "masks",
                    optional=True,
                    tooltip="Your own masks: one for all pages, one a page, or one for each character on each page.",
                ),
            ],
            outputs=[model_output()],
        )

    @classmethod
    def execute(cls, model: Any, dropout: float, masks: Tensor | None = None) -> io.NodeOutput:
        return io.NodeOutput(patched(model, "Subject Mask", {SubjectMasks: Masking(dropout, as_mask_batch(masks))}))
