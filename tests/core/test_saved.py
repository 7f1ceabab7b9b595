"""Saving and loading a book's folder."""

import itertools
import json
import shutil

import pytest
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from samecast.core.book.book import Book, Prompt
from samecast.core.saved.files import book_folder
from samecast.core.saved.folder import Folder
from samecast.core.saved.keys import SAVE_PAGES, Settings
from samecast.core.saved.saving import Origin, save_pages
from samecast.core.saved.showing import contents_of, current
from samecast.core.saved.versions import Finish
from samecast.core.story.cast import add_character
from samecast.core.story.story import parse_story
from samecast.dev.paths import ROOT
from samecast.tests.support import killed_after, refused

CAST = add_character(add_character((), "Pip", "a fox", "fox"), "../Bo", "a bear", "bear", aliases="Bo")
LINES = ["Pip runs", "Bo sits", "Pip and Bo eat"]
RETOUCH = Origin(None, Finish.RETOUCHED)


def drawn(seed=0, sampler="a", finish=Finish.DRAWN):
    return Origin(Settings(SAVE_PAGES, sampler=sampler, seed=seed), finish, sampler)


DRAFT = drawn()


def book_of(lines, shown=None, cast=CAST, style="", **fields):
    story = parse_story(cast, style, "\n".join(lines))
    prompts = (Prompt(77, ()),) * (len(story.pages) + len(story.portraits))
    return Book(story, prompts, 77, tuple(shown or range(story.count)), size=(64, 64), **fields)


def save(folder, lines, greys, origin=DRAFT, **book):
    """Saves the pages that have a grey, and returns the report."""
    book = book_of(lines, [at for at, grey in enumerate(greys) if grey], **book)
    pictures = [Image.new("RGB", (8, 8), (grey,) * 3) for grey in greys if grey]
    saved = save_pages(Folder(folder, "Save Pages"), book, pictures, origin, {"workflow": '{"title": "Zoë 猫"}'})
    return " ".join(saved.report("it"))


def pictures(folder, lines, **book):
    folder, book = Folder(folder, "Load Pages"), book_of(lines, **book)
    versions = current(contents_of(folder, book), book.shown)
    return [folder.picture(version, f"Page {index + 1}") for index, version in versions.items()]


def load(folder, lines, **book):
    return [picture.getpixel((0, 0))[0] for picture in pictures(folder, lines, **book)]


def greys_in(folder, pattern="page-*"):
    return [Image.open(path).getpixel((0, 0))[0] for path in sorted(folder.glob(pattern))]


def pinned(lines, seed=0):
    return [f"{line} [seed {page.seed(seed)}]" for line, page in zip(lines, book_of(lines).story.pages, strict=True)]


def test_the_format_of_version_2(tmp_path):
    """A change to a key would outdate every page that users have."""
    save(tmp_path, ["Pip runs [Pip left] [take 2]", "Bo sits [seed 7]"], [10, 20])
    record = json.loads((tmp_path / "samecast-book.json").read_bytes())
    key = record["lines"][0]["key"]
    assert (key["words"], key["looks"], key["seed"]) == ("b6a7d4cad81b", "5b15c69d5256", 2934263969)
    first, second = (line["version"] for line in record["lines"])
    top = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png") if "versions" not in path.parts]
    assert sorted(top) == [f"page-001-{first}.png", f"page-002-{second}.png", "portraits/Pip.png", "portraits/_Bo.png"]
    assert Image.open(tmp_path / "versions" / f"page-001-{first}.png").info == {"workflow": '{"title": "Zoë 猫"}'}
    (tmp_path / "samecast-book.json").write_text('{"version": 3}')
    with refused("newer Samecast"):
        load(tmp_path, LINES)


def test_a_new_drawing_keeps_the_earlier_one_and_rounding_is_no_new_drawing(tmp_path):
    for greys in ([10, 20, 30], [11, 50, 30], [10, 60, 30]):
        report = save(tmp_path, LINES, greys)
    assert (report, load(tmp_path, LINES)) == ("Saved page 2 in it.", [10, 60, 30])
    assert sorted(greys_in(tmp_path, "versions/page-*")) == [10, 20, 30, 50, 60]
    assert greys_in(tmp_path, "portraits/*") == [10, 20]


