import sys
from functools import cache
from statistics import fmean

import comfy.model_management
import pytest
import torch

from samecast.core.speed.freqts.schedule import parse_schedule
from samecast.core.speed.freqts.search import Search
from samecast.core.speed.freqts.selection import Selection
from samecast.host.families.known import family_of
from samecast.host.search import search_schedule
from samecast.miniature import measures
from samecast.miniature.studio import SAMPLING, SHARING, draw, encode, miniature, patch, run_node
from samecast.tests.support import (
    ALL_ON,
    ENOUGH_STEPS,
    SPEED,
    assert_differs,
    assert_equal,
    counted,
    empty,
    ksampler,
    pick,
    refused,
    rows,
    story,
    with_inputs,
)

ALONE = {"TokenPruning": {}, "FreqTS": {}, "StepForecast": {}, "AdaptiveCFG": {}}


def ordinary(model, count=2, **inputs):
    return ksampler(model, encode("a cat in the forest"), empty(count, 256), **{"steps": 24, **inputs})


@cache
def unpatched():
    return ordinary(miniature()[0])


@pytest.mark.parametrize(
    ("node", "decibels"), [("TokenPruning", 20), ("FreqTS", 30), ("StepForecast", 30), ("AdaptiveCFG", 25)]
)
@pytest.mark.main_path
def test_each_node_works_alone_on_any_prompt(node, decibels):
    assert decibels < measures.psnr(ordinary(patch({node: {}})), unpatched()) < 90


@pytest.mark.parametrize(
    ("inputs", "reason", "of_freqts"),
    [
        ({"steps": 8}, "there are fewer than 10 steps", "there are fewer than 10 steps"),
        ({"steps": 3, "sampler_name": "lcm"}, "the LCM sampler takes few", "there are fewer than 4 steps"),
    ],
)
@pytest.mark.usefixtures("shallow")
def test_few_steps_turn_the_speed_nodes_off(inputs, reason, of_freqts):
    prompt = (encode("a cat"), empty(1))
    drawn = draw(patch(SPEED), *prompt, **inputs)
    assert torch.equal(drawn.latents, ksampler(miniature()[0], *prompt, **inputs))
    for node in ("Adaptive CFG", "Token Pruning", "Step Forecast"):
        assert f"{node} is off, because {reason}" in drawn.report
    assert f"FreqTS is off, because {of_freqts}" in drawn.report


@pytest.mark.parametrize(
    ("inputs", "reason"), [({"cfg": 1.0}, "at cfg 1"), ({"sampler_name": "euler_cfg_pp"}, "the sampler or")]
)
@pytest.mark.usefixtures("shallow")
def test_the_cut_backs_off(inputs, reason):
    prompt = (encode("a cat"), empty(1))
    drawn = draw(miniature()[0], *prompt, steps=10, **inputs)
    assert torch.equal(drawn.latents, ksampler(miniature()[0], *prompt, steps=10, **inputs))
    assert f"Adaptive CFG is off, because {reason}" in drawn.report


@pytest.mark.main_path
@pytest.mark.usefixtures("shallow")
def test_past_the_cut_a_page_is_as_at_cfg_1():
    assert_equal(
        ordinary(patch({"AdaptiveCFG": {"cutoff_percent": 0.0}}), steps=10), ordinary(miniature()[0], steps=10, cfg=1.0)
    )


def test_the_similarity_trigger_is_each_pages_own():
    book = story(5)
    model, calls = counted(patch({**SHARING, "AdaptiveCFG": {"cutoff_percent": 1.0, "similarity": 0.995}}))
    whole = ksampler(model, *book, steps=20)
    # All start guided, and none ends so.
    assert (calls[-20][0], calls[-1][0]) == (10, 5)
    for page in (2, 5):
        assert_equal(ksampler(model, *pick(*book, str(page)), steps=20), whole[page - 1 : page])


def test_a_neighbour_that_stops_its_guidance_changes_no_page():
    book = story(["Pip in the snow", *(f"Pip in the sea {page}" + " very" * 80 * (page % 2) for page in range(3))])
    patches = {**SHARING, "FreqTS": {}, "AdaptiveCFG": {"cutoff_percent": 1.0, "similarity": 0.998}}
    alone, together = (
        ksampler(patch(with_inputs(patches, "SharedAttention", pages_at_once=most)), *book, steps=16) for most in (1, 2)
    )
    assert_equal(together, alone)


@pytest.mark.parametrize(("sampler", "passes"), [("euler", 12), ("heun", 23)])
@pytest.mark.main_path
@pytest.mark.usefixtures("shallow")
def test_the_forecast_skips_its_share_of_steps(sampler, passes):
    model, calls = counted(patch({"StepForecast": {"skip": 0.5}}))
    ksampler(model, encode("a cat"), empty(1), steps=24, sampler_name=sampler)
    assert len(calls) == passes


@pytest.mark.usefixtures("shallow")
def test_the_report_says_when_the_forecast_skips_fewer_steps_than_asked():
    report = draw(patch({"StepForecast": {"skip": 0.7}}), encode("a cat"), empty(1), steps=14).report
    assert "Step Forecast skips 4 steps only, to leave 10 real ones." in report


