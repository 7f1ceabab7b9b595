"""Other packs' ControlNets, by imitations of the seams that they use."""

import comfy.controlnet
import nodes
import pytest
import torch

from samecast.host.compat.controlnet import with_hints
from samecast.miniature.studio import SHARING, encode, patch
from samecast.tests.support import (
    SMALL,
    assert_differs,
    assert_equal,
    ksampler,
    pick,
    refused,
    shallow_controlnet,
    story,
)

pytestmark = pytest.mark.usefixtures("shallow")
# Far too bright, since a random ControlNet hardly heeds its hint.
HINTS = 200 * torch.rand(3, 3, 4, 4, generator=torch.Generator().manual_seed(0))
HINTS = torch.nn.functional.interpolate(HINTS, SMALL).movedim(1, 3)


class Bound(comfy.controlnet.ControlNet):
    """Its method is stored on the object, so a shallow copy still calls the original."""

    def __init__(self):
        super().__init__(shallow_controlnet().control_model, load_device=torch.device("cpu"))
        self.get_control = self.own_control

    def own_control(self, *args):
        return super().get_control(*args)

    def copy(self):
        self.copy_to(new := type(self)())
        new.control_model_wrapped = self.control_model_wrapped
        return new


class Windowed(Bound):
    """As Advanced-ControlNet: it picks its hints by the last window that it was told of."""

    sub_idxs = None

    def own_control(self, *args):
        self.sub_idxs = args[-1].get("ad_params", {}).get("sub_idxs", self.sub_idxs)
        hints, self.cond_hint = self.cond_hint_original, None
        self.cond_hint_original = hints if self.sub_idxs is None else hints[self.sub_idxs]
        try:
            return super().own_control(*args)
        finally:
            self.cond_hint_original = hints


class ReferenceAdvanced(Bound):
    """It is known by its name."""


def drawn(book, *controls):
    prompts = book[0], encode("")
    for control, hints in controls:
        prompts = nodes.ControlNetApplyAdvanced().apply_controlnet(*prompts, control, hints, 3.0, 0.0, 1.0)
    return ksampler(patch(SHARING), prompts[0], book[1], prompts[1])


@pytest.mark.parametrize(("pages", "rows"), [("1-", [0, 1, 2]), ("3", [0, 1, 2]), ("2-3", [1, 2])])
def test_each_page_gets_its_own_hints_from_a_bound_control_and_from_the_stock_one_before_it(pages, rows):
    book, before = pick(*story(), pages), (shallow_controlnet(), HINTS.flip(1)[rows])
    ours = drawn(book, before, (Windowed(), HINTS[rows]))
    assert_equal(ours, drawn(book, before, (shallow_controlnet(), HINTS[rows])))
    assert_differs(ours, drawn(book, before, (Windowed(), HINTS[rows].roll(1, 0))))


def test_a_bound_control_that_takes_no_window_gets_each_pages_hints_too():
    book = pick(*story(), "2-3")
    assert_equal(drawn(book, (Bound(), HINTS)), drawn(book, (shallow_controlnet(), HINTS)))


def test_a_control_that_cannot_work_is_refused_for_the_true_cause():
    with refused("Reference ControlNet replaces", "Character's reference"):
        drawn(story(), (ReferenceAdvanced(), HINTS[:1]))


def test_a_windowed_control_can_patch_the_model_and_finds_each_pages_mask_at_its_hints_row():
    """LLLite works by patches, and Advanced-ControlNet has one window for its hints and its masks."""
    control, options = Windowed(), {}
    control.cond_hint_original = HINTS[1:]
    copy = control.copy()
    copy.mask_cond_hint_original = torch.arange(3.0).view(3, 1, 1)
    copy.get_control = lambda given: given["patches"].update(rows=given["ad_params"]["sub_idxs"])
    control.copy = lambda: copy
    # Page 3 of three, which is the second that was picked.
    with_hints(control, lambda size: [size - 1], 3).get_control(options)
    assert options == {"patches": {"rows": [1]}}
    assert copy.mask_cond_hint_original[1] == 2
