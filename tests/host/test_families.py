"""Transformer models, in the host's own classes with random weights. They show what depends on what."""

import re
from functools import cache

import comfy.model_base
import comfy.samplers
import nodes
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from samecast.dev.random_models import random_model
from samecast.dev.transformers import random_clip
from samecast.host import seams
from samecast.host.compat.samplers import is_cfg_pp
from samecast.host.prompts import book_of
from samecast.miniature import measures
from samecast.miniature.model import FLOW
from samecast.miniature.studio import SHARING, cast_of, draw, encode, miniature, patch, run_node, write
from samecast.tests.support import (
    LINES,
    NEUTRAL,
    assert_differs,
    assert_equal,
    forgetting,
    ksampler,
    pick,
    refused,
    stock,
    story,
    with_inputs,
)

EDITING = ["Flux", "Flux 2", "Qwen-Image"]
FAMILIES = [*EDITING, "Z-Image", "SD3", "PixArt"]
# PixArt's positions need a page of over 256 pixels.
SIDES = {"PixArt": 272}
DUET = ["Pip runs", "Bo waits by the old stone bridge", "Pip sits [negative rain]", "Pip and Bo [take 2]"]
CAST = cast_of(Pip="cat", Bo="robot")
model_of = cache(random_model)


def book_for(family, lines=DUET, cast=CAST):
    return write(cast, lines, random_clip(family), SIDES.get(family, 64))


def sample(family, patches, positive, latent, steps=2, **inputs):
    model, negative = patch(patches, model_of(family), random_clip(family)), encode("blurry", random_clip(family))
    return ksampler(model, positive, latent, negative, steps=steps, scheduler="simple", **inputs)


def plain_page(family, book, index, references=(), **inputs):
    """By stock nodes alone."""
    page, latent = book_of(book[0]).story.pages[index], book[1] | {"samples": book[1]["samples"][:1]}
    prompts = [encode(text, random_clip(family)) for text in (page.prompt, "blurry")]
    for reference in references:
        node, picture = "nodes_edit_model.ReferenceLatent", {"samples": reference[None]}
        prompts = [stock(node, conditioning=prompt, latent=picture) for prompt in prompts]
    inputs = {"steps": 2, "scheduler": "simple", "seed": page.seed(0), **inputs}
    return ksampler(model_of(family), prompts[0], latent, prompts[1], **inputs)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_off_is_off(family):
    book, inputs = book_for(family, DUET[:2]), {"sampler_name": "euler_ancestral"}
    drawn = sample(family, NEUTRAL, *book, **inputs)
    assert_equal(drawn, torch.stack([plain_page(family, book, index, **inputs) for index in range(2)]))
    ordinary = encode("a cat", random_clip(family))
    assert_equal(sample(family, NEUTRAL, ordinary, book[1]), sample(family, {}, ordinary, book[1]))


@pytest.mark.parametrize("family", FAMILIES)
def test_with_the_speed_nodes_a_picked_page_equals_the_books(family):
    patches = {"StepForecast": {}, "AdaptiveCFG": {}, "FreqTS": {}, **(SHARING if family in EDITING else {})}
    book = book_for(family, DUET[1:])
    whole = sample(family, patches, *book, steps=12)
    assert_equal(sample(family, patches, *pick(*book, "3"), steps=12), whole[2:])


@pytest.mark.parametrize("family", EDITING)
def test_a_page_is_the_stock_page_with_its_own_looks_as_references(family):
    book = book_for(family, ["Pip runs [anchor]", "Bo waits", "Pip sits down", "Bo and Pip"])
    inputs = {"negative": encode("blurry", random_clip(family)), "steps": 2, "scheduler": "simple"}
    drawn = draw(patch(SHARING, model_of(family)), *book, **inputs)
    pip, (bo,) = drawn.latents[0], drawn.looks
    for index, looks in enumerate([[], [bo], [pip], [bo, pip]]):
        assert_equal(drawn.latents[index], plain_page(family, book, index, looks))
    assert_differs(drawn.latents[2], plain_page(family, book, 2))


