"""The five promises in docs/architecture.md, on the main paths."""

import itertools

import comfy.model_management
import comfy.patcher_extension
import pytest
import torch

from samecast.core.sharing.keys import LEVELS
from samecast.dev.random_models import random_model
from samecast.miniature.studio import SHARING, draw, encode, miniature, patch
from samecast.tests.support import (
    ALL_ON,
    ENOUGH_STEPS,
    LINES,
    NEUTRAL,
    assert_differs,
    assert_equal,
    counted,
    each_page_alone,
    empty,
    ksampler,
    pick,
    refused,
    rows,
    story,
    with_inputs,
)

pytestmark = pytest.mark.main_path
UNEQUAL = [LINES[0], LINES[1] + " very" * 80, LINES[2] + " [seed 7]", LINES[3] + " very" * 160]


def ours(model, positive, latent, **inputs):
    return draw(model, positive, latent, **{"steps": 4, "cutoff_percent": 1.0, **inputs}).latents


@pytest.mark.parametrize("sample", [ksampler, ours])
@pytest.mark.usefixtures("shallow")
def test_off_is_off_for_ordinary_conditioning(sample):
    neutral = patch({node: inputs for node, inputs in NEUTRAL.items() if node != "SubjectMask"})
    inputs = {
        "positive": encode("a cat in the snow"),
        "latent": empty(2),
        "sampler_name": "euler_ancestral",
        "steps": 10,
    }
    assert torch.equal(sample(neutral, **inputs), ksampler(miniature()[0], **inputs))


@pytest.mark.parametrize("sample", [ksampler, ours])
@pytest.mark.parametrize("at_once", [0, 1, 3])
@pytest.mark.usefixtures("shallow")
def test_off_is_each_page_alone_for_a_story(sample, at_once):
    book = story(UNEQUAL)
    model = patch(with_inputs(NEUTRAL, "SharedAttention", pages_at_once=at_once))
    assert_equal(sample(model, *book, steps=10), each_page_alone(*book, steps=10))


@pytest.mark.usefixtures("shallow")
def test_any_order_of_the_patches_gives_equal_pages():
    book = story()
    orders = [*itertools.islice(itertools.permutations(ALL_ON), 0, None, 143), tuple(reversed(ALL_ON))]
    first, *others = (
        ksampler(patch({node: ALL_ON[node] for node in order}), *book, steps=ENOUGH_STEPS) for order in orders
    )
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.usefixtures("shallow")
def test_the_later_of_two_nodes_wins_and_the_earlier_model_is_untouched():
    book, shared = story(), patch(SHARING)
    before = ksampler(shared, *book)
    assert_equal(ksampler(patch({"SharedAttention": {"strength": 0.0}}, shared), *book), each_page_alone(*book))
    assert torch.equal(ksampler(shared, *book), before)
    assert_differs(before, each_page_alone(*book))


@pytest.mark.parametrize("by_node", [False, True], ids=["the sampler's", "a node's"])
@pytest.mark.usefixtures("shallow")
def test_the_cut_saves_a_quarter_of_the_rows(by_node):
    model, calls = counted(patch({"AdaptiveCFG": {"cutoff_percent": 0.5}} if by_node else {}))
    report = draw(model, *story(5, 64), steps=20, cutoff_percent=1.0 if by_node else 0.5).report
    assert rows(calls) == 150
    assert "Drew pages 1-5, for about 25% less work than plain sampling." in report


@pytest.mark.usefixtures("exact")
def test_pages_do_not_depend_on_batching(monkeypatch):
    book = story([*UNEQUAL[:3], LINES[4]])
    alone = ksampler(patch(with_inputs(ALL_ON, "SharedAttention", pages_at_once=1)), *book, steps=ENOUGH_STEPS)
    for at_once, most in ((0, 3), (2, 2)):
        model, calls = counted(patch(with_inputs(ALL_ON, "SharedAttention", pages_at_once=at_once)))
        assert_equal(ksampler(model, *book, steps=ENOUGH_STEPS), alone)
        assert max(shape[0] for shape in calls) in (most, 2 * most)

    model, calls = counted(patch(ALL_ON))
    monkeypatch.setattr(model.model, "memory_required", lambda *args, **kwargs: 2.0**50)
    monkeypatch.setattr(comfy.model_management, "free_memory", lambda *args, **kwargs: [])
    assert_equal(ksampler(model, *book, steps=ENOUGH_STEPS), alone)
    assert {shape[0] for shape in calls} == {1}


