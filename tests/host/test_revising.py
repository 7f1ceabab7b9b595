"""Takes, pins and page prompts."""

import re

import pytest
import torch

from samecast.core.output.pins import pins_of, remove_pins, takes_of, write_pins, write_takes
from samecast.core.output.report import write_report
from samecast.core.story.story import parse_story
from samecast.host.prompts import book_of
from samecast.host.sampling.ksampler import sample
from samecast.miniature.studio import SAMPLING, SHARING, cast_of, encode, miniature, patch, run_node
from samecast.tests.support import (
    LINES,
    assert_differs,
    assert_equal,
    each_page_alone,
    ksampler,
    pick,
    refused,
    shallow_controlnet,
    stock,
    story,
)

pytestmark = pytest.mark.main_path
TINY = 64


def result_of(positive, latent, **inputs):
    inputs = {**SAMPLING, "steps": 3, "sampler_name": "euler_ancestral", **inputs}
    return sample(patch(SHARING), positive=positive, negative=encode(""), latent_image=latent, **inputs)


def drawn(lines, **inputs):
    return result_of(*story(lines, TINY, cast_of(Pip="cat", Bo="robot")), **inputs)


def pinned(lines, result):
    return write_pins("\n".join(lines), result.book.story, pins_of(result))[0].splitlines()


@pytest.mark.parametrize("page", [1, 2, 4])
@pytest.mark.usefixtures("shallow")
def test_a_take_is_the_picture_that_was_seen_and_moves_no_other_page(page):
    lines = [f"{LINES[0]} [seed 5]", f"{LINES[1]} [anchor]", *LINES[2:4]]
    seen = result_of(*pick(*story(lines, TINY), str(page), 2))
    kept = write_takes("\n".join(lines), seen.book.story, takes_of(seen))[0].splitlines()
    assert kept[page - 1] == f"{lines[page - 1]} [take 2]"
    before, after = drawn(lines).latents, drawn(kept).latents
    assert_differs(before[page - 1], seen.latents[0])
    before[page - 1] = seen.latents[0]
    assert_equal(after, before)
    assert_equal(result_of(*pick(*story(kept, TINY), str(page))).latents, seen.latents)


def test_a_second_pass_reads_the_first_ones_looks_or_else_the_pages():
    lines, cast = [f"{LINES[0]} [take 2]", "Pip and Bo", "[look Pip] Pip naps [seed 1]"], cast_of(Pip="cat", Bo="robot")
    positive, latent = story(lines, TINY, cast)
    draft = {"samples": result_of(positive, latent).latents}
    other = {"samples": draft["samples"].flip(0, 2, 3)}
    first, pages = ("its pinned lines", "1 portrait"), ("page 1", "page 2")
    for book, origins in [
        ((positive, draft), first),
        (pick(positive, draft, "2"), first),
        ((positive, other), pages[:1]),
        (pick(story(lines, TINY, cast)[0], draft, "2"), pages),
    ]:
        result = result_of(*book, denoise=0.5)
        assert tuple(re.findall("look comes from (.*)[.]", write_report(result))) == origins
        assert (pins_of(result), result.portraits) == ([], {})


@pytest.mark.usefixtures("shallow")
def test_a_second_pass_reads_an_anchor_that_no_page_read_in_the_first():
    positive, latent = story(["Pip runs", "Bo fishes [anchor]"], TINY, cast_of(Pip="cat", Bo="robot"))
    draft = result_of(positive, latent).latents
    second = result_of(positive, {"samples": draft}, denoise=0.5)
    (anchor,) = second.plan.sources(second.plan.pages[1])
    assert torch.equal(anchor.latent, draft[1:])


@pytest.mark.parametrize("tag", ["", "[anchor]"])
def test_under_a_second_sampler_too_a_take_or_a_move_changes_no_other_page(tag):
    def upscaled(lines):
        positive, latent = story(lines, TINY)
        # An earlier run from another seed must not be taken for this one's first pass, nor a later one.
        _, draft, _ = (result_of(positive, latent, seed=seed).latents for seed in (1, 0, 2))
        larger = stock("LatentUpscaleBy", samples={"samples": draft}, upscale_method="bilinear", scale_by=1.5)
        return result_of(positive, larger, denoise=0.5).latents

    before, after = (
        upscaled([f"{LINES[0]} {tag}", *LINES[1:3]]),
        upscaled([LINES[2], LINES[1], f"{LINES[0]} {tag} [take 2]"]),
    )
    assert_differs(before[0], after[2])
    assert_equal(before[1:], after[[1, 0]])


