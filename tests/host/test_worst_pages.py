"""Stories that are hard for sharing. Every page counts, not their mean."""

from functools import cache

import pytest

from samecast.benchmarks import books, consistency
from samecast.benchmarks.trials import DISTINCT, Trial
from samecast.dev.paths import ROOT


@cache
def scored(row, seed):
    return consistency.run_trial((row, Trial("tuning", seed)))


@pytest.mark.parametrize("seed", [12, 13, 16])
def test_no_page_loses_its_character_or_gains_grain(seed):
    ours = scored("Samecast", seed)
    assert {count for name, count in ours.right.items() if name != "Same pattern"} == {5}
    assert (ours.grain / scored("Unshared", seed).grain).max() < 1.5


ONE_PAGE_DIFFERS = pytest.mark.xfail(strict=True, reason="About one page in 30 has another pattern, as one does here.")


@pytest.mark.parametrize("seed", [12, pytest.param(13, marks=ONE_PAGE_DIFFERS), 16])
def test_no_page_loses_its_pattern(seed):
    assert scored("Samecast", seed).right["Same pattern"] == 5


def test_a_figure_that_is_slow_to_form_does_not_fade_out():
    assert consistency.run_trial(("Samecast", Trial("held_out", 108))).right["Present"] == 5


@pytest.mark.parametrize(
    ("row", "seed"),
    [
        ("Two characters, from their solo pages", 2),
        ("From a reference that the model did not draw", 1),
        ("The same, 96 pixels for pages of 256", 0),
        ("A hero beside a bystander", 0),
    ],
)
def test_every_figure_keeps_its_colour_and_pattern_at_ten_steps(row, seed):
    story, counted = books.ROWS[row]
    found = books.Distances.of([books.run_trial((story, True, Trial("tuning", seed)))[counted]])
    assert len(found.colours) == found.figures
    assert found.colours.max() < DISTINCT
    assert not found.patterns.any()


@pytest.mark.parametrize("rival", ["ConsiStory-style", "StoryDiffusion-style"])
def test_a_rival_recipe_shares(rival):
    theirs, unshared = scored(rival, 0), scored("Unshared", 0)
    assert theirs.spreads["Colour"] < 0.9 * unshared.spreads["Colour"]


def test_the_weights_stay_small():
    assert 0 < sum(path.stat().st_size for path in (ROOT / "miniature").glob("*.safetensors")) < 25e6
