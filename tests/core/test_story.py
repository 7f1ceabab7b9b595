import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samecast.core import limits
from samecast.core.book.zones import automatic_places, zones_of
from samecast.core.errors import SamecastError
from samecast.core.story.cast import add_character
from samecast.core.story.story import parse_story, read_story
from samecast.tests.support import refused

FOX, BEAR = "a small fox with a green scarf", "a tall bear in a red coat"
CAST = add_character(add_character((), "Pip", FOX, "fox"), "Bo", BEAR, "bear")


def pages(text, cast=CAST, style=""):
    return parse_story(cast, style, text).pages


def meaning(text, cast=CAST):
    """All that decides the pictures. CLIP ignores letter case."""
    return [(page.prompt.casefold(), page.appearances, page.tags, page.seed(1)) for page in pages(text, cast)]


@pytest.mark.parametrize(
    ("line", "prompt"),
    [
        ("Pip runs", f"{FOX} runs"),
        ("Pip smokes a Pipe", f"{FOX} smokes a Pipe"),
        ("Pip's house", f"{FOX}, the fox's house"),
        ("Bo lifts Pip, and Pip laughs", f"{BEAR} lifts {FOX}, and the fox laughs"),
        ("(Pip:1.2), asleep", f"({FOX}:1.2), asleep"),
        (
            "Pip [action shot] [body] [red] [no hat] [seed pods]",
            f"{FOX} [action shot] [body] [red] [no hat] [seed pods]",
        ),
        ("Pip [seed 3], asleep [anchor] [caption Bo [softly] sang]", f"{FOX}, asleep"),
        ("Bo with embedding:Pip", f"{BEAR} with embedding:Pip"),
        ("3 foxes chase Pip", f"3 foxes chase {FOX}"),
        ("2.5D Pip", f"2.5D {FOX}"),
        ("[nobody] a wood", "a wood"),
    ],
)
def test_prompts(line, prompt):
    assert pages(line)[0].prompt == prompt


@pytest.mark.parametrize(
    ("style", "start"), [("ink", "ink, a"), ("ink,", "ink, a"), ("A drawing of", "A drawing of a"), (" \n", "a")]
)
def test_the_style_goes_in_front(style, start):
    assert pages("Pip", style=style)[0].prompt.startswith(f"{start} small fox")


def test_spans_mark_the_character_and_not_a_bystander():
    (page,) = pages("a fox meets Pip's friend", style="ink")
    (pip,) = page.appearances
    assert page.prompt[slice(*pip.description)] == FOX
    assert [page.prompt[slice(*span)] for span in pip.subject] == ["fox", "fox"]
    assert min(pip.subject)[0] > page.prompt.index("meets")


def test_names_in_other_scripts():
    cast = add_character(add_character((), "小明", "a boy", "boy"), "राम", "a prince", "prince")
    assert pages("森林里的小明在跑", cast)[0].prompt == "森林里的 a boy 在跑"
    assert pages("राम वन में", cast)[0].names == ("राम",)
    with refused("page 1 names nobody"):
        pages("रामायण", cast)


def test_the_longer_of_two_names_wins_and_a_bare_apostrophe_is_possessive():
    cast = add_character(add_character((), "James", "a boy", "boy"), "Old James", "a man", "man")
    assert pages("Old James finds James' hat", cast)[0].prompt == "a man finds a boy, the boy's hat"


def test_a_lower_case_name():
    cast = add_character(CAST, "Rose", "a girl", "girl")
    assert pages("Rose picks a rose", cast)[0].prompt == "a girl picks a rose"
    assert pages("rose waves", cast)[0].prompt == "a girl waves"
    assert pages("Rose waves\nPip picks a rose [no Rose]", cast)[1].names == ("Pip",)
    with refused("page 2", "write Rose", "[no Rose]"):
        pages("Rose waves\nPip picks a rose", cast)


CLEAN = 'Pip\'s café - "the den"... [seed 5] [anchor]\nBo waves at Pip [Pip left] [caption Hello]'


