"""Pin never changes what a page is drawn from."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from samecast.core.errors import SamecastError
from samecast.core.output.pins import Take, pins_of, remove_pins, write_pins, write_takes
from samecast.core.output.result import Result
from samecast.core.story.cast import add_character
from samecast.core.story.pinned import HEADING
from samecast.core.story.story import parse_story
from samecast.tests.support import drawn_from, plan_of

CAST = add_character(add_character((), "Pip", "a fox", "fox", pronouns="she"), "Bo", "a bear", "bear", pronouns="he")
CAST = add_character(CAST, "Al", "a mole", "mole", pronouns="he")
TEXTS = [
    "Pip runs",
    "Bo sits",
    "Pip and Bo eat",
    "Al, Bo and Pip",
    "She hugs Al",
    "CU Pip",
    "[look down] Pip",
    "[Bo]naps #Zzz",
    "Pip [seed 1]up",
]
TAGS = ["", "", "[anchor]", "[anchor Pip] [with Pip]", "[Bo left, with Bo]", "[take 2]", "[no Bo]", "[caption a, b]"]
FORMS = ["{} {}", "{} {}", "3. {} {} // note", "| 1 | {} {} | 3s", "## {} {}"]
LINES = st.builds(str.format, st.sampled_from(FORMS), st.sampled_from(TEXTS), st.sampled_from(TAGS))


# As release 0.2.0 pinned a story.
PINNED = f"""Pip runs [seed 1]
Pip and Bo eat [seed 2]

{HEADING}
[look Pip] Pip runs [seed 1]
[look Pip and Bo] Pip and Bo eat [seed 2]"""


def run(text, seed, anchors=1, cast=CAST):
    plan, book = plan_of(cast, text, anchors, seed=seed)
    return Result(torch.empty(0), book, plan, seed=seed)


def pictures(result):
    return [drawn_from(result.plan, result.book, page) for page in result.plan.pages]


@settings(max_examples=150)
@given(st.lists(LINES, min_size=1, max_size=6), st.integers(1, 3))
def test_pinning_changes_no_picture_and_holds_each_seed(lines, anchors):
    text = "\n".join(lines)
    try:
        first = run(text, 0, anchors)
    except SamecastError:
        assume(False)
    pinned, seeds, found = write_pins(text, first.book.story, pins_of(first))
    second = run(pinned, 0, anchors)
    assert (pictures(second), found, len(pinned.splitlines())) == (pictures(first), len(lines), len(lines))
    assert [page.seed for page in run(pinned, 1, anchors).plan.pages] == [page.seed for page in first.plan.pages]
    assert write_pins(pinned, second.book.story, pins_of(second))[0] == pinned
    assert pictures(run(remove_pins(pinned, second.book.story, seeds), 0, anchors)) == pictures(first)


@pytest.mark.parametrize("anchors", [1, 2])
def test_a_pinned_look_outlives_its_page_and_the_samplers_seed(anchors):
    first = run(PINNED, 0, anchors)
    assert not first.plan.portraits
    assert pictures(run(PINNED.partition("\n")[2], 1, anchors)) == pictures(first)[1:]
    assert remove_pins(PINNED, first.book.story, ["1", "2"]) == "Pip runs\nPip and Bo eat"


@pytest.mark.parametrize(("gone", "looks"), [(0, [(1, ("Bo",))]), (1, [(0, ("Pip",)), (1, ("Pip",))])])
def test_the_pinned_look_of_one_who_has_left_the_cast_is_no_page(gone, looks):
    text = PINNED if gone else PINNED.replace("Pip runs [seed 1]\n", "Bo runs\n", 1)
    story = parse_story(tuple(member for member in CAST if member is not CAST[gone]), "", text)
    assert (story.count, list(story.looks)) == (2, looks)
    assert "look" not in remove_pins(text, story, [])


def test_a_tag_cannot_overrule_a_pinned_look_and_says_so():
    story = parse_story(CAST, "", "Pip runs [anchor]\n[look Pip] Pip sits")
    assert [page.label for page in story.pages] == ["Page 1", "The pinned look on line 2"]
    assert "whose look is pinned" in story.pages[0].doubts[0]


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("Pip runs [Take=1]", "Pip runs [take 2]"),
        ("Pip runs [Pip left, take 1]", "Pip runs [Pip left, take 2]"),
        ("Pip runs // liked [take 1] too", "Pip runs [take 2] // liked [take 1] too"),
    ],
)
def test_keeping_a_take(line, kept):
    assert write_takes(line, parse_story(CAST, "", line), [Take("Pip runs", 0, 2)]) == (kept, 1)
