"""A flawed portrait, or a page whose character faded out, is drawn again."""

from functools import cache

import comfy.sample
import pytest
import torch

from samecast.benchmarks.trials import DISTINCT
from samecast.core.masks.figures import cores, count_figures
from samecast.miniature import measures
from samecast.miniature.model import MINIATURES
from samecast.miniature.studio import SHARING, cast_of, draw, encode, miniature, patch, run_node, write
from samecast.tests.support import assert_equal, pick, with_inputs

# From this noise the miniature draws no fish.
EMPTY = "Pip in the city [seed 5361]"
READER = ["Pip in the snow", "Pip in the desert", EMPTY, "Pip in the sea"]
# From these seeds a portrait shows two cats.
TWINS_AT_FIRST, TWINS_EACH_TIME = 5, 6
ANCHOR_TOO = ["Pip in the snow [anchor]", f"{EMPTY} [anchor Pip]", EMPTY, "Pip in the sea"]
TWO_ANCHORS = with_inputs(SHARING, "SharedAttention", anchors=2)


def book(lines):
    return write(cast_of(Pip="fish"), lines, miniature(MINIATURES["tuning"])[1])


def drawn(positive, latent, patches=SHARING):
    model, clip = miniature(MINIATURES["tuning"])
    return draw(patch(patches, model), positive, latent, negative=encode("", clip), steps=10, seed=1, cutoff_percent=1)


@cache
def whole(*lines):
    return drawn(*book(lines), TWO_ANCHORS if "[anchor]" in lines[0] else SHARING)


@pytest.mark.parametrize(("lines", "pages"), [(READER, "Page 3"), (ANCHOR_TOO, "Pages 2 and 3")])
def test_every_page_has_its_character_in_its_colours(lines, pages):
    ours = whole(*lines)
    assert measures.present(ours.latents).all()
    assert torch.pdist(measures.colours(ours.latents)).max() < DISTINCT
    assert measures.iou(ours.latents, ours.masks) > 0.6
    assert f"{pages}: a character faded out" in ours.report
    assert "hard to find" not in ours.report


@pytest.mark.parametrize("page", [2, 3, 4])
def test_a_picked_page_is_the_books(page):
    assert_equal(
        drawn(*pick(*book(ANCHOR_TOO), str(page)), TWO_ANCHORS).latents[0], whole(*ANCHOR_TOO).latents[page - 1]
    )


def test_without_sharing_the_page_is_left_as_the_model_drew_it():
    unshared = drawn(*book(READER[1:3]), with_inputs(SHARING, "SharedAttention", strength=0.0))
    assert measures.present(unshared.latents).tolist() == [True, False]
    assert "Page 2: Pip was hard to find" in unshared.report


def test_nothing_is_drawn_again_if_no_anchor_shows_the_character():
    assert "second time" not in drawn(*book([f"{EMPTY} [anchor]", EMPTY])).report


def test_a_line_that_asks_for_no_whole_view_is_left_alone():
    report = drawn(*book([READER[0], EMPTY.replace("Pip", "Pip hides")])).report
    assert "Page 2: Pip was hard to find" in report
    assert "second time" not in report


def test_progress_only_rises_and_ends_on_the_pages_that_are_returned():
    (model, clip), (positive, latent), seen = miniature(MINIATURES["tuning"]), book(READER[:3]), []
    inputs = (10, 3.0, "euler", "normal", positive, encode("", clip), latent["samples"])
    noise = comfy.sample.prepare_noise(latent["samples"], 1)
    pages = comfy.sample.sample(patch(SHARING, model), noise, *inputs, callback=lambda *call: seen.append(call), seed=1)
    assert [step for step, *_ in seen] == list(range(30))
    assert seen[-1][3] == 30
    assert_equal(model.model.process_latent_out(seen[-1][1]), pages)


def portrait_of(seed):
    """A faint `two` tempts the miniature to draw two."""
    model, clip = miniature(MINIATURES["tuning"])
    (cast,) = run_node("Character", name="Pip", description="a cat with (two:0.5) ears", subject="cat")
    cat = write(cast, ["Pip in the snow"], clip)
    return draw(patch(SHARING, model), *cat, negative=encode("", clip), steps=10, seed=seed, cutoff_percent=1)


def figures_in(latents):
    return count_figures(cores(measures.true_masks(latents)[0].numpy()))


def test_a_portrait_of_two_figures_is_drawn_again(monkeypatch):
    retried = portrait_of(TWINS_AT_FIRST)
    assert (figures_in(retried.looks), "portrait:" in retried.report) == (1, False)
    monkeypatch.setattr("samecast.core.book.making._PORTRAIT_ATTEMPTS", 1)
    assert figures_in(portrait_of(TWINS_AT_FIRST).looks) == 2


def test_a_portrait_that_still_shows_two_figures_is_reported():
    stuck = portrait_of(TWINS_EACH_TIME)
    assert figures_in(stuck.looks) == 2
    assert "Pip's portrait: it may show several figures. If so, change the Character's take" in stuck.report
