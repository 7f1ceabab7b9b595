"""Saving and loading a book's folder."""

import itertools
import json
import os

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from samecast.core.saved.book import Origin, load_pages, save_pages
from samecast.core.saved.files import book_folder
from samecast.core.saved.pictures import Finish
from samecast.core.story.cast import add_character
from samecast.core.story.story import parse_story
from samecast.tests.support import refused

CAST = add_character(add_character((), "Pip", "a fox", "fox"), "../Bo", "a bear", "bear", aliases="Bo")
LINES = ["Pip runs", "Bo sits", "Pip and Bo eat"]
DRAFT, RETOUCH = Origin(seed=0), Origin(Finish.RETOUCHED)


def story(lines):
    return parse_story(CAST, "", "\n".join(lines))


def save(folder, lines, greys, origin=DRAFT):
    pictures = [(at, Image.new("RGB", (8, 8), (grey,) * 3)) for at, grey in enumerate(greys) if grey]
    return save_pages(folder, story(lines), pictures, origin, {"workflow": '{"title": "Zoë 猫"}'})


def load(folder, lines):
    return [picture.getpixel((0, 0))[0] for picture in load_pages(folder, story(lines), range(len(lines)))]


def greys_in(folder, pattern):
    return sorted(Image.open(path).getpixel((0, 0))[0] for path in folder.glob(pattern))


def test_the_format_of_version_1(tmp_path):
    save(tmp_path, ["Pip runs [Pip left] [take 2]", "Bo sits [seed 7]"], [10, 20])
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")) == [
        "page-001-f3ce152b.png",
        "page-002-ee10e1d9.png",
        "portraits/Pip.png",
        "portraits/_Bo.png",
        "samecast-book.json",
    ]
    assert json.loads((tmp_path / "samecast-book.json").read_bytes()) == {
        "version": 1,
        "seeds": {"ee10e1d9": ["7"], "f3ce152b": ["2934263969"]},
    }
    (first,) = tmp_path.glob("page-001-*")
    assert Image.open(first).info == {"workflow": '{"title": "Zoë 猫"}', "samecast": "drawn b661742ad2395d44"}
    (tmp_path / "samecast-book.json").write_text('{"version": 2}')
    with refused("newer Samecast"):
        load(tmp_path, LINES)


def test_a_new_drawing_keeps_the_earlier_one_and_rounding_is_no_new_drawing(tmp_path):
    for greys in ([10, 20, 30], [11, 50, 30], [10, 60, 30]):
        saved = save(tmp_path, LINES, greys)
    assert (saved.written, load(tmp_path, LINES)) == ([2], [10, 60, 30])
    assert greys_in(tmp_path, "earlier/page-*") == [20, 50]
    assert greys_in(tmp_path, "portraits/*") == [10, 60]


