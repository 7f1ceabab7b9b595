"""Where each look comes from, and which of a line's words could be somebody else."""

import cProfile
import pstats

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from samecast.core.errors import SamecastError
from samecast.core.story.anchors import choose_anchors
from samecast.core.story.cast import add_character, add_place
from samecast.core.story.others import find_others
from samecast.core.story.story import parse_story
from samecast.tests.support import drawn_from, plan_of, refused

CAST = add_character(add_character((), "Pip", "a fox with a torn ear", "fox"), "Peep", "a chick", "chick")
CAST = add_place(add_character(CAST, "Al", "a mole", "mole"), "Attic", "a cosy attic")
WHO = st.sampled_from(["Pip", "Peep", "Al", "Pip and Peep", "Al and Pip", "Peep, Al and Pip"])
STAGING = ["", "runs", "from behind", "in the Attic", "[{} wears a hat]", "[{} wears a cape]", "[{} close]", "[take 2]"]
STAGING += ["[size 128x64]"]


def lines_with(tags):
    return st.builds(
        lambda who, tag, last: f"{who} {tag} {last}".format(*[who.split()[-1]] * 2), WHO, st.sampled_from(STAGING), tags
    )


UNTAGGED = lines_with(st.just(""))
ANY = lines_with(st.sampled_from(["", "[anchor]", "[anchor {}]"]))


def anchors(*lines, **options):
    chosen = choose_anchors(parse_story(CAST, "", "\n".join(lines)), 2, (), **options)
    return {str(look): indices for look, indices in chosen.by_look.items()}


def planned(lines, **options):
    try:
        return plan_of(CAST, "\n".join(lines), **options)
    except SamecastError as error:
        # Only tags for single characters can make a circle.
        assert "each take a look from the other" in str(error)
        assert "[anchor " in " ".join(lines)
        assume(False)


def test_only_tagged_pages_are_anchors_unless_the_pass_starts_from_pictures():
    lines = ["[nobody] a wood", "Peep and Pip", "Peep", "Pip and Peep"]
    assert anchors(*lines) == {}
    assert anchors(*lines, from_pages=True) == {"Peep": [2, 1], "Pip": [1, 3]}
    for from_pages in (False, True):
        assert anchors(*lines[:3], f"{lines[3]} [anchor]", from_pages=from_pages) == {"Peep": [3], "Pip": [3]}


@settings(max_examples=200)
@given(st.lists(ANY, min_size=1, max_size=5), st.lists(UNTAGGED, max_size=3), st.integers(1, 2), st.randoms())
def test_editing_moving_or_inserting_untagged_lines_changes_no_other_page(lines, added, views, random):
    # Like lines are told apart by their order, so each gets words of its own.
    lines = [f"{line} by {number} trees" for number, line in enumerate(lines)]
    edited = [line for line in lines if "[anchor" in line]
    for line in [*(line for line in lines if "[anchor" not in line and random.random() < 0.7), *added]:
        edited.insert(random.randint(0, len(edited)), line)
    assume(edited)

    def by_line(typed):
        plan, book = planned(typed, anchors=views)
        return {line: drawn_from(plan, book, page) for line, page in zip(typed, plan.pages, strict=True)}

    before, after = by_line(lines), by_line(edited)
    assert all(after[line] == before[line] for line in before.keys() & after.keys())


@settings(max_examples=300)
@given(st.lists(ANY, min_size=1, max_size=7), st.integers(1, 3), st.integers(1, 4), st.booleans())
def test_all_but_one_picture_of_each_character_reads_a_look_that_was_finished_before_it(lines, views, most, again):
    plan, _ = planned(lines, anchors=views, from_pictures=again)
    for name in {name for page in plan.pages for name in page.subjects}:
        showing = [picture for picture in plan.pictures if name in picture.subjects]
        assert sum(name not in [trait.name for trait in plan.reads[picture]] for picture in showing) == 1
    assert not (again and plan.portraits)
    batches = plan.batches(plan.pictures, lambda picture: picture.size, lambda batch: len(batch) <= most)
    turn = {picture: number for number, batch in enumerate(batches) for picture in batch}
    assert sum(map(len, batches)) == len(turn) == len(plan.pictures)
    assert all(turn[source] < turn[picture] for picture in plan.pictures for source in plan.sources(picture))
    assert all(len(batch) <= most and len({picture.size for picture in batch}) == 1 for batch in batches)


