"""Remembered pages. Each is compared with the same run on an empty memory."""

import contextlib
import gc
import weakref
from functools import cache

import comfy.hooks
import comfy.model_management
import comfy.samplers
import comfy.sd
import comfy_extras.nodes_custom_sampler as custom
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from samecast.benchmarks.tally import Counter, Step
from samecast.dev.random_models import lora_for, random_model
from samecast.host.caching.caches import KEY_VALUES, forget
from samecast.miniature.model import load_model
from samecast.miniature.studio import SHARING, cast_of, draw, encode, miniature, patch, run_node
from samecast.tests.support import (
    ALL_ON,
    ENOUGH_STEPS,
    assert_equal,
    drawn_cat,
    forgetting,
    ksampler,
    pick,
    referenced,
    rows_run,
    shallow_controlnet,
    stock,
    story,
    with_inputs,
)

pytestmark = pytest.mark.usefixtures("memory")
TINY, STEPS = 64, 10
A_PAGE = 2 * STEPS
# In pages: a portrait, and reading it in both branches at six levels.
A_LOOK = 1.6
PIP = cast_of(Pip="cat")
BOOK = [f"Pip hides behind {number} trees" for number in range(12)]
LINES = BOOK[:5]


def redraw(lines, model=None, sample=ksampler, book=None, **inputs):
    """The plain pages' worth that it took."""
    model, book, inputs = model or patch(SHARING), book or story(lines, TINY), {"steps": STEPS, **inputs}
    with rows_run() as ran:
        drawn = sample(model, *book, **inputs)
    with forgetting():
        assert_equal(drawn, sample(model, *book, **inputs))
    return round(sum(ran) / (2 * inputs["steps"]), 6)


def ours(*args, **inputs):
    return draw(*args, cutoff_percent=1.0, **inputs).latents


@pytest.mark.main_path
@pytest.mark.parametrize("sample", [ksampler, ours])
@pytest.mark.usefixtures("shallow")
def test_only_what_changed_is_drawn(sample):
    edits = {
        "a caption": ([f"{BOOK[0]} [caption New]", *BOOK[1:]], 0),
        "a move": ([*BOOK[:2], *BOOK[:1:-1]], 0),
        "a cut": (BOOK[:7], 0),
        "a line": ([*BOOK[:5], "Pip hides in the sea", *BOOK[6:]], 1),
        "a new page": ([*BOOK, "Pip hides in the city"], 1),
        "a take": ([*BOOK[:3], f"{BOOK[3]} [take 2]", *BOOK[4:]], 1),
        "the first page's take": ([f"{BOOK[0]} [take 2]", *BOOK[1:4]], 1),
        "the first line": (["Pip hides in the desert", *BOOK[1:4]], 1),
    }
    assert redraw(BOOK, sample=sample) == len(BOOK) + A_LOOK
    assert {name: redraw(lines, sample=sample) for name, (lines, _) in edits.items()} == {
        name: cost for name, (_, cost) in edits.items()
    }


@pytest.mark.usefixtures("shallow")
def test_an_anchors_take_draws_one_page_and_a_characters_take_draws_its_pages_alone():
    def cost(lines, take=0):
        (cast,) = run_node("Character", name="Bo", description="a robot", subject="robot", take=take, cast=PIP)
        return redraw(lines, book=story(lines, TINY, cast))

    lines = [f"{LINES[0]} [anchor]", LINES[1], "Bo hides", "Bo hides again"]
    cost(lines)
    assert cost([f"{lines[0]} [take 2]", *lines[1:]]) == 1
    assert cost(lines, take=1) == 2 + A_LOOK


@pytest.mark.usefixtures("shallow")
def test_a_new_name_keeps_the_portrait_and_its_keys():
    redraw(["Pip hides [seed 1]"])
    assert redraw([], book=story(["Kit hides [seed 1]", "Kit hides away"], TINY, cast_of(Kit="cat"))) == 1


@pytest.mark.usefixtures("shallow")
def test_the_report_says_which_pages_were_drawn_and_the_masks_are_the_same():
    def drawn(lines):
        return draw(patch(SHARING), *story(lines), steps=3)

    first, again, edited = drawn(LINES), drawn(LINES), drawn([*LINES[:3], "Pip hides away", LINES[4]])
    assert again.report.startswith("Nothing was drawn, because no page has changed.")
    assert again.report.splitlines()[1:] == first.report.splitlines()[1:]
    assert torch.equal(again.masks, first.masks)
    assert edited.report.startswith("Drew page 4, for about")
    assert "The other 4 are unchanged." in edited.report
    assert "Nothing was shared" not in drawn([*LINES, "a wood [nobody]"]).report


