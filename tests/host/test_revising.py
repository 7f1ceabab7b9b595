"""Takes, pins and page prompts."""

import pytest
import torch

from samecast.core.output.pins import pins_of, remove_pins, takes_of, write_pins, write_takes
from samecast.core.output.report import write_report
from samecast.core.story.story import parse_story
from samecast.host.prompts import book_of
from samecast.host.sampling.ksampler import sample
from samecast.miniature.studio import SAMPLING, SHARING, cast_of, encode, miniature, patch, run_node
from samecast.miniature.untrained import random_controlnet
from samecast.tests.support import (
    LINES,
    assert_differs,
    assert_equal,
    each_page_alone,
    ksampler,
    pick,
    refused,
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
def test_a_take_is_the_picture_that_was_seen_and_moves_no_other_page(page):
    lines = [f"{LINES[0]} [seed 5]", *LINES[1:4]]
    seen = result_of(*pick(*story(lines, TINY), str(page), 2))
    kept = write_takes("\n".join(lines), seen.book.story, takes_of(seen))[0].splitlines()
    assert kept[page - 1] == f"{lines[page - 1]} [take 2]"
    before, after = drawn(lines).latents, drawn(kept).latents
    assert_differs(before[page - 1], seen.latents[0])
    before[page - 1] = seen.latents[0]
    assert_equal(after, before)
    assert_equal(result_of(*pick(*story(kept, TINY), str(page))).latents, seen.latents)


def test_a_whole_book_with_a_take_and_a_cut_look_can_be_upscaled():
    positive, latent = story([f"{LINES[0]} [take 2]", LINES[1], "[look Pip] Pip naps [seed 1]"], TINY)
    draft = {"samples": result_of(positive, latent).latents}
    for book in ((positive, draft), pick(positive, draft, "2")):
        result = result_of(*book, denoise=0.5)
        assert result.lineup.anchors == {"Pip": [0, 1]}
        assert pins_of(result) == []
        assert ("takes included" in write_report(result)) == (book[0] is positive)


def test_pinning_changes_no_picture_and_a_look_survives_its_page():
    lines = ["Pip runs [anchor]", "Bo sits", "Pip and Bo eat [Bo left]", "Pip sleeps", "Bo swims"]
    first = drawn(lines)
    pins = pinned(lines, first)
    assert_equal(drawn(pins, seed=9).latents, first.latents)
    reworded = drawn([pins[0].replace("runs", "hops"), *pins[1:]]).latents
    assert_differs(reworded[0], first.latents[0])
    assert_equal(reworded[1:], first.latents[1:])
    assert_equal(drawn(["Bo is new", pins[4], pins[3], *pins[5:]]).latents[1:], first.latents[[4, 3]])
    assert_differs(drawn(lines[1:]).latents[2], first.latents[3])


def test_a_reworded_anchors_look_keeps_its_hint():
    control, hints = random_controlnet(), torch.rand(3, TINY, TINY, 3, generator=torch.Generator().manual_seed(0))

    def hinted(lines):
        positive, latent = story(lines, TINY)
        inputs = {"conditioning": positive, "control_net": control, "image": hints, "strength": 1.0}
        return result_of(stock("ControlNetApply", **inputs), latent)

    first = hinted(LINES[:3])
    pins = pinned(LINES[:3], first)
    assert_equal(hinted([pins[0], pins[1].replace("Pip", "Pip naps"), *pins[2:]]).latents[2], first.latents[2])


def test_after_pin_cutting_one_of_two_like_lines_spares_the_other():
    lines = [*LINES[:2], "Pip naps", "Pip naps"]
    first = drawn(lines)
    pins = pinned(lines, first)
    assert_equal(drawn([*pins[:2], *pins[3:]]).latents[2], first.latents[3])


def test_pinning_from_another_take_pins_the_book_as_it_is():
    take = result_of(*pick(*story(LINES, TINY), "4", 2))
    assert pinned(LINES, take) == pinned(LINES, drawn(LINES))


def test_unpin_spares_typed_seeds_and_keeps_words_apart():
    text = "Pip [seed 1]runs\r\n2. Pip sits // check\r\n"
    result = drawn(text.splitlines())
    pins, seeds, _ = write_pins(text, parse_story(result.book.story.cast, "", text), pins_of(result))
    assert pins.startswith(f"Pip [seed 1]runs\r\n2. Pip sits [seed {seeds[0]}] // check\r\n")
    written = parse_story(result.book.story.cast, "", pins)
    assert remove_pins(pins, written, seeds) == text
    assert remove_pins(pins, written, ["1", *seeds]) == text.replace("[seed 1]", "")


def test_one_mask_for_several_picked_pages_is_refused():
    positive, latent = story(3, TINY)
    picked, own = pick(positive, {"samples": result_of(positive, latent).latents}, "1-3")
    masks = torch.eye(8).repeat(3, 1, 1)
    with refused("3 pages are picked", "one mask"):
        result_of(picked, own | {"noise_mask": masks[:1]})
    masks[1] = 0
    assert_equal(result_of(picked, own | {"noise_mask": masks}).latents[1], own["samples"][1])


def test_page_prompts_give_each_crop_its_own_prompt_on_an_unpatched_model():
    positive, latent = story([LINES[0], LINES[1] + " very" * 80, *LINES[2:4]], TINY)
    picked, _ = pick(positive, latent, "2-4")
    images, prompts = run_node("PagePrompts", images=torch.rand(3, 8, 8, 3), positive=picked)
    assert [image.shape for image in images] == [(1, 8, 8, 3)] * 3
    pages, crop = book_of(positive).story.pages[1:], {"samples": latent["samples"][:1]}
    crops = [ksampler(miniature()[0], own, crop, seed=page.seed(0)) for own, page in zip(prompts, pages, strict=True)]
    assert_equal(torch.cat(crops), each_page_alone(positive, latent)[1:])
    with refused("Page Prompts"):
        ksampler(patch(SHARING), positive, crop)