@pytest.mark.usefixtures("shallow")
def test_pinning_changes_no_picture_and_a_reworded_page_moves_no_other():
    lines = ["Pip runs", "Bo sits [anchor]", "Pip and Bo eat [Bo left]", "Pip sleeps"]
    first = drawn(lines)
    pins = pinned(lines, first)
    reworded = drawn([pins[0].replace("runs", "hops in the snow"), *pins[1:]])
    assert reworded.plan.pages[0].seed == first.plan.pages[0].seed
    assert_differs(reworded.latents[0], first.latents[0])
    assert_equal(reworded.latents[1:], first.latents[1:])


@pytest.mark.usefixtures("shallow")
def test_a_pinned_look_keeps_its_hint_when_its_page_is_reworded():
    control, hints = shallow_controlnet(), torch.rand(2, TINY, TINY, 3, generator=torch.Generator().manual_seed(0))

    def hinted(first):
        positive, latent = story([f"{first} [seed 1]", LINES[1], f"[look Pip] {LINES[0]} [seed 1]"], TINY)
        inputs = {"conditioning": positive, "control_net": control, "image": hints, "strength": 1.0}
        return result_of(stock("ControlNetApply", **inputs), latent).latents

    assert_equal(hinted("Pip naps")[1], hinted(LINES[0])[1])


@pytest.mark.usefixtures("shallow")
def test_after_pin_cutting_one_of_two_like_lines_spares_the_other():
    lines = [*LINES[:2], "Pip naps", "Pip naps"]
    first = drawn(lines)
    pins = pinned(lines, first)
    assert_equal(drawn([*pins[:2], *pins[3:]]).latents[2], first.latents[3])


@pytest.mark.usefixtures("shallow")
def test_pinning_from_another_take_pins_the_book_as_it_is():
    take = result_of(*pick(*story(LINES, TINY), "4", 2))
    assert pinned(LINES, take) == pinned(LINES, drawn(LINES))


@pytest.mark.usefixtures("shallow")
def test_unpin_spares_typed_seeds_and_keeps_words_apart():
    text = "Pip [seed 1]runs\r\n2. Pip sits // check\r\n"
    result = drawn(text.splitlines())
    pins, seeds, _ = write_pins(text, parse_story(result.book.story.cast, "", text), pins_of(result))
    assert pins.startswith(f"Pip [seed 1]runs\r\n2. Pip sits [seed {seeds[0]}] // check\r\n")
    written = parse_story(result.book.story.cast, "", pins)
    assert remove_pins(pins, written, seeds) == text
    assert remove_pins(pins, written, ["1", *seeds]) == text.replace("[seed 1]", "")


@pytest.mark.usefixtures("shallow")
def test_one_mask_for_several_picked_pages_is_refused():
    positive, latent = story(3, TINY)
    picked, picked_latent = pick(positive, {"samples": result_of(positive, latent).latents}, "1-3")
    masks = torch.eye(8).repeat(3, 1, 1)
    with refused("3 pages are picked", "one mask"):
        result_of(picked, picked_latent | {"noise_mask": masks[:1]})
    masks[1] = 0
    assert_equal(result_of(picked, picked_latent | {"noise_mask": masks}).latents[1], picked_latent["samples"][1])


@pytest.mark.usefixtures("shallow")
def test_page_prompts_give_each_crop_its_own_prompt_on_an_unpatched_model():
    positive, latent = story([LINES[0], LINES[1] + " very" * 80, *LINES[2:4]], TINY)
    picked, _ = pick(positive, latent, "2-4")
    images, prompts = run_node("PagePrompts", images=torch.rand(3, 8, 8, 3), positive=picked)
    assert [image.shape for image in images] == [(1, 8, 8, 3)] * 3
    pages, crop = book_of(positive).story.pages[1:], {"samples": latent["samples"][:1]}
    crops = [
        ksampler(miniature()[0], prompt, crop, seed=page.seed(0)) for prompt, page in zip(prompts, pages, strict=True)
    ]
    assert_equal(torch.cat(crops), each_page_alone(positive, latent)[1:])
    with refused("Page Prompts"):
        ksampler(patch(SHARING), positive, crop)
