"""What goes to the model together."""

import weakref

import comfy.model_patcher
import pytest
import torch

from samecast.dev.presets import PAPER_SHARING
from samecast.host.sampling.patch import patched
from samecast.host.steps.feature import Feature
from samecast.miniature.studio import SHARING, cast_of, draw, encode, miniature, patch
from samecast.tests.support import (
    LINES,
    assert_equal,
    counted,
    drawn_cat,
    ksampler,
    pick,
    referenced,
    rows_run,
    shallow_controlnet,
    stock,
    story,
    with_inputs,
)

pytestmark = [pytest.mark.main_path, pytest.mark.usefixtures("shallow")]
ONE_BY_ONE = with_inputs(SHARING, "SharedAttention", pages_at_once=1)
SMALL_CAT = drawn_cat()[..., ::2, ::2]


def batches(positive, latent, patches=SHARING):
    """For each batch, the rows of each model call in its last step. The pages must be those that run one by one."""
    (model, calls), steps = counted(patch(patches)), []

    def note(executor, *args, **kwargs):
        calls.clear()
        denoised = executor(*args, **kwargs)
        steps.append([shape[0] for shape in calls])
        return denoised

    model.add_wrapper("predict_noise", note)
    assert_equal(ksampler(model, positive, latent, steps=2), ksampler(patch(ONE_BY_ONE), positive, latent, steps=2))
    return steps[1::2]


def test_the_portraits_run_in_one_call_and_then_the_pages_of_each_length():
    lines = ["Pip and Bo [Pip left]", "Bo", "[nobody] the sea", "Bo and Pip" + " very" * 80, "Pip"]
    assert batches(*story(lines, cast=cast_of(Pip="cat", Bo="robot"))) == [[4], [8], [2]]


def test_an_anchor_is_finished_before_its_readers_whether_it_is_picked_or_not():
    book = story([LINES[0], LINES[1], f"{LINES[2]} [anchor]"])
    assert batches(*book) == batches(*pick(*book, "1-2")) == [[2], [4]]


@pytest.mark.parametrize("view", [SMALL_CAT, SMALL_CAT[..., 2:14]], ids=["same", "other"])
def test_references_take_no_row_in_any_step(view):
    assert batches(*story(3, cast=referenced(torch.cat([view, view.flip(3)])))) == [[6]]


def test_each_batch_is_finished_and_cached_before_the_next_begins(memory):
    cached, model = [], patch(with_inputs(SHARING, "SharedAttention", pages_at_once=2))
    with rows_run(lambda _: cached.append(memory.nbytes)):
        ksampler(model, *story(5, 64), steps=2)
    # Nothing, then the portrait, then two pages more each time.
    assert len(set(cached)) == 4


def test_a_layer_that_is_wholly_shared_reads_no_stale_memory():
    # This fills new tensors with NaN, as a GPU's recycled memory may be.
    torch.use_deterministic_algorithms(True)
    try:
        assert ksampler(patch(PAPER_SHARING), *story()).isfinite().all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_batchs_hints_go_when_it_is_finished():
    hints, alive, most = torch.rand(5, 128, 128, 3), weakref.WeakSet(), 0
    inputs = {"control_net": shallow_controlnet(), "image": hints, "strength": 1.0}
    positive, latent = story(5)

    class Counting(Feature):
        order = 25

        def allows(self, batch):
            return len(batch) <= 2

        def call(self, evaluation, inner):
            nonlocal most
            alive.add(evaluation.conds[0][0]["control"])
            most = max(most, len(alive))
            return inner(evaluation)

    model = patched(miniature()[0], "", {Counting: True})
    ksampler(model, stock("ControlNetApply", conditioning=positive, **inputs), latent, steps=2)
    assert most == 1


def test_a_prompt_for_an_area_reaches_the_pages_and_not_the_portrait():
    positive, latent = story(4)
    fish = stock("ConditioningSetArea", conditioning=encode("a fish"), width=64, height=64, x=0, y=0, strength=1.0)
    # The host runs the area first, in a call of its own.
    assert batches(fish + positive, latent) == [[2], [8, 8]]


@pytest.mark.parametrize(("room", "calls"), [(0.1, [[1, 1]] * 6), (2.9, [[2], [4], [4], [2]]), (5.9, [[2], [10]])])
def test_as_many_pages_run_at_once_as_the_hosts_estimate_allows(room, calls, monkeypatch):
    page = 1.5 * miniature()[0].model.memory_required([2, 4, 16, 16])
    monkeypatch.setattr(comfy.model_patcher.ModelPatcher, "get_free_memory", lambda *_: room * page)
    assert batches(*story(5)) == calls


def test_a_new_method_needs_only_its_own_feature():
    class EveryOtherStep(Feature):
        order = 25

        def start(self):
            self.notes.append("Every other step is held.")
            return self.may_save("Every Other Step")

        def evaluate(self, evaluation, inner):
            if evaluation.step % self.settings == 0:
                self.last = inner(evaluation)
            return self.last

    report = draw(patched(miniature()[0], "", {EveryOtherStep: 2}), *story(), steps=10, cutoff_percent=1.0).report
    assert "Drew pages 1-3, for about 50% less work than plain sampling." in report
    assert "Every other step is held." in report