@pytest.mark.parametrize("family", EDITING)
def test_references_sizes_and_the_report(family):
    picture = sample(family, {}, encode("a cat", random_clip(family)), book_for(family, ["Pip"])[1])
    (cast,) = run_node("Character", name="Pip", description="a cat", subject="cat", reference={"samples": picture})
    book = book_for(family, ["Pip [Pip left]"], cast)
    model = patch({**SHARING, "TokenPruning": {}, "FreqTS": {}}, model_of(family))
    drawn = draw(model, *book, negative=encode("blurry", random_clip(family)), steps=2, scheduler="simple")
    assert_equal(drawn.latents[0], plain_page(family, book, 0, picture))
    assert drawn.masks.shape == (1, 64, 64)
    assert all(note in drawn.report for note in ("Subject Mask is off", "Token Pruning is off", "takes no [Pip left]"))

    positive, latent = book_for(family, ["Pip runs [anchor]", "Pip waves [size 96x64]"])
    anchor, cover = (sample(family, SHARING, *part) for part in zip(positive, latent, strict=True))
    assert_equal(cover[0], plain_page(family, (positive[1], latent[1]), 1, anchor))


@pytest.mark.parametrize("family", EDITING)
def test_an_edit_draws_one_page_and_a_take_of_an_anchor_moves_no_other(family, memory):
    def drawn(lines):
        model, negative = patch(SHARING, model_of(family)), encode("", random_clip(family))
        return draw(model, *book_for(family, lines), negative=negative, steps=2)

    lines = ["Pip runs [anchor]", "Pip sits", "Pip naps", "Bo waits"]
    first = drawn(lines)
    edited = [f"{lines[0]} [take 1]", *lines[1:3], "Bo waits for a very long time indeed"]
    second = drawn(edited)
    assert second.report.startswith("Drew pages 1 and 4, for about the same work")
    assert second.latents[1:3].equal(first.latents[1:3])
    with forgetting():
        assert_equal(drawn(edited).latents, second.latents)


def test_the_hosts_cache_of_references_never_serves_another_page():
    model, book = stock("nodes_flux.FluxKVCache", model=patch(SHARING, model_of("Flux 2"))), book_for("Flux 2")
    negative = encode("", random_clip("Flux 2"))
    assert_equal(ksampler(model, *pick(*book, "4"), negative), ksampler(model, *book, negative)[3:])


def test_a_reference_latent_for_each_page_goes_to_its_own():
    positive, latent = book = book_for("Flux", DUET[:2])
    pictures = torch.randn(2, 16, 8, 8, generator=torch.Generator().manual_seed(0))
    positive = stock("nodes_edit_model.ReferenceLatent", conditioning=positive, latent={"samples": pictures})
    assert_equal(
        sample("Flux", NEUTRAL, positive, latent, cfg=1.0)[1], plain_page("Flux", book, 1, pictures[1:], cfg=1.0)
    )


def test_a_strong_retouch_on_a_flow_model_still_starts_from_its_picture():
    positive, latent = book_for("Flux 2", ["Pip"])
    clip, picture = random_clip("Flux 2"), {"samples": sample("Flux 2", NEUTRAL, positive, latent)}
    model = patch({"FittedSteps": {}}, model_of("Flux 2"), clip)
    drawn = draw(model, positive, picture, negative=encode("", clip), denoise=0.95, scheduler="simple")
    assert "starts part of the way" in drawn.report