def test_pages_follow_their_lines_through_moves_captions_pins_and_renames(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    moved = [LINES[2], "1. PIP RUNS [caption Go]"]
    assert load(tmp_path, moved) == [30, 10]
    assert save(tmp_path, moved, [30, 10]) == "No page of it has changed."
    assert greys_in(tmp_path) == [30, 10]
    assert load(tmp_path, pinned(LINES)) == [10, 20, 30]
    renamed = add_character(add_character((), "Kit", "a fox", "fox"), "Bo", "a bear", "bear")
    assert load(tmp_path, [line.replace("Pip", "Kit") for line in LINES], cast=renamed) == [10, 20, 30]


def edit_elsewhere(folder, keep_notes=False, grey=99):
    (path,) = folder.glob("page-002-*")
    notes = PngInfo()
    for name, text in Image.open(path).info.items() if keep_notes else ():
        notes.add_text(name, text)
    Image.new("RGBA", (16, 16), (grey, grey, grey, 255)).save(path, pnginfo=notes)


@pytest.mark.parametrize(
    "retouch",
    [
        lambda folder: save(folder, LINES, [0, 99], RETOUCH),
        lambda folder: save(folder, LINES, [10, 99, 30], drawn(finish=Finish.WORKED)),
        lambda folder: save(folder, LINES, [0, 99], drawn(sampler="guided")),
        lambda folder: edit_elsewhere(folder, keep_notes=True),
        edit_elsewhere,
    ],
    ids=["repainted", "upscaled in the graph", "drawn in a side graph", "edited", "edited and stripped"],
)
@pytest.mark.parametrize("changed", ["Bo naps", "Bo sits [take 2]", "Bo sits [seed 7]", "Bo sits [Bo left]"])
def test_a_retouched_page_stays_until_its_key_changes_and_comes_back_with_it(tmp_path, retouch, changed):
    save(tmp_path, LINES, [10, 20, 30])
    retouch(tmp_path)
    assert "Kept the retouched page 2" in save(tmp_path, LINES, [10, 20, 30])
    assert load(tmp_path, pinned(LINES)) == greys_in(tmp_path) == [10, 99, 30]

    lines = [LINES[0], changed, LINES[2], "Pip is new"]
    with refused("page 2 is outdated, since the", "page 4 is missing"):
        load(tmp_path, lines)
    assert "page 4 is missing" in save(tmp_path, lines, [0, 70])
    assert greys_in(tmp_path) == [10, 70, 30]
    assert "Page 2 went back to" in save(tmp_path, LINES, [10, 20, 30])
    assert greys_in(tmp_path) == [10, 99, 30]


ROBOT = add_character(add_character((), "Pip", "a robot", "robot"), "Bo", "a bear", "bear")


@pytest.mark.parametrize(
    ("change", "said"),
    [({"cast": ROBOT}, "pages 1 and 3 are outdated"), ({"style": "ink"}, "pages 1-3 are outdated")],
)
def test_a_description_or_the_style_outdates_its_pages_and_new_ones_replace_their_retouches(tmp_path, change, said):
    save(tmp_path, LINES, [10, 20, 30])
    save(tmp_path, LINES, [99], RETOUCH)
    with refused(said, "the style or a description changed", "[keep]"):
        load(tmp_path, LINES, **change)
    assert "The retouches of page 1 are no longer shown" in save(tmp_path, LINES, [40, 20, 60], **change)
    assert load(tmp_path, LINES, **change) == [40, 20, 60]
    assert load(tmp_path, LINES) == [99, 20, 30]


def test_keep_holds_a_page_through_any_change_and_through_a_cut_that_is_undone(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    edit_elsewhere(tmp_path)
    for number, lines in enumerate(
        [
            [LINES[0], "Bo sits down [keep]", LINES[2]],
            ["Pip is new", LINES[2], "Something else for Bo [keep]"],
            ["Pip is newer"],
            ["Something else for Bo [KEEP] [take 3]", "Pip is newer"],
        ]
    ):
        save(tmp_path, lines, [50] * len(lines), drawn(seed=number + 1), cast=ROBOT)
        assert load(tmp_path, lines, cast=ROBOT) == [99 if "[k" in line.lower() else 50 for line in lines]
    with refused("page 1 is outdated"):
        load(tmp_path, ["Something else for Bo"], cast=ROBOT)


def test_the_same_retouch_is_not_done_to_its_own_result(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    save(tmp_path, LINES, [40], RETOUCH._replace(recipe="a"))
    save(tmp_path, LINES, [60], RETOUCH._replace(recipe="b"))
    assert "already done" in save(tmp_path, LINES, [50], RETOUCH._replace(recipe="a"))
    assert load(tmp_path, LINES)[0] == 60


def test_a_page_is_loaded_as_the_other_program_showed_it(tmp_path):
    save(tmp_path, LINES[:1], [10])

    def loaded(picture, **notes):
        picture.save(next(tmp_path.glob("page-*")), **notes)
        return pictures(tmp_path, LINES[:1])[0]

    assert loaded(Image.new("I;16", (8, 8), 100 * 257)).getpixel((0, 0)) == (100, 100, 100)
    (turned := Image.Exif())[0x0112] = 6
    assert loaded(Image.new("RGB", (8, 16)), exif=turned).size == (16, 8)
    # sRGB's profile with its red and blue swapped.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    assert loaded(Image.new("RGB", (8, 8), "red"), icc_profile=swapped).getpixel((0, 0)) == (0, 0, 255)
    assert loaded(Image.new("RGB", (8, 8), "red"), icc_profile=b"damaged").getpixel((0, 0)) == (255, 0, 0)


def test_no_edit_is_lost_in_the_stored_file_in_an_old_file_or_to_another_server(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    Image.new("RGB", (8, 8), (91,) * 3).save(next(tmp_path.glob("versions/page-001-*")))
    assert load(tmp_path, LINES)[0] == 91
    (old,), lines = tmp_path.glob("page-002-*"), [LINES[0], "Bo naps", LINES[2]]
    early = Folder(tmp_path, "")
    save(tmp_path, lines, [10, 50, 30])
    early.show({2: None})
    assert load(tmp_path, lines) == [91, 50, 30]
    Image.new("RGB", (8, 8), (92,) * 3).save(old)
    assert "You edited a picture that the book no longer shows" in save(tmp_path, lines, [10, 50, 30])
    assert load(tmp_path, LINES) == [91, 92, 30]


def test_like_lines_go_by_their_seeds(tmp_path):
    lines = ["Pip naps", "Pip naps"]
    save(tmp_path, lines, [10, 20])
    assert load(tmp_path, lines) == [10, 20]
    assert load(tmp_path, ["Pip naps [take 2]", "Pip naps"], shown=[1]) == [20]
    assert load(tmp_path, pinned(lines)[1:]) == [20]
    assert load(tmp_path, ["Pip naps", "Pip naps [keep]"], style="ink", shown=[1]) == [20]


def test_another_take_waits_for_its_tag(tmp_path):
    save(tmp_path, LINES, [10, 20, 30])
    for _ in range(2):
        assert "The take of page 2 waits" in save(tmp_path, LINES, [0, 70], variation=2)
    assert greys_in(tmp_path, "versions/page-*").count(70) == 1
    assert load(tmp_path, LINES) == [10, 20, 30]
    assert load(tmp_path, ["Bo sits [take 2]"]) == [70]


def test_a_damaged_or_cleared_file_is_mended_from_its_twin_or_named(tmp_path):
    def cut_short(pattern):
        for path in tmp_path.glob(pattern):
            path.write_bytes(path.read_bytes()[:40])

    save(tmp_path, LINES, [10, 20, 30])
    shutil.rmtree(tmp_path / "versions")
    assert load(tmp_path, LINES) == [10, 20, 30]
    for pattern in ("page-003-*", "versions/page-002-*", "samecast-book.json"):
        cut_short(pattern)
        save(tmp_path, LINES, [10, 20, 30])
        assert load(tmp_path, LINES) == greys_in(tmp_path) == [10, 20, 30]
    cut_short("**/page-001-*")
    with refused("page 1", "damaged"):
        load(tmp_path, LINES)


def test_a_stop_between_any_two_changes_to_the_folder_leaves_the_book_whole(tmp_path):
    moved = [*reversed(LINES), "Pip is new"]
    for count in itertools.count():
        folder = tmp_path / str(count)
        save(folder, LINES, [10, 20, 30])
        edit_elsewhere(folder)
        with killed_after(count) as killed:
            save(folder, moved, [40, 30, 20, 77])
        assert all(grey in fits for grey, fits in zip(load(folder, LINES), [(10, 20), (99,), (30, 40)], strict=True))
        save(folder, moved, [40, 30, 20, 77])
        assert load(folder, moved) == greys_in(folder) == [40, 99, 20, 77]
        assert {10, 20, 30} <= {*greys_in(folder, "versions/page-*")}
        assert not list(folder.rglob("*.part"))
        if not killed:
            break
    assert count > 10


FIRST_FORMAT = ROOT / "tests" / "server" / "released" / "0.2.0" / "saved"


def test_a_book_of_format_1_opens_whole_even_if_it_is_stopped_on_the_way(tmp_path):
    graph = json.loads((FIRST_FORMAT / "graph.json").read_bytes())
    pip, lines = graph["Pip"]["inputs"], [*graph["story"]["inputs"]["pages"].splitlines(), "Pip in the city"]
    cast, old = add_character((), pip["name"], pip["description"], pip["subject"]), FIRST_FORMAT / "book"
    expected = [Image.open(path).tobytes() for path in (*sorted(old.glob("page-*")), *old.glob("unused/*"))]
    for count in itertools.count():
        folder = shutil.copytree(old, tmp_path / str(count))
        with killed_after(count) as killed:
            load(folder, lines, cast=cast)
        assert [picture.tobytes() for picture in pictures(folder, lines, cast=cast)] == expected
        assert {path.read_bytes() for path in old.rglob("*.png")} <= {
            path.read_bytes() for path in folder.rglob("*.png")
        }
        assert len(list(folder.glob("page-*"))) == 3
        if not killed:
            break
    assert count > 10
    with refused("pages 1-4 are"):
        load(folder, lines, cast=add_character((), "Pip", "a robot", "robot"))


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
