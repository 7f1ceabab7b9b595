import torch
from PIL import ImageColor

from samecast.core.output import sheet
from samecast.miniature.studio import cast_of, run_node, write
from samecast.nodes.inputs import typesetter_for
from samecast.tests.support import NO_FONT_HAS, pick, refused


def draw(lines, **inputs):
    positive, _ = write(cast_of(Pip="cat", Bo="robot"), lines)
    return run_node("StorySheet", images=torch.zeros(len(lines), 256, 256, 3), positive=positive, **inputs)[0]


def test_a_caption_or_else_the_line_is_shown():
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


def test_a_letter_that_no_font_has_is_marked_and_fails_nothing():
    def reds(drawn):
        return int(((drawn[..., 0] - drawn[..., 1]) > 0.3).sum())

    assert reds(draw([f"Pip [caption Night {NO_FONT_HAS}]"])) > 0 == reds(draw(["Pip [caption Night]"]))


def test_numbers_can_be_left_out_and_speech_is_shown():
    assert (draw(["Pip [caption]"], numbers=False)[:, 14 + 256 :] == 1).all()
    assert torch.equal(draw(["Pip [caption] [Pip says Hi]"]), draw(["Pip [caption Pip: Hi]"]))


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
    assert 8192 < sheet.draw_sheet(pages, [sheet.Cell("1")] * 24, None, 24, typesetter_for("", "")).shape[2] < 8600