def test_what_cannot_share_is_refused():
    for family in FAMILIES[len(EDITING) :]:
        with refused("cannot be shown a character", "SDXL", "Flux Kontext, Flux 2 or Qwen-Image-Edit"):
            patch(SHARING, model_of(family))
    positive, latent = book_for("Flux")
    with refused("all_to_all works only"):
        sample("Flux", with_inputs(SHARING, "SharedAttention", all_to_all=True), positive, latent)
    with refused("once they are finished"):
        inputs = ("enable", 0, 4, 1.0, "euler", "simple", positive, positive, latent, 0, 2, "enable")
        nodes.KSamplerAdvanced().sample(patch(SHARING, model_of("Flux")), *inputs)
    for picture, words in ((torch.ones(1, 16, 32, 32), "far larger"), (torch.ones(1, 16, 1, 8, 8), "another model's")):
        (cast,) = run_node("Character", name="Pip", description="a cat", subject="cat", reference={"samples": picture})
        with refused(words):
            sample("Flux", SHARING, *book_for("Flux", ["Pip"], cast))
    with refused("several frames"):
        sample("Qwen-Image", SHARING, encode("", random_clip("Qwen-Image")), {"samples": torch.ones(1, 16, 2, 8, 8)})


@pytest.mark.parametrize("family", ["Flux 2", "Qwen-Image"])
def test_a_fit_is_made_for_other_latents_and_at_cfg_1(family, monkeypatch):
    monkeypatch.setattr("samecast.host.fitting.pilots.count_pilots", lambda _: 4)
    clip = random_clip(family)
    model = patch({"FittedSteps": {"evaluations": 4}}, model_of(family), clip)
    drawn = draw(model, *book_for(family, ["Pip"]), negative=encode("", clip), cfg=1.0)
    assert re.search("Fitted Steps took the place .* at cfg 1,", drawn.report)
    assert drawn.latents.isfinite().all()


def test_freqts_on_pixart_saves_work_and_is_exact_when_every_token_runs():
    def run(**settings):
        with FlopCounterMode(display=False) as counter:
            drawn = sample("PixArt", {"FreqTS": settings}, *book_for("PixArt", ["Pip"]), steps=10)
        return drawn, counter.get_total_flops()

    (plain, whole), (drawn, flops) = run(high_share=1.0), run(high_share=0.2)
    assert flops < 0.75 * whole
    assert_differs(drawn, plain)
    # It rounds to all the tokens, in another order.
    assert_equal(run(high_share=0.9999)[0], plain)


@pytest.mark.parametrize("steps", [4, 8])
@pytest.mark.usefixtures("shallow")
def test_freqts_runs_under_lcm(steps):
    fast, plain = (draw(patch(patches), *story(1), steps=steps, sampler_name="lcm") for patches in ({"FreqTS": {}}, {}))
    assert "FreqTS is off" not in fast.report
    assert "less work" in fast.report
    assert_differs(fast.latents, plain.latents)


@pytest.mark.main_path
def test_the_trained_flow_model_keeps_its_character_by_reference():
    model, clip = miniature(FLOW)
    book, inputs = write(cast_of(Pip="cat"), LINES[:4], clip), {"steps": 12, "scheduler": "simple", "cfg": 2.0}
    shared, plain = (
        ksampler(patch({"SharedAttention": sharing}, model), *book, **inputs)
        for sharing in ({"anchors": 1}, {"strength": 0.0})
    )
    assert measures.present(shared).all()
    assert measures.identity(shared) < 0.3 * measures.identity(plain)


@pytest.mark.main_path
def test_this_host_has_every_seam_and_one_that_lacks_any_is_refused(monkeypatch):
    assert seams.missing() == []
    monkeypatch.setitem(seams.SEAMS, "A_SEAM_OF_TOMORROW", comfy.samplers)
    monkeypatch.setattr(seams, "missing", seams.missing.__wrapped__)
    with refused("Shared Attention Patch", "has no A_SEAM_OF_TOMORROW"):
        patch(SHARING)


def test_cfg_pp_is_known_by_either_spelling():
    def sample_cfgpp_ud10_ab():
        """A newer host's name."""

    assert is_cfg_pp(comfy.samplers.KSAMPLER(sample_cfgpp_ud10_ab))
    assert [is_cfg_pp(comfy.samplers.sampler_object(name)) for name in ("euler_cfg_pp", "dpmpp_2m")] == [True, False]
