"""A run that ends early leaves the model as it was, and leaves none of our tensors behind."""

import gc
import weakref

import comfy.model_management
import pytest
import torch

from samecast.core.speed.freqts.caches import StackPass
from samecast.host.features.sharing import SharedAttention
from samecast.miniature.studio import draw, encode, miniature, patch
from samecast.tests.support import ALL_ON, ALL_ON_GUIDED, ENOUGH_STEPS, empty, ksampler, story, with_inputs

pytestmark = [pytest.mark.main_path, pytest.mark.usefixtures("shallow")]


@pytest.fixture
def our_tensors(monkeypatch):
    """Weak references to all the keys that go to the device, and to FreqTS's caches. The cycle collector is off."""
    references = []
    attend, leave = SharedAttention._attend, StackPass.leave

    def attended(self, *args):
        out = attend(self, *args)
        references.extend(map(weakref.ref, self._on_device.values()))
        return out

    def left(self, out):
        references.extend(weakref.ref(cache.residual) for cache in self.caches)
        return leave(self, out)

    monkeypatch.setattr(SharedAttention, "_attend", attended)
    monkeypatch.setattr(StackPass, "leave", left)
    gc.disable()
    yield references
    gc.enable()


# The pictures from before the first fault.
BEFORE = {}


def hooks():
    return [(len(module._forward_hooks), len(module._forward_pre_hooks)) for module in miniature()[0].model.modules()]


def cancel():
    comfy.model_management.interrupt_current_processing()


def run_out_of_memory():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("fault", [cancel, run_out_of_memory])
@pytest.mark.parametrize(("at_once", "layer"), [(0, 1), (0, 15), (0, 32), (0, 57), (1, 68), (1, 87)])
def test_a_fault_in_any_layer_leaves_nothing_behind(fault, layer, at_once, our_tensors):
    book, stock_job = story(), (miniature()[0], encode("a cat"), empty(1))
    model, hooks_before = patch(with_inputs(ALL_ON_GUIDED, "SharedAttention", pages_at_once=at_once)), hooks()
    if at_once not in BEFORE:
        BEFORE[at_once] = ksampler(*stock_job), ksampler(model, *book, steps=ENOUGH_STEPS)
    stock_before, ours_before = BEFORE[at_once]
    layers = iter(range(1, 10_000))

    def strike(out, options):
        if next(layers) == layer:
            fault()
        return out

    failing = model.clone()
    failing.set_model_attn1_output_patch(strike)
    # The error is kept, with its traceback, as the server keeps it while it reports.
    with pytest.raises((comfy.model_management.InterruptProcessingException, torch.OutOfMemoryError)) as error:
        ksampler(failing, *book, steps=ENOUGH_STEPS)
    assert error.tb
    # Nothing is kept before the first layer.
    assert our_tensors or layer == 1
    assert sum(reference() is not None for reference in our_tensors) == 0
    assert hooks() == hooks_before
    assert torch.equal(ksampler(*stock_job), stock_before)
    assert torch.equal(ksampler(model, *book, steps=ENOUGH_STEPS), ours_before)


def test_what_we_hold_is_flat_in_pages_and_freed(our_tensors):
    def peak(pages):
        most = 0

        def look(executor, *args, **kwargs):
            nonlocal most
            our_tensors[:] = [reference for reference in our_tensors if reference() is not None]
            most = max(most, len({id(reference()) for reference in our_tensors}))
            return executor(*args, **kwargs)

        model = patch({**ALL_ON, "FreqTS": {"cache_megabytes": 1}, "SharedAttention": {"pages_at_once": 2}})
        model.add_wrapper("diffusion_model", look)
        draw(model, *story([f"Pip {number}" for number in range(pages)], 128), steps=10)
        assert not any(reference() is not None for reference in our_tensors)
        return most

    assert peak(20) == peak(4) > 0


def test_a_finished_run_leaves_no_cycle_that_holds_the_model(our_tensors):
    model = patch(ALL_ON)
    draw(model, *story(), steps=ENOUGH_STEPS)
    ksampler(miniature()[0], encode("a cat"), empty(1))
    held, model = weakref.ref(model), None
    assert held() is None
