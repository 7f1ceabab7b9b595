"""What a run refuses among its prompts, latents and references."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ...core.book.book import Book
from ...core.errors import SamecastError
from ...core.sharing.lineup import Lineup
from ...core.sharing.routing import Routing
from ...core.sharing.settings import Masking
from ..prompts import BOOK
from .controlnet import chain_of, check_controls

# In pages. Its tokens join every page's, and attention grows with their square.
_LARGEST_REFERENCE = 6


def check_inputs(guider: Any, book: Book | None, routing: Routing | None, masking: Masking | None, count: int) -> None:
    positive = guider.conds.get("positive", [])
    if routing and routing.in_turn and routing.sharing.all_to_all:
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
        for entry in positive:
            if (prompts := len(entry["cross_attn"])) not in (1, count):
                raise SamecastError(
                    f"Shared Attention Patch: {prompts} prompts came with {count} latents, so set the latent's "
                    f"batch_size to {prompts}."
                )
        if all("area" in entry for entry in positive):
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
    sizes = (1, pages) if routing and routing.mutual else (1, count, pages)
    for branch, entries in guider.conds.items():
        for entry, what, size in ((own, *found) for own in entries for found in _batches(own, branch)):
            if size not in sizes and not (BOOK in entry and "prompts" in what and size == len(book.prompts)):
                raise SamecastError(
                    f"Story Prompts: {size} {what} came with {pages} pages, so give one for all, or one a page."
                )
    if not routing:
        return
    if routing.mutual and len({book.story.hooks_of(page.names) for page in book.story.pages}) > 1:
        raise SamecastError(
            "Shared Attention Patch: all_to_all draws all pages with one set of weights, so turn it off, or put the "
            "characters' LoRAs on the model."
        )
    story = [entry for entry in guider.conds["positive"] if BOOK in entry]
    if all("area" in entry or entry.get("set_area_to_bounds") for entry in story):
        raise SamecastError(
            "Shared Attention Patch: the story is confined to an area, so leave it the whole page and place "
            "characters with tags such as [Pip left]."
        )
    for character in book.story.cast:
        if character.reference is None:
            continue
        own = guider.model_patcher.get_model_object("latent_format")
        if (character.reference.shape[1], character.reference.ndim - 2) != (own.latent_channels, own.latent_dimensions):
            raise SamecastError(
                f"{character.node} {character.name}: the reference is another model's latent, so encode it with this "
                "checkpoint's VAE."
            )
        if character.reference_mask is not None and not (masking or routing.in_turn):
            raise SamecastError(f"Character {character.name}: reference_mask needs masks, so add a Subject Mask node.")


def _batches(entry: dict[str, Any], branch: str) -> Iterator[tuple[str, int]]:
    if entry.get("cross_attn") is not None:
        yield f"{branch} prompts", len(entry["cross_attn"])
    if "mask" in entry and entry["mask"].ndim > 2:
        yield "conditioning masks", len(entry["mask"])
    for own in entry.get("reference_latents", ()):
        yield "reference latents", len(own)
    for control in chain_of(entry):
        yield "ControlNet hints", len(control.cond_hint_original)


def check_masks(book: Book | None, latent: Tensor, mask: Tensor | None) -> None:
    """A mask that was painted on one page would spoil the others that are picked."""
    if mask is None or not book or book.latents is None or len(latent) == 1 or not latent.any():
        return
    if mask[0].max() > mask[0].min() and bool((mask == mask[:1]).all()):
        raise SamecastError(
            f"Pick Pages: {len(latent)} pages are picked but they have one mask, so pick just the page that you "
            "painted, or give a mask for each."
        )


def check_anchors(book: Book, lineup: Lineup, latent: Tensor, adds_noise: bool) -> None:
    """A pass that starts from pictures needs its hidden anchors' too."""
    known = book.latents or {}
    # A second stage can resume them only from where the first stage left the shown pages.
    if not adds_noise and not all(
        page in known and known[page].equal(own) for page, own in zip(book.shown, latent.split(1), strict=True)
    ):
        known = {}
    for picture in lineup.pictures:
        if picture.row is None and picture.finished is None and picture.page not in known:
            raise SamecastError(
                f"Pick Pages: this pass starts from pictures but has none of {picture.label.lower()}, which is an "
                "anchor, so connect the whole book's sampled latent to Pick Pages."
            )


def check_still(latent: Tensor) -> None:
    if latent.is_nested or latent.shape[2:-2].numel() > 1:
        raise SamecastError(
            "Samecast: the latent holds several frames or layers, so give it still pictures. This model's VAE Encode "
            "may take one page at a time."
        )


def check_turns(lineup: Lineup, latent: Tensor, last_sigma: float) -> None:
    """Of a run whose pages are given finished pictures, at the size that those have."""
    for picture in (own for own in lineup.lends if own.page is None):
        if picture.area_against(*latent.shape[-2:]) > _LARGEST_REFERENCE:
            raise SamecastError(
                f"Shared Attention Patch: {picture.label} is far larger than the pages, so put Scale Image to Total "
                "Pixels before its VAE Encode."
            )
    if last_sigma and any(own.finished is None for own in lineup.lends):
        raise SamecastError(
            "Shared Attention Patch: this model reads its anchors once they are finished, so draw the book with one "
            "sampler, or give each character a reference."
        )


def broken_anchor(label: str) -> SamecastError:
    return SamecastError(
        f"Shared Attention Patch: {label}, which other pages read, turned to NaN or infinity, so lower cfg or the LoRA "
        "strengths, or run the model in bf16 or fp32."
    )