@pytest.mark.parametrize(
    "pasted",
    [
        CLEAN.replace("\n", "\r\n") + "\r\n",
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\x0b"),
        CLEAN.replace("\n", "\u2029"),
        CLEAN.replace("\n", "\n \n\t\n// a note\n\xa0\n\u200b\n"),
        "\ufeff" + CLEAN,
        "\ufeff// title\n" + CLEAN,
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace(" ", "  \t"),
        CLEAN.replace("Pip", "Pi\xadp\u200b"),
        CLEAN.replace("'", "’").replace('"the den"', "“the den”").replace("...", "…").replace(" - ", " – "),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("[", "［").replace("]", "］"),
        CLEAN.replace("seed 5", " Seed: 5 ").replace("anchor", "ANCHOR").replace("Pip left", "pip LEFT"),
        CLEAN.replace("caption ", "Caption: ").replace("Pip left", "Pip on the left"),
        CLEAN.replace("Bo waves", "BO WAVES"),
        *(
            "\n".join(mark.format(number) + line for number, line in enumerate(CLEAN.split("\n"), 1))
            for mark in ("{}. ", "{})\t", "{}\t", "({}) ", "Page {}: ", "PAGE {} – ", "- ", "•\t", "* ", "{}、")
        ),
    ],
)
def test_pasted_text_gives_the_clean_story(pasted):
    assert meaning(pasted) == meaning(CLEAN)


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (" \n// only a note", ["no pages", "one line for each page"]),
        ("Pip runs\nHe sleeps", ["page 2 names nobody", "Pip or Bo", "[nobody]"]),
        ("Pipp runs", ["page 1 names nobody", "did you mean Pip"]),
        ("Pip [nobody]", ["page 1", "remove the tag or the name"]),
        ("Pip [ancor]", ["page 1", "did you mean [anchor]"]),
        ("a wood [no body]", ["did you mean [nobody]"]),
        ("Pip [sead 12]", ["did you mean [seed 12]"]),
        ("Pip [captoin Hello]", ["did you mean [caption Hello]"]),
        ("Pip [Pip lefft]", ["did you mean [Pip left]"]),
        ("Pip [Pipp left]", ["did you mean [Pip left]"]),
        ("Pip [seed -1]", ["page 1", "[seed 123]"]),
        ("Pip [seed 1.5]", ["[seed 123]"]),
        (f"Pip [seed {2**64}]", ["[seed 123]"]),
        ("Pip [seed 1] [seed 2]", ["two seeds"]),
        ("Pip [Pip left] [Pip right]", ["places Pip twice"]),
        ("Pip [Bo left]", ["places Bo without naming"]),
        ("Pip [caption Once upon\na time]", ["page 1", "never closed"]),
        ("Pip in a {red|blue} room", ["page 1", "random choice"]),
        ("Pip\n" * (limits.PAGES + 1), ["over 1000 pages"]),
        ("Pip " * limits.LINE_CHARACTERS, ["page 1 is over", "line of its own"]),
        ("\n" * (limits.STORY_CHARACTERS + 1), ["the story is over"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_mistakes_name_the_page_and_the_mend(text, phrases):
    with refused("Story Prompts", *phrases):
        pages(text)


def test_a_misspelt_second_name_is_doubted():
    assert pages("Bo lifts Pipp")[0].doubt == "Did you mean Pip by 'Pipp'?"
    assert pages("Bo lifts a pipe")[0].doubt is None


def test_every_mistake_is_listed_with_its_line():
    story, mistakes = read_story(CAST, "", "Pip\n\nHe runs\nBo [ancor]\nBo")
    assert [page.number for page in story.pages] == [1, 4]
    assert [(mistake.number, mistake.line) for mistake in mistakes] == [(2, 3), (3, 4)]


def test_seeds_follow_the_text_and_not_the_place():
    first, second, again = (page.seed(7) for page in pages("Pip runs\nBo waves\nPip runs"))
    assert len({first, second, again, pages("Pip runs")[0].seed(8)}) == 4
    assert [page.seed(7) for page in pages("Bo waves [caption Hi] [anchor]\nPip runs")] == [second, first]
    assert pages("Pip runs [seed 12]")[0].seed(7) == 12


def test_saved_workflows_keep_their_seeds():
    assert pages("Pip in the forest")[0].seed(0) == 1365886134


def test_characters_of_one_kind_take_the_free_sides():
    cast = add_character(add_character(CAST, "Al", "a tall man", "man"), "Ed", "an old Man", "Man")
    story = parse_story(cast, "", "Al meets Ed\nAl meets Ed [Ed left]\nPip meets Al")
    assert [automatic_places(story, page) for page in story.pages] == [
        {"Al": "left", "Ed": "right"},
        {"Al": "right"},
        {},
    ]
    assert zones_of(story, story.pages[1]) == ((0.5, 1), (0, 0.5))


@pytest.mark.parametrize(
    ("description", "subject", "found"),
    [
        ("A crusty loaf of freshly baked bread", "loaf of bread", ["loaf", "of", "bread"]),
        ("A colorful array of delicate macarons", "macaron", ["macarons"]),
        ("Mist from a waterfall", "waterfall mist", ["waterfall", "Mist"]),
        ("a foxglove\r\nand a Fox.", " fox ", ["Fox"]),
    ],
)
def test_subjects(description, subject, found):
    (character,) = add_character((), "Pip", description, subject)
    assert [character.description[slice(*span)] for span in character.subject_spans] == found


@pytest.mark.parametrize(
    ("fields", "phrases"),
    [
        (("pip", "a cat", "cat"), ["Character pip", "rename"]),
        (("Al", "a foxglove", "fox"), ["Character Al", "'fox' is not in the description"]),
        (("Al", "a cat", " "), ["Character Al", "subject is empty"]),
        (("Al", "", "cat"), ["Character Al", "description is empty"]),
        ((" ", "a cat", "cat"), ["Character", "name needs letters"]),
        (("Al", "a cat in a {red|green} scarf", "cat"), ["Character Al", "{red|green}", "just one"]),
        (("Al", "a cat " * 1000, "cat"), ["Character Al", "too long"]),
        (("Al" * 100, "a cat", "cat"), ["name is too long"]),
    ],
    ids=lambda value: value[-1],
)
def test_bad_characters_and_trial_5(fields, phrases):
    with refused(*phrases):
        add_character(CAST, *fields)


def test_the_cast_has_a_limit():
    cast = ()
    for number in range(limits.CAST):
        cast = add_character(cast, f"Cat{number}", "a cat", "cat")
    with refused("at most 32"):
        add_character(cast, "Al", "a cat", "cat")


PIECES = [
    "Pip",
    "pip",
    "Bo",
    "'s",
    "[",
    "]",
    "seed",
    "caption",
    "no",
    "left",
    "anchor",
    "nobody",
    "1",
    "²",
    "İ",
    "\n",
    " ",
]
texts = st.lists(st.one_of(st.sampled_from(PIECES), st.text(st.characters(), max_size=3)), max_size=25).map("".join)


@settings(max_examples=500)
@given(texts, texts)
def test_any_text_gives_pages_or_our_own_error(text, style):
    with contextlib.suppress(SamecastError):
        for page in pages(text, style=style):
            assert page.names or page.tags.nobody
            assert 0 <= page.seed(0) <= limits.SEED
            for appearance in page.appearances:
                assert {page.prompt[slice(*span)] for span in appearance.subject} <= {"fox", "bear"}


@settings(max_examples=200)
@given(texts, texts, texts)
def test_any_character_is_taken_or_refused(name, before, subject):
    with contextlib.suppress(SamecastError):
        cast = add_character((), name, f"{before} {subject}", subject)
        assert all(end > start for start, end in cast[0].subject_spans)
        pages(f"see {name} run", cast)