@pytest.mark.usefixtures("shallow")
def test_keys_that_do_not_fit_are_read_again_from_the_cached_portrait(monkeypatch):
    monkeypatch.setattr(KEY_VALUES, "budget", 1)
    assert redraw(BOOK[:3]) == 3 + A_LOOK
    assert redraw([*BOOK[:2], "Pip hides in the sea"]) == A_LOOK
    assert not KEY_VALUES.nbytes


@pytest.mark.usefixtures("shallow")
def test_the_budgets_hold_over_many_runs(memory, monkeypatch):
    redraw(BOOK[:3])
    for held in (memory, KEY_VALUES):
        monkeypatch.setattr(held, "budget", 2.5 * held.nbytes)
    for seed in range(1, 5):
        ksampler(patch(SHARING), *story(BOOK[:3], TINY), steps=STEPS, seed=seed)
        assert all(0 < held.nbytes <= held.budget for held in (memory, KEY_VALUES))
    assert redraw([*BOOK[:2], "Pip hides in the sea"], seed=4) == 1


@pytest.mark.usefixtures("shallow")
def test_a_look_takes_as_much_memory_at_any_number_of_steps():
    def held(steps):
        forget()
        ksampler(patch({"SharedAttention": {}}), *story(1, TINY), steps=steps)
        return KEY_VALUES.nbytes

    assert held(20) == held(40) == 2 * held(3)


def test_it_holds_no_model_and_goes_with_it(memory):
    model = load_model()
    weights = weakref.ref(model.model)
    ksampler(patch(SHARING, model), *story(3, TINY))
    assert memory.nbytes
    assert KEY_VALUES.nbytes
    del model
    comfy.model_management.unload_all_models()
    gc.collect()
    assert weights() is None
    assert memory.nbytes == KEY_VALUES.nbytes == 0


@pytest.mark.usefixtures("shallow")
def test_a_cancelled_run_keeps_the_pages_that_it_finished():
    model = patch(with_inputs(SHARING, "SharedAttention", pages_at_once=4))

    def cancel(ran):
        comfy.model_management.interrupt_current_processing(sum(ran) > 10 * A_PAGE)

    with rows_run(cancel), pytest.raises(comfy.model_management.InterruptProcessingException):
        ksampler(model, *story(BOOK, TINY), steps=STEPS)
    assert redraw(BOOK, model) == len(BOOK) - 8


@pytest.mark.usefixtures("shallow")
def test_the_last_prediction_covers_remembered_pages():
    def denoised(model, positive, latent, steps):
        sigmas = comfy.samplers.KSampler(model, steps, "cpu", "euler", "normal").sigmas[:-4]
        inputs = (True, 0, 3.0, positive, encode(""), comfy.samplers.sampler_object("euler"), sigmas, latent)
        return custom.SamplerCustom.execute(model, *inputs)[1]["samples"]

    assert [redraw(lines, sample=denoised) > 0 for lines in (BOOK[:3], BOOK[:4], BOOK[:4])] == [True, True, False]


SPEED_ON = with_inputs(ALL_ON, "AdaptiveCFG", similarity=1.0)


@pytest.mark.parametrize(
    ("patches", "change", "inputs", "most"),
    [
        (SPEED_ON, None, {"steps": ENOUGH_STEPS, "sampler_name": "dpmpp_2m_sde"}, 1),
        (ALL_ON, None, {"steps": ENOUGH_STEPS}, 1),
        ({"SharedAttention": {}}, None, {}, 1),
        ({"SubjectMask": {}}, None, {}, 1),
        (SHARING, None, {"sampler_name": "heun"}, 2),
        (SHARING, ("nodes_pag.PerturbedAttentionGuidance", {"scale": 1.0}), {}, 1.5),
        (SHARING, ("nodes_freelunch.FreeU_V2", {"b1": 1.1, "b2": 1.2, "s1": 0.6, "s2": 0.4}), {}, 1),
        (SHARING, ("nodes_apg.APG", {"eta": 1.0, "norm_threshold": 5.0, "momentum": 0.3}), {}, 1),
    ],
    ids=["speed", "similarity", "no masks", "no sharing", "heun", "pag", "freeu", "apg"],
)
@pytest.mark.usefixtures("shallow")
def test_beside_other_nodes(patches, change, inputs, most):
    model = patch(patches)
    model = stock(change[0], model=model, **change[1]) if change else model
    ksampler(model, *story(LINES[:4], TINY), **{"steps": STEPS, **inputs})
    assert 0 < redraw([*LINES[:2], "Pip hides away", LINES[3]], model, **inputs) <= most