def test_pages_follow_their_lines(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    moved = [LINES[2], "1. PIP RUNS [caption Go] [anchor]"]
    assert load(tmp_path, moved) == [30, 10]
    assert "The old page 2 went into unused" in save(tmp_path, moved, []).report("it")
    assert [greys_in(tmp_path, f"page-00{number}-*") for number in (1, 2, 3)] == [[30], [10], []]
    assert load(tmp_path, LINES) == [10, 20, 30]


def edit_elsewhere(folder, keep_notes):
    (path,) = folder.glob("page-002-*")
    notes = PngInfo()
    for name, text in Image.open(path).info.items() if keep_notes else ():
        notes.add_text(name, text)
    Image.new("RGBA", (16, 16), (99, 99, 99, 255)).save(path, pnginfo=notes)


@pytest.mark.parametrize(
    "retouch",
    [
        lambda folder: save(folder, LINES, [0, 99], RETOUCH),
        lambda folder: save(folder, LINES, [0, 99], Origin(Finish.WORKED, 0)),
        lambda folder: edit_elsewhere(folder, keep_notes=True),
        lambda folder: edit_elsewhere(folder, keep_notes=False),
    ],
    ids=["repainted", "upscaled in the graph", "edited", "edited and stripped"],
)
@pytest.mark.parametrize("changed", ["Bo naps", "Bo sits [take 2]", "Bo sits [seed 7]", "Bo sits [Bo left]"])
def test_a_retouched_page_stays_until_its_line_or_take_changes(tmp_path, retouch, changed):
    save(tmp_path, LINES, [10, 20, 30])
    retouch(tmp_path)
    saved = save(tmp_path, LINES, [40, 50, 60], Origin(seed=1))
    assert "Kept the retouched page 2" in saved.report("it")
    pinned = [f"{line} [seed {page.seed(1)}]" for line, page in zip(LINES, story(LINES).pages, strict=True)]
    assert load(tmp_path, pinned) == [40, 99, 60]
    assert load(tmp_path, [f"{LINES[1]} [seed {story(LINES).pages[1].seed(0)}]"]) == [99]

    lines = [LINES[0], changed, LINES[2], "Pip is new"]
    with refused("page 4 is missing", "page 2 is outdated"):
        load(tmp_path, lines)
    assert "page 4 is missing" in save(tmp_path, lines, [0, 70]).report("it")
    assert load(tmp_path, lines[:3]) == [40, 70, 60]
    assert load(tmp_path, pinned) == [40, 99, 60]


def test_the_same_retouch_is_not_done_to_its_own_result(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    save(tmp_path, LINES, [40], RETOUCH._replace(recipe="a"))
    assert "already done" in save(tmp_path, LINES, [50], RETOUCH._replace(recipe="a")).report("it")
    assert load(tmp_path, LINES)[0] == 40
    save(tmp_path, LINES, [60], RETOUCH._replace(recipe="b"))
    assert load(tmp_path, LINES)[0] == 60


def test_a_page_that_another_program_saved_in_16_bits(tmp_path):
    save(tmp_path, LINES[:1], [10])
    Image.new("I;16", (8, 8), 100 * 257).save(next(tmp_path.glob("page-*")))
    assert load(tmp_path, LINES[:1]) == [100]


def test_like_lines_go_by_their_seeds(tmp_path):
    lines = ["Pip naps", "Pip naps"]
    save(tmp_path, lines, [10, 20])
    assert load(tmp_path, lines) == [10, 20]
    assert next(load_pages(tmp_path, story(["Pip naps [take 2]", "Pip naps"]), [1])).getpixel((0, 0))[0] == 20
    assert load(tmp_path, [f"Pip naps [seed {story(lines).pages[1].seed(0)}]"]) == [20]


def test_another_take_waits_for_its_tag(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    for _ in range(2):
        save(tmp_path, LINES, [0, 70], Origin(seed=0, take=2))
    assert greys_in(tmp_path, "unused/*") == [70]
    assert load(tmp_path, LINES) == [10, 20, 30]
    assert load(tmp_path, ["Bo sits [take 2]"]) == [70]


def test_a_damaged_page_is_named_and_drawn_again(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    for path in (*tmp_path.glob("page-003-*"), tmp_path / "samecast-book.json"):
        path.write_bytes(path.read_bytes()[:40])
    with refused("page 3", "damaged"):
        load(tmp_path, LINES)
    save(tmp_path, LINES, [10, 20, 30])
    assert load(tmp_path, LINES) == [10, 20, 30]


def test_a_stop_between_any_two_changes_to_the_folder_leaves_the_book_whole(tmp_path, monkeypatch):
    class Stop(BaseException):
        pass

    def stopping(function, left):
        def call(*args):
            if next(left) == 0:
                raise Stop
            return function(*args)

        return call

    moved = [*reversed(LINES), "Pip is new"]
    for count in itertools.count():
        folder, left = tmp_path / str(count), itertools.count(count, -1)
        save(folder, LINES, [10, 20, 30])
        with monkeypatch.context() as stops:
            for name in ("replace", "rename", "fsync"):
                stops.setattr(os, name, stopping(getattr(os, name), left))
            try:
                save(folder, moved, [40, 30, 20, 77])
                break
            except Stop:
                pass
        assert all(grey in (old, old + 10) for grey, old in zip(load(folder, LINES), (10, 20, 30), strict=True))
        save(folder, moved, [40, 30, 20, 77])
        assert load(folder, moved) == [40, 30, 20, 77]
        assert {10, 20, 30} <= {*greys_in(folder, "earlier/page-*")}
    assert count > 10


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "/etc", "C:\\books", "..", "", " ", "a//b", "CON", "a?", "x" * 300]
)
def test_a_books_name_cannot_leave_the_output_folder(tmp_path, name):
    with refused("Save Pages", "cannot be a folder"):
        book_folder(tmp_path, name, "Save Pages")


def test_a_books_name_as_people_type_it(tmp_path):
    (tmp_path / "out" / "Zoë" / "Book 1").mkdir(parents=True)
    for typed in ("zoë/book 1", " Zoe\u0308\\BOOK\xa01/\r\n", '"Zoë / Book 1"'):
        assert book_folder(tmp_path / "out", typed, "") == tmp_path / "out" / "Zoë" / "Book 1"
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    with refused("leads out"):
        book_folder(tmp_path / "out", "link", "")
