"""What a run refuses among its prompts, latents and references."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ...core.book.book import Book
from ...core.book.pictures import Anchor, Finished, Reference
from ...core.errors import SamecastError
from ...core.sharing.plan import Plan
from ...core.sharing.routing import Routing
from ...core.sharing.settings import Masking
from ..prompts import BOOK
from .controlnet import chain_of, check_controls, hints_of

# In pages. Its tokens join every page's, and attention grows with their square.
_LARGEST_REFERENCE = 6


def check_inputs(guider: Any, book: Book | None, routing: Routing | None, masking: Masking | None, count: int) -> None:
    positive = guider.conds.get("positive", [])
    if routing and routing.by_reference and routing.sharing.all_to_all:
        raise SamecastError("Shared Attention Patch: all_to_all works only on SDXL, SD 1.5 and SD 2, so turn it off.")
    if book:
        _check_story(guider, book, routing, masking, count)
        return
    if masking and masking.masks is None:
        raise SamecastError(
            "Subject Mask: the sampler's positive is not a story, so connect Story Prompts to it, or give Subject "
            "Mask your own masks."
        )
    if routing:
        for cond in positive:
            if (prompts := len(cond["cross_attn"])) not in (1, count):
                raise SamecastError(
                    f"Shared Attention Patch: {prompts} prompts came with {count} latents, so set the latent's "
                    f"batch_size to {prompts}."
                )
        if all("area" in cond for cond in positive):
            raise SamecastError(
                "Shared Attention Patch: every prompt is confined to an area, so combine them with one for the "
                "whole page."
            )


def _check_story(guider: Any, book: Book, routing: Routing | None, masking: Masking | None, count: int) -> None:
    if count != len(book.shown):
        raise SamecastError(
            f"Story Prompts: positive holds {len(book.shown)} pages but the latent holds {count}, so connect the "
            "latent that came with it, or choose pages with Pick Pages. For a detailer or a tiled upscaler, put Page "
            "Prompts before it."
        )
    check_controls(guider.conds)
    pages = book.story.count
    # Where pages read one another, those that were not picked run in the same call, and need their rows too.
    sizes = (1, pages) if routing and routing.all_to_all else (1, len(book.picked or book.shown), pages)
    for branch, conds in guider.conds.items():
        for cond, (what, size) in ((given, found) for given in conds for found in _batches(given, branch)):
            if size not in sizes and not (BOOK in cond and "prompts" in what and size == cond[BOOK].row_count):
                raise SamecastError(
                    f"Story Prompts: {size} {what} came with {pages} pages, so give one for all, or one a page."
                )
    if not routing:
        return
    if routing.all_to_all and len({book.story.hooks_of(page.names) for page in book.story.pages}) > 1:
        raise SamecastError(
            "Shared Attention Patch: all_to_all draws all pages with one set of weights, so turn it off, or put the "
            "characters' LoRAs on the model."
        )
    if routing.all_to_all and len(book.by_size(range(pages))) > 1:
        raise SamecastError(
            "Shared Attention Patch: all_to_all needs pages of one size, so turn it off or remove the [size] tags."
        )
    story = [cond for cond in guider.conds["positive"] if BOOK in cond]
    if all("area" in cond or cond.get("set_area_to_bounds") for cond in story):
        raise SamecastError(
            "Shared Attention Patch: the story is confined to an area, so leave it the whole page and place "
            "characters with tags such as [Pip left]."
        )
    for character in book.story.cast:
        if character.reference is None:
            continue
        wanted = guider.model_patcher.get_model_object("latent_format")
        if (character.reference.shape[1], character.reference.ndim - 2) != (
            wanted.latent_channels,
            wanted.latent_dimensions,
        ):
            raise SamecastError(
                f"{character.node} {character.name}: the reference is another model's latent, so encode it with this "
                "checkpoint's VAE."
            )
        if character.reference_mask is not None and not (masking or routing.by_reference):
            raise SamecastError(f"Character {character.name}: reference_mask needs masks, so add a Subject Mask node.")


def _batches(cond: dict[str, Any], branch: str) -> Iterator[tuple[str, int]]:
    if cond.get("cross_attn") is not None:
        yield f"{branch} prompts", len(cond["cross_attn"])
    if "mask" in cond and cond["mask"].ndim > 2:
        yield "conditioning masks", len(cond["mask"])
    for latent in cond.get("reference_latents", ()):
        yield "reference latents", len(latent)
    for control in chain_of(cond):
        yield from (("ControlNet hints", len(hints)) for hints in hints_of(control))
        if (masks := getattr(control, "mask_cond_hint_original", None)) is not None:
            yield "ControlNet masks", len(masks)


def check_masks(book: Book | None, latent: Tensor, mask: Tensor | None) -> None:
    """A mask that was painted on one page would spoil the others that are picked."""
    if mask is None or not book or book.latents is None or len(latent) == 1 or not latent.any():
        return
    if mask[0].max() > mask[0].min() and bool((mask == mask[:1]).all()):
        raise SamecastError(
            f"Pick Pages: {len(latent)} pages are picked but they have one mask, so pick just the page that you "
            "painted, or give a mask for each."
        )


def check_anchors(book: Book, plan: Plan, latent: Tensor, in_step: bool) -> None:
    """A pass that starts from pictures needs those of the pages that set its looks too."""
    known, pairs = book.latents or {}, zip(book.shown, latent.split(1), strict=True)
    # Unless they are known to be `in_step`, a second stage can resume them only if it has the shown pages from there.
    resumes = in_step or all(page in known and known[page].equal(picture) for page, picture in pairs)
    for picture in plan.pictures:
        if isinstance(picture, Anchor) and (picture.start is None or not resumes):
            raise SamecastError(
                f"Pick Pages: this pass starts from pictures but has none of {picture.label.lower()}, which sets a "
                "look, so connect the whole book's sampled latent to Pick Pages."
            )


def check_still(latent: Tensor) -> None:
    if latent.is_nested or latent.shape[2:-2].numel() > 1:
        raise SamecastError(
            "Samecast: the latent holds several frames or layers, so give it still pictures. This model's VAE Encode "
            "may take one page at a time."
        )


def check_references(plan: Plan, latent: Tensor, finishes: bool) -> None:
    """A model that reads reference pictures is given them finished, and at the size that they have."""
    for picture in (picture for picture in plan.pictures if isinstance(picture, Reference)):
        if picture.latent.shape[-2:].numel() > _LARGEST_REFERENCE * latent.shape[-2:].numel():
            raise SamecastError(
                f"Shared Attention Patch: {picture.label} is far larger than the pages, so put Scale Image to Total "
                "Pixels before its VAE Encode."
            )
    if not finishes and not all(isinstance(source, Finished) for source in plan.all_sources):
        raise SamecastError(
            "Shared Attention Patch: this model reads its looks once they are finished, so draw the book with one "
            "sampler, or give each character a reference."
        )


def broken_source(label: str) -> SamecastError:
    return SamecastError(
        f"Shared Attention Patch: {label}, which pages read, turned to NaN or infinity, so lower cfg or the LoRA "
        "strengths, or run the model in bf16 or fp32."
    )


def hooks_never_ran() -> SamecastError:
    return SamecastError(
        "Shared Attention Patch: its hooks never ran in some layers, so remove the node that replaces, caches or "
        "compiles the model."
    )