@pytest.mark.usefixtures("shallow")
def test_a_reference_is_remembered_until_it_changes():
    def cost(lines, hue):
        return redraw(lines, book=story(lines, TINY, referenced(drawn_cat(hue))))

    assert cost(LINES[:2], 0.6) > 2
    assert cost(["Pip hides away", LINES[1]], 0.6) == 1
    assert cost(LINES[:2], 0.1) > 2


@pytest.mark.usefixtures("shallow")
def test_a_picked_page_and_the_book_draw_for_each_other():
    assert redraw(LINES, book=pick(*story(LINES, TINY), "4", 2)) == 1 + A_LOOK
    assert redraw(LINES, book=pick(*story(LINES, TINY), "4", 3)) == 1
    assert redraw([*LINES[:3], f"{LINES[3]} [take 2]", LINES[4]]) == 4


@pytest.mark.usefixtures("shallow")
def test_a_hook_lora_is_remembered_until_it_changes():
    lora = lora_for(miniature()[0])
    hooks = [comfy.hooks.create_hook_lora(lora, strength, 0.0) for strength in (1.0, 0.5)]

    def cost(lines, hook_group):
        positive, latent = story(lines, TINY)
        return redraw(lines, book=(comfy.hooks.set_hooks_for_conditioning(positive, hook_group), latent), steps=2)

    first = cost(LINES[:3], hooks[0])
    assert 0 < cost([*LINES[:2], LINES[3]], hooks[0]) < first / 3
    assert cost(LINES[:3], hooks[1]) == first


@pytest.mark.usefixtures("shallow")
def test_a_model_that_is_changed_in_place_is_another_model(monkeypatch):
    redraw(LINES[:2])
    monkeypatch.setattr(miniature()[0].model.diffusion_model.out[2], "padding_mode", "circular")
    assert redraw(LINES[:2]) == 2 + A_LOOK


def test_remembering_adds_few_operations():
    """Counted from outside, since a wrapper that counts would keep the pages from being remembered."""
    model, book = patch(SHARING, random_model("narrow SDXL")), story(LINES, TINY)
    counts = []
    ksampler(model, *book, steps=1)
    for setting in (forgetting(), contextlib.nullcontext()):
        with setting, Counter(step := Step(), set()):
            ksampler(model, *book, steps=STEPS)
        counts.append(step.operations)
    assert counts[0] < counts[1] < 1.035 * counts[0]


def mixing(model):
    model = model.clone()
    model.set_model_sampler_post_cfg_function(lambda found: found["denoised"] + 0.1 * found["denoised"].mean(0))
    return model


@pytest.mark.parametrize(
    ("model", "values", "named"),
    [
        (mixing, {}, "the patch in test_remembering.py"),
        (lambda model: stock("nodes_mahiro.Mahiro", model=model), {}, "the patch in nodes_mahiro.py"),
        (lambda model: model, {"their_key": 1}, "the conditioning's 'their_key'"),
    ],
    ids=["pack", "stock", "key"],
)
@pytest.mark.usefixtures("shallow")
def test_what_cannot_be_fingerprinted_is_drawn_again(memory, model, values, named):
    positive, latent = story(3, TINY)
    drawn = draw(model(patch(SHARING)), [[positive[0][0], positive[0][1] | values]], latent, steps=2)
    assert f"No page is remembered, because Samecast cannot tell what {named} does" in drawn.report
    assert not memory.nbytes


@cache
def with_lora(strength):
    model = miniature()[0]
    return comfy.sd.load_lora_for_models(model, None, lora_for(model), strength, 0.0)[0] if strength else model


