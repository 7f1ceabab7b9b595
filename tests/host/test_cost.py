"""Counts, not times. The speed benchmark has the whole tables."""

import pytest
import torch

from samecast.benchmarks.harness import PeakMemory
from samecast.benchmarks.sdxl_cost import Meter
from samecast.dev import presets
from samecast.dev.random_models import random_model
from samecast.host.families.unet import read_layout
from samecast.miniature.studio import SHARING


@pytest.fixture(scope="module")
def flops():
    meter = Meter(timed=False)
    return lambda preset, pages=5: meter.story(preset, 50, pages, 1024).amount


def test_sharing_and_the_presets_on_the_real_sdxl_unet(flops):
    plain = flops(presets.PLAIN)
    assert plain < flops(presets.Preset(SHARING)) <= 1.05 * plain
    assert plain / flops(presets.BALANCED) >= 2
    assert plain / flops(presets.FAST) >= 3


def test_the_reports_estimate_agrees_with_pytorchs_counter(flops):
    layout, size = read_layout(random_model("SDXL", filled=False).model, ""), (128, 128)
    assert 100 * layout.flops(size) == pytest.approx(flops(presets.PLAIN, 1), rel=0.01)
    pruned = flops(presets.Preset(presets.PAPER_PRUNING), 1)
    assert 100 * layout.flops(size, 0.5) == pytest.approx(pruned, rel=0.01)
    selected = flops(presets.Preset({"FreqTS": {}}), 1)
    assert 48 * layout.flops(size) + 52 * layout.flops(size, selection=(0.2, 0.125)) == pytest.approx(
        selected, rel=0.01
    )


def test_peak_memory_counts_what_is_alive_at_once():
    older = torch.zeros(1000)
    with PeakMemory() as memory:
        for _ in range(3):
            kept = older.view(10, 100) + 1
            del kept
    assert memory.peak == 4000