def portraits(cast, text, **job):
    plan, book = plan_of(cast, text, **job)
    return [drawn_from(plan, book, portrait) for portrait in plan.portraits]


def test_a_portrait_depends_on_its_character_and_the_seed_and_on_no_name_or_line():
    def fox(name="Pip", description="a fox", **inputs):
        return add_character(CAST[1:], name, description, "fox", **inputs)

    first = portraits(fox(), "Pip runs")
    assert portraits(fox("Kit")[-1:], "Kit naps [take 3] [seed 1] [size 128x64] [Kit close]") == first
    for other in (
        portraits(fox(take=1), "Pip"),
        portraits(fox(), "Pip", seed=1),
        portraits(fox("Pip", "one fox"), "Pip"),
    ):
        assert other[0][1] != first[0][1]
    assert portraits(fox(), "Pip [Pip wears his Red hat]") == portraits(fox(), "Pip [Pip wears a red hat]")


def test_two_with_one_description_get_portraits_of_their_own():
    first, second = portraits(add_character(CAST, "Ed", "A Mole", "mole"), "Al and Ed")
    assert first[1] != second[1]


@pytest.mark.parametrize("shape", [(1024, 1024), (1216, 832), (832, 1216), (1344, 768), (1536, 640)], ids=str)
def test_sdxls_shapes_have_one_size_of_portrait(shape):
    assert portraits(CAST, "Pip", size=(shape[1] // 8, shape[0] // 8))[0][2] == (128, 128)


def test_the_parts_of_a_story_agree_on_the_portrait_whatever_their_latents():
    usual, cover = "Pip runs", "Pip waves [size 128x64]"
    assert portraits(CAST, f"{usual}\n{cover}", size=(32, 32)) == portraits(CAST, f"{cover}\n{usual}")


def test_a_portrait_of_several_is_not_held_to_one_figure():
    for description, attempts in (("a duck", 3), ("three ducks", 1), ("a pair of ducks", 1), ("a two-headed duck", 3)):
        plan, book = plan_of(add_character((), "Di", description, "duck"), "Di", size=(32, 32), checked=True)
        (portrait,), (prompt,) = plan.portraits, book.story.portraits.values()
        assert (portrait.attempts, "solo" in prompt.text) == (attempts, attempts > 1)


@pytest.mark.parametrize("tag", ["", "[anchor]"])
def test_planning_a_book_with_an_outfit_for_every_page_takes_linear_work(tag):
    def calls(pages):
        with cProfile.Profile() as profile:
            plan, _ = plan_of(CAST, "\n".join(f"Pip [Pip wears hat {number}] {tag}" for number in range(pages)))
            plan.batches(plan.pictures, type, lambda batch: len(batch) <= 16)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(300) < 5.1 * calls(60)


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
def test_these_show_only_part_of_the_character(line):
    assert not parse_story(CAST, "", line).pages[0].whole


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


def test_a_page_can_be_one_characters_anchor_alone():
    assert anchors("Pip", "Peep", "Pip and Peep [anchor Peep]", "Pip sits") == {"Peep": [2]}
    plan, _ = plan_of(CAST, "Pip and Peep [anchor Pip]\nPeep and Pip [anchor]", anchors=2)
    assert [[source.label for source in plan.sources(page)] for page in plan.pages] == [["Page 2"], []]
    with refused("pages 1 and 2 each take a look from the other, so add [anchor"):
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