CONTROL = cache(shallow_controlnet)
POOL = [
    "Pip naps",
    "Bo sits",
    "Pip and Bo",
    "Pip and Bo [Pip right]",
    "Pip naps [seed 4]",
    "Bo sits [take 1]",
    "[nobody]",
]
POOL += ["Pip eats [anchor]", "Bo and Pip [anchor Bo]", "Pip hides", "[look Pip] Pip eats [seed 4]"]
# The first of each is where a walk starts.
CHOICES = {
    "seed": (0, 1),
    "cfg": (3.0, 4.0, 1.0),
    "steps": (2, 3),
    "sampler_name": ("euler", "euler_ancestral"),
    "scheduler": ("normal", "karras"),
    "negative": ("", "a fish"),
    "lora": (0.0, 0.5, 1.0),
    "hints": (None, 0, 1, 2),
    "control": (1.0, 0.5),
    "kind": ("cat", "fish"),
    "style": ("", "ink"),
    "width": (TINY, TINY + 16),
    "strength": (1.0, 0.5),
    "anchors": (1, 2),
    "take": (0, 1),
    "dropout": (0.0, 0.3),
    "masks": (None, 0, 1),
    "start": (None, 0, 1),
    "noise_mask": (False, True),
    "prompt_strength": (1.0, 0.5),
}
EDITS = st.one_of(
    st.sampled_from([(name, value) for name, values in CHOICES.items() for value in values]),
    st.tuples(st.just("lines"), st.lists(st.sampled_from(POOL), min_size=1, max_size=3)),
)


def per_page(count, odd, *shape):
    """Alike for any `odd`, but for that one page."""
    rows = [torch.rand(shape, generator=torch.Generator().manual_seed(row + 9 * (row == odd))) for row in range(count)]
    return torch.stack(rows)


def sample_as(state):
    lines = "\n".join(["Pip swims", *state["lines"], "Pip and Bo swim"])
    inputs = {"style": state["style"], "pages": lines, "width": state["width"], "height": TINY}
    bo = {"name": "Bo", "description": "a robot", "subject": "robot", "take": state["take"]}
    (cast,) = run_node("Character", **bo, cast=cast_of(Pip=state["kind"]))
    positive, latent, _ = run_node("StoryPrompts", clip=miniature()[1], cast=cast, **inputs)
    count, *shape = latent["samples"].shape
    if state["hints"] is not None:
        hints, strength = per_page(count, state["hints"], TINY, TINY, 3), state["control"]
        positive = stock(
            "ControlNetApply", conditioning=positive, control_net=CONTROL(), image=hints, strength=strength
        )
    if state["prompt_strength"] < 1:
        positive = [[positive[0][0] * state["prompt_strength"], positive[0][1]]]
    if state["start"] is not None:
        latent = {"samples": per_page(count, state["start"], *shape)}
        latent |= {"noise_mask": per_page(count, 0, *shape[1:]).round()} if state["noise_mask"] else {}
    masks = None if state["masks"] is None else per_page(count, state["masks"], 8, 8).round()
    sharing = {name: state[name] for name in ("strength", "anchors")}
    patches = {"SharedAttention": sharing, "SubjectMask": {"dropout": state["dropout"], "masks": masks}}
    inputs = {name: state[name] for name in ("seed", "cfg", "steps", "sampler_name", "scheduler")}
    inputs["denoise"] = 1.0 if state["start"] is None else 0.6
    return ksampler(patch(patches, with_lora(state["lora"])), positive, latent, encode(state["negative"]), **inputs)


def walk(edits, start=()):
    forget()
    state = {name: values[0] for name, values in CHOICES.items()} | {"lines": POOL[:2]} | dict(start)
    sample_as(state)
    for edit in edits:
        state |= dict([edit])
        with forgetting():
            fresh = sample_as(state)
        assert_equal(sample_as(state), fresh)
    with rows_run() as ran:
        assert_equal(sample_as(state), fresh)
    assert not ran


@pytest.mark.usefixtures("shallow")
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(EDITS, min_size=3, max_size=3), st.lists(EDITS, max_size=6))
def test_after_any_edits_the_book_equals_a_fresh_run(edits, start):
    walk(edits, start)


@pytest.mark.usefixtures("shallow")
def test_every_input_is_a_dependency():
    """Each changes once, with all the others that bring it into play."""
    start = {"hints": 0, "masks": 0, "start": 0, "lines": POOL[:1]}
    walk([(name, values[-1] if name != "cfg" else 4.0) for name, values in CHOICES.items()], start)