@pytest.mark.usefixtures("exact")
def test_editing_moving_and_inserting_lines_changes_no_other_page():
    inputs = {"steps": ENOUGH_STEPS, "sampler_name": "dpmpp_2m_sde"}
    before = ksampler(patch(ALL_ON), *story(4), **inputs)
    after = ksampler(patch(ALL_ON), *story([LINES[3], "Pip swims in the sea", LINES[2], LINES[1]]), **inputs)
    assert_equal(after[[3, 2, 0]], before[1:])


@pytest.mark.usefixtures("shallow")
def test_a_picked_page_runs_only_its_portrait_and_equals_the_books():
    book = story(5)
    model, calls = counted(patch(SHARING))
    picked = ksampler(model, *pick(*book, "4"), steps=10)
    assert rows(calls) == 2 * 2 * 10 + 2 * len(LEVELS)
    assert_equal(picked, ksampler(model, *book, steps=10)[3:4])


@pytest.mark.usefixtures("shallow")
def test_work_is_linear_in_pages_and_no_batch_grows():
    def run(pages):
        model, calls = counted(patch(SHARING))
        reserved = []

        def reserve(executor, patcher, shape, *args, **kwargs):
            reserved.append(shape[0])
            return executor(patcher, shape, *args, **kwargs)

        def inside_ours(executor, *args, **kwargs):
            kind = comfy.patcher_extension.WrappersMP.PREPARE_SAMPLING
            comfy.patcher_extension.add_wrapper(kind, reserve, executor.class_obj.model_options, True)
            return executor(*args, **kwargs)

        model.add_wrapper_with_key(comfy.patcher_extension.WrappersMP.OUTER_SAMPLE, "inner", inside_ours)
        ksampler(model, *story([f"Pip {number}" for number in range(pages)], side=64), steps=1)
        return rows(calls), max(calls), max(reserved)

    short, middling, long = map(run, (16, 32, 160))
    assert long[0] - short[0] == 9 * (middling[0] - short[0])
    assert long[1:] == short[1:]


def test_a_story_with_one_latent_is_refused():
    positive, _ = story(4)
    with refused("4 pages", "holds 1", "Pick Pages"):
        ksampler(patch(SHARING), positive, empty(1))


def test_ordinary_prompts_and_latents_must_match():
    ((prompts, values),) = encode("a cat")
    with refused("Shared Attention Patch: 3 prompts came with 2 latents", "batch_size"):
        ksampler(patch({"SharedAttention": {}}), [[prompts.repeat(3, 1, 1), values]], empty(2))


def test_subject_mask_needs_a_story_or_masks():
    with refused("Subject Mask", "Story Prompts", "your own masks"):
        ksampler(patch(SHARING), encode("a cat"), empty(2))


@pytest.mark.parametrize("node", ALL_ON)
def test_a_model_without_transformer_blocks_is_refused(node):
    with refused("cannot patch this", "SDXL", "Flux Kontext"):
        patch({node: {}}, random_model("no attention", filled=False))


@pytest.mark.usefixtures("shallow")
def test_a_run_whose_hooks_never_fire_stops():
    model = patch(SHARING)
    model.set_model_unet_function_wrapper(
        lambda apply, call: apply(call["input"], call["timestep"], **call["c"] | {"transformer_options": {}})
    )
    with refused("Shared Attention Patch", "hooks never ran"):
        ksampler(model, *story(), steps=20)


@pytest.mark.parametrize(
    ("tag", "row", "label", "sharing"),
    [("", 2, "Pip's portrait", {}), ("[anchor]", 1, "Page 2", {}), ("", 1, "Page 2", {"all_to_all": True})],
)
@pytest.mark.usefixtures("shallow")
def test_a_source_that_turns_non_finite_stops_the_run(tag, row, label, sharing):
    positive, latent = story([LINES[0], f"{LINES[1]} {tag}"])
    positive[0][0][row, 3] = torch.nan
    with refused(label, "NaN"):
        ksampler(patch(with_inputs(SHARING, "SharedAttention", **sharing)), positive, latent, steps=10)


@pytest.mark.usefixtures("shallow")
def test_the_report_says_when_nothing_was_shared():
    assert "Nothing was shared" in draw(patch(SHARING), *story(["a wood [nobody]"]), steps=2).report
    assert "no Shared Attention Patch" in draw(miniature()[0], *story(), steps=2).report
    assert "Nothing was shared" not in draw(patch(SHARING), *story(), steps=1).report
