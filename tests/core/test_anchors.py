"""Which pages set a look, and which of a line's words could be somebody else."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from samecast.core.errors import SamecastError
from samecast.core.story.anchors import Candidate, choose_anchors, running_order
from samecast.core.story.cast import add_character
from samecast.core.story.others import find_others
from samecast.core.story.story import parse_story

CAST = add_character(add_character((), "Pip", "a fox with a torn ear", "fox"), "Peep", "a chick", "chick")
NAMES = st.sets(st.sampled_from("abcd"))
PAGES = st.lists(
    st.builds(lambda names, tagged, whole: Candidate(names, names & tagged, whole), NAMES, NAMES, st.booleans()),
    max_size=9,
)


def anchors(*lines):
    return choose_anchors(parse_story(CAST, "", "\n".join(lines)).candidates, 2)


def test_anchors_are_tagged_pages_or_else_the_first_solo_ones():
    lines = ["[nobody] a wood", "Peep and Pip", "Peep", "Pip and Peep"]
    assert anchors(*lines) == {"Peep": [2, 1], "Pip": [1, 3]}
    assert anchors(*lines[:3], f"{lines[3]} [anchor]") == {"Peep": [3], "Pip": [3]}


@pytest.mark.parametrize(
    "line",
    [
        "A close-up of Pip",
        "CLOSE‑UP: Pip",
        "closeup, Pip",
        "ECU Pip blinks",
        "Pip’s paw on the latch",
        "Pip, from_behind",
        "Pip seen from behind, at the gate",
        "(back view:1.2) Pip",
        "Pip with his back to us",
        "Pip in the distance",
        "Pip's silhouette",
        "Pip hides under the bed",
        "Pip up close",
        "the back of Pip",
        "Pip turns his back",
    ],
)
def test_a_part_view_is_an_anchor_only_if_tagged_or_if_nothing_is_better(line):
    assert anchors(line, "Pip and Peep", "Pip runs")["Pip"] == [2, 1]
    assert anchors(line, "Pip runs")["Pip"] == [1, 0]
    assert anchors(f"{line} [anchor]", "Pip runs")["Pip"] == [0]


@pytest.mark.parametrize(
    "line",
    [
        "Pip jumps from behind a tree",
        "Pip closes up the shop",
        "Pip licks Pip's paw",
        "Pip comes back to the cupboard",
        "Pip sits [caption A close-up]",
        "Peep sings",
        "Pip's first day at school",
        "It's Pip's birthday",
        "Pip finds a hidden door",
        "Pip waves, a castle in the distance",
        "full-body portrait of Pip",
        "Pip sits in the shadow of an oak",
        "Pip jumps out from behind Peep",
        "Pip holds Peep's wing",
    ],
)
def test_these_show_the_whole_character(line):
    assert parse_story(CAST, "", line).pages[0].whole


def chosen_unless_circular(pages, count):
    try:
        return choose_anchors(pages, count)
    except SamecastError:
        # Tags for whole pages, which are all that 0.1.0 had, can make no circle.
        assert any(page.tagged and page.tagged != page.names for page in pages)
        assume(False)


@settings(max_examples=300)
@given(PAGES, st.integers(1, 3))
def test_anchors_run_before_their_readers(pages, count):
    chosen = chosen_unless_circular(pages, count)
    order = running_order(pages, chosen, ())
    assert sorted(order) == list(range(len(pages)))
    for name, own in chosen.items():
        assert [page for page in order if name in pages[page].names][: len(own)] == own


@settings(max_examples=300)
@given(PAGES, st.integers(1, 3))
def test_tagging_the_anchors_changes_none(pages, count):
    chosen = chosen_unless_circular(pages, count)
    pinned = [
        page._replace(tagged={*page.tagged, *(name for name in page.names if index in chosen[name])})
        for index, page in enumerate(pages)
    ]
    assert choose_anchors(pinned, count) == chosen


def test_a_page_can_be_one_characters_anchor_alone():
    assert anchors("Pip", "Peep", "Pip and Peep [anchor Peep]", "Pip sits") == {"Pip": [0, 3], "Peep": [2]}
    assert anchors("Pip and Peep", "Pip, Peep", "Peep and Pip [anchor Peep]") == {"Pip": [2, 0], "Peep": [2]}
    with pytest.raises(SamecastError, match=r"pages 1 and 2 each take a look from the other, so add \[anchor"):
        anchors("Pip and Peep [anchor Pip]", "Peep and Pip [anchor Peep]")


@pytest.mark.parametrize(
    ("line", "others"),
    [
        ("Pip wags his bushy tail", []),
        ("Pip, with a long bushy tail", []),
        ("Pip in a yellow raincoat", []),
        ("Pip puts on THE YELLOW RAINCOAT", []),
        ("Pip wears a sou'wester", []),
        ("Pip wearing a bear costume", []),
        ("Pip’s bushy tail", []),
        ("Pip rides his red bicycle", []),
        ("Pip with a long, bushy_tail", []),
        ("Pip with a red and white scarf", []),
        ("Pip with a top-hat", []),
        ("Pip puts on a sou'wester", []),
        ("a badger hands Pip a cake", ["badger hands", "cake"]),
        ("Pip meets the head chef", ["head chef"]),
        ("Pip and her puppies", ["puppies"]),
        ("Pip on a horse", ["horse"]),
        ("Pip hugs her mother", ["mother"]),
        ("Pip and his best friend", ["best friend"]),
        ("Pip plays with a badger in a top hat", ["badger"]),
        ("an owl wearing boots meets Pip", ["owl"]),
        ("Pip strokes the badger's tail", ["badger"]),
        ("two well-fed geese chase Pip and Pip hides", ["well-fed geese chase"]),
    ],
)
def test_a_characters_own_things_are_never_somebody_else(line, others):
    (page,) = parse_story(CAST, "a sketch", line).pages
    assert [page.prompt[start:end] for start, end in find_others(page.wording)] == others
