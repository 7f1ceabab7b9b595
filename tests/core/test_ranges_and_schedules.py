import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samecast.core.errors import SamecastError
from samecast.core.speed.freqts.schedule import BetaSchedule, parse_schedule
from samecast.core.story.ranges import parse_pages
from samecast.tests.support import refused


@pytest.mark.parametrize(
    ("text", "pages"),
    [
        ("17", [17]),
        ("1-3", [1, 2, 3]),
        ("5, 2", [2, 5]),
        ("1 – 2;\xa02 4,\r\n", [1, 2, 4]),
        ("19-", [19, 20]),
        ("２，３", [2, 3]),
    ],
)
def test_ranges(text, pages):
    assert list(parse_pages(text, 20)) == pages


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "no pages"),
        ("0", "from 1 to 20"),
        ("3-999999999", "from 1 to 20"),
        ("21-", "from 1 to 20"),
        ("5-2", "write 2-5"),
        ("two", "like 17"),
    ],
)
def test_bad_ranges(text, phrase):
    with refused("Pick Pages", phrase):
        parse_pages(text, 20)


@settings(max_examples=300)
@given(st.text("0123456789-, ²٣x", max_size=12) | st.text(max_size=6))
def test_any_range_gives_pages_or_our_own_error(text):
    with contextlib.suppress(SamecastError):
        pages = parse_pages(text, 20)
        assert pages
        assert list(pages) == sorted(set(pages) & set(range(1, 21)))


@pytest.mark.parametrize("text", ["beta(2, 5) beta(1.5, 9)", ' "Beta (2.0,5),\r\nBETA(1.5,\xa09e0)" '])
def test_a_stored_schedule_keeps_its_meaning(text):
    assert parse_schedule(text) == BetaSchedule(((2, 5), (1.5, 9)))


def test_draws_follow_the_knots():
    draws = parse_schedule("beta(900, 100) beta(100, 900)").draw(11)
    assert draws == pytest.approx([0.9 - 0.08 * step for step in range(11)], abs=0.05)
    assert parse_schedule(" \n") is None


@pytest.mark.parametrize(
    "text", ["0.3", "beta(2)", "beta(2, 5) and", "beta(0, 1)", "beta(-1, 1)", "beta(1e999, 1)", "beta(2,5, 3,5)", ","]
)
def test_bad_schedules(text):
    with refused("FreqTS Selector", "beta(2, 5)"):
        parse_schedule(text)


shapes = st.floats(0.001, 10_000).map(lambda value: float(f"{value:.4g}"))


@given(st.lists(st.tuples(shapes, shapes), min_size=1, max_size=5))
def test_a_schedule_survives_being_pasted(knots):
    schedule = BetaSchedule(tuple(knots))
    assert parse_schedule(str(schedule)) == schedule
    assert all(0 <= draw <= 1 for draw in schedule.draw(20))


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(["beta(", "1", "0", ".", ",", ")", "e", "-", " ", "٣"]) | st.text(max_size=2)).map("".join)
)
def test_any_schedule_text_gives_a_schedule_or_our_own_error(text):
    with contextlib.suppress(SamecastError):
        schedule = parse_schedule(text)
        assert schedule is None or len(schedule.draw(3)) == 3