@pytest.mark.parametrize("sampler", ["dpmpp_2m", "heun", "dpm_2", "uni_pc", "euler_cfg_pp"])
def test_the_forecast_suits_other_samplers(sampler):
    inputs = {"count": 1, "sampler_name": sampler, "steps": 40, **({"cfg": 1.0} if "cfg_pp" in sampler else {})}
    assert measures.psnr(ordinary(patch({"StepForecast": {}}), **inputs), ordinary(miniature()[0], **inputs)) > 25


@pytest.mark.parametrize("sampler", ["euler_ancestral", "dpmpp_2m_sde"])
def test_with_fresh_noise_the_forecast_gives_another_take_that_is_as_clean(sampler):
    def grain(latents):
        return latents.diff(dim=3).abs().median()

    plain, quick = (
        ordinary(model, sampler_name=sampler, steps=40) for model in (miniature()[0], patch({"StepForecast": {}}))
    )
    assert measures.grounds(quick) == ["forest"] * 2
    assert grain(quick) < 1.25 * grain(plain)


@pytest.mark.parametrize("prompt", ["story", "ordinary"])
@pytest.mark.main_path
def test_a_small_cache_budget_changes_no_page(prompt):
    inputs = {"steps": ENOUGH_STEPS, "sampler_name": "euler_ancestral"}
    job, patches = (story(3, 256), ALL_ON) if prompt == "story" else ((encode("a cat"), empty(3, 256)), {"FreqTS": {}})
    grouped = draw(patch(with_inputs(patches, "FreqTS", cache_megabytes=1)), *job, **inputs)
    assert "fewer pages at once" in grouped.report
    assert_equal(grouped.latents, draw(patch(patches), *job, **inputs).latents)


@pytest.mark.usefixtures("shallow")
def test_the_scores_and_the_schedule_each_change_the_selection():
    default = ordinary(patch({"FreqTS": {}}), steps=12)
    assert_differs(ordinary(patch({"FreqTS": {"score": "amplitude"}}), steps=12), default)
    assert_differs(ordinary(patch({"FreqTS": {"schedule": "beta(9, 3)"}}), steps=12), default)


@pytest.mark.parametrize("size", [(104, 80), (72, 136)])
@pytest.mark.main_path
def test_odd_grids(size):
    positive, _ = story()
    latent = {"samples": torch.zeros(3, 4, size[0] // 8, size[1] // 8)}
    assert ksampler(patch(ALL_ON), positive, latent, steps=ENOUGH_STEPS).isfinite().all()


def search(model, **inputs):
    prompt = {"positive": encode("a cat in the forest"), "negative": encode(""), "latent_image": empty(1)}
    return run_node("FreqTSSearch", model=model, **{**SAMPLING, **prompt, **inputs})


def test_the_search_returns_its_closest_trial_as_a_pasteable_schedule():
    inputs = {**SAMPLING, "positive": encode("a cat in the forest"), "negative": encode(""), "latent_image": empty(1)}
    trials = search_schedule(miniature()[0], 0.9, 4, **inputs)
    schedule, plot = search(miniature()[0], budget=0.9, trials=4)
    assert plot.shape == (1, 360, 960, 3)

    def drawn(patches):
        return draw(patch(patches), inputs["positive"], empty(1), cutoff_percent=1.0)

    plain, pasted = drawn({}).latents, [drawn({"FreqTS": {"schedule": str(trial.schedule)}}) for trial in trials]
    errors = [float((drawing.latents - plain).square().mean() / plain.square().mean()) for drawing in pasted]
    assert errors == pytest.approx([trial.error for trial in trials], rel=1e-3)
    assert len(set(errors)) == 4
    assert parse_schedule(schedule) == trials[errors.index(min(errors))].schedule
    assert all("10% less work" in drawing.report for drawing in pasted)


def test_the_search_moves_its_budget_to_the_steps_that_need_it():
    def error_of(schedule):
        """Only tokens left out of the late steps do harm."""
        return 1 - fmean(schedule.draw(30)[20:])

    layout = family_of(miniature()[0].model, "").layout
    flat, *others = Search(Selection(), layout, (32, 32), 30, 0.9).run(error_of, 8, seed=0)
    assert min(trial.error for trial in others) < 0.7 * flat.error
    assert all(trial.cost <= 0.9 for trial in others)


@pytest.mark.main_path
def test_the_search_can_be_cancelled():
    model, calls = counted(miniature()[0])

    def cancel(executor, *args, **kwargs):
        comfy.model_management.interrupt_current_processing(len(calls) == 25)
        return executor(*args, **kwargs)

    model.add_wrapper("diffusion_model", cancel)
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        search(model, budget=0.9)
    assert len(calls) == 25


def test_what_the_search_refuses_before_sampling(monkeypatch):
    model, calls = counted(miniature()[0])
    with refused("FreqTS Search", "out of reach", "raise it to 0.8"):
        search(model, budget=0.3)
    with refused("FreqTS Search", "fewer than 10 steps"):
        search(model, steps=4)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with refused("FreqTS Search needs the optuna package", "requirements.txt"):
        search(model, budget=0.9)
    assert rows(calls) == 0
