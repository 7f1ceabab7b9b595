import shutil

import folder_paths
import pytest
import torch
from PIL import ImageColor, ImageFont

from samecast.core.output import lettering, sheet
from samecast.miniature.studio import cast_of, run_node, write
from samecast.tests.support import pick, refused


def draw(lines, **inputs):
    positive, _ = write(cast_of(Pip="cat", Bo="robot"), lines)
    return run_node("StorySheet", images=torch.zeros(len(lines), 256, 256, 3), positive=positive, **inputs)[0]


@pytest.fixture
def no_system_fonts(monkeypatch):
    monkeypatch.setattr(lettering, "_SYSTEM_FONTS", ())


@pytest.fixture
def wide_font():
    try:
        return ImageFont.truetype("DejaVuSans.ttf").path
    except OSError:
        pytest.skip("DejaVu Sans is not installed")


def test_captions_need_no_system_font(no_system_fonts):
    assert not torch.equal(draw(["Pip [caption It’s “here”…]"]), draw(["Pip [caption]"]))
    assert torch.equal(draw(["Pip waves"]), draw(["Bo [caption Pip waves]"]))


def test_a_heading_goes_above_the_pages_and_moves_nothing_else():
    bare, headed = draw(["Pip"]), draw(["Pip"], heading="The paper’s recipe, told at some length")
    assert torch.equal(headed[:, 20 - bare.shape[1] :], bare[:, 20:])
    assert headed[:, : -bare.shape[1]].min() < 0.5
    assert torch.equal(draw(["Pip"], heading=" \r\n"), bare)
    with refused("Story Sheet", "heading is too long"):
        draw(["Pip"], heading="a" * 100_000)


def test_a_caption_stays_text():
    assert not torch.equal(draw(["Pip [caption <b>a</b> \\n %s {0}]"]), draw(["Pip [caption a]"]))


def test_a_long_caption_makes_the_sheet_taller_and_stays_in_its_column():
    short, long = draw(["Pip [caption Hi]"]), draw([f"Pip [caption {'word ' * 40}{'x' * 90}]"])
    assert long.shape[1] > short.shape[1] + 60
    assert long.shape[2] == short.shape[2]
    assert (long[:, :, -12:] == 1).all()


@pytest.mark.parametrize(
    "text", ["one two three four five six", "森の中で、小さな猫が目を覚ましました。" * 2, "x" * 50]
)
def test_wrapping_loses_no_letter(text):
    lines = lettering.wrap(text, ImageFont.load_default(14), 80)
    assert len(lines) > 1
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert not any(line[0] in "、。 " for line in lines)


def test_other_scripts_use_a_font_that_has_them(wide_font, tmp_path, monkeypatch):
    russian = ["Pip [caption Привет, мир]"]
    automatic = draw(russian)
    monkeypatch.setattr(lettering, "_SYSTEM_FONTS", ())
    with refused("Story Sheet", "Приве", "page 1", "input folder"):
        draw(russian)
    shutil.copy(wide_font, tmp_path / "mine.ttf")
    monkeypatch.setattr(folder_paths, "input_directory", str(tmp_path))
    assert torch.equal(draw(russian, font="mine.ttf"), automatic)
    with refused("Story Sheet", "cannot open that font"):
        draw(russian, font="missing.ttf")


def test_each_character_has_one_colour_on_every_page():
    masks = torch.zeros(2, 256, 256)
    masks[:, 50:200, 20:100], masks[:, 50:200, 150:230] = 1, 1 - 1 / 1024
    drawn = draw(["Pip and Bo", "Bo and Pip"], masks=masks)[0]
    pip, bo = (list(ImageColor.getrgb(colour)) for colour in sheet._COLOURS[:2])
    outlines = [(drawn[14 + 50, 14 + page * 270 + x] * 255).round().tolist() for page in (0, 1) for x in (60, 190)]
    assert outlines == [pip, bo, bo, pip]


def test_picked_pages_keep_their_numbers():
    book = write(cast_of(Pip="cat"), ["Pip [caption Same]"] * 3)
    second, third = (
        run_node("StorySheet", images=torch.zeros(1, 256, 256, 3), positive=pick(*book, page)[0])[0] for page in "23"
    )
    assert not torch.equal(second, third)
    with refused("Story Sheet: 2 images came with 3 pages"):
        run_node("StorySheet", images=torch.zeros(2, 64, 64, 3), positive=book[0])


def test_a_long_books_sheet_stays_viewable():
    pages = torch.zeros(1, 1024, 1024, 3).expand(24, -1, -1, -1)
    assert 8192 < sheet.draw_sheet(pages, [sheet.Panel(1)] * 24, None, 24, None).width < 8600
