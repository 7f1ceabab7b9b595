import re

import comfy.sdxl_clip
import pytest
import safetensors.torch
import torch

from samecast.core.errors import SamecastError
from samecast.core.story.cast import add_character
from samecast.core.story.story import parse_story
from samecast.host.prompts import book_of
from samecast.host.tokens import Locator
from samecast.miniature.studio import cast_of, encode, miniature, patch, run_node, write
from samecast.tests.support import NEUTRAL, assert_equal, ksampler, pick, refused, stock

pytestmark = pytest.mark.main_path


def words(positive, positions, page=0):
    clip = miniature()[1]
    slots = [token for chunk in clip.tokenize(book_of(positive).story.pages[page].prompt)["g"] for token, _ in chunk]
    return [clip.tokenizer.clip_g.inv_vocab[slots[at]].removesuffix("</w>") for at in positions]


def test_the_subject_is_found_through_escapes_and_weights():
    cast = add_character((), "Pip", r"a kitsune \(spirit\), nine tails", r"kitsune \(spirit\)")
    positive, _ = write(cast, ["(Pip:1.2), asleep"])
    assert "".join(words(positive, book_of(positive).prompts[0].characters[0].subject)) == "kitsune(spirit),"
    expected = stock("CLIPTextEncode", clip=miniature()[1], text=r"(a kitsune \(spirit\), nine tails:1.2), asleep")
    assert torch.equal(positive[0][0][:1], expected[0][0])


def test_a_bystander_is_not_the_subject_and_clothes_count_as_details():
    positive, _ = write(add_character((), "Bo", "a tall bear in a red coat", "bear"), ["a bear watches Bo"])
    (tokens,) = book_of(positive).prompts[0].characters
    assert tokens.subject == (6,)
    assert words(positive, tokens.details) == ["tall", "red", "coat"]


def test_a_subject_that_straddles_two_chunks():
    positive, _ = write(add_character((), "Pip", "an axolotl", "axolotl"), ["very " * 72 + "Pip"])
    subject = book_of(positive).prompts[0].characters[0].subject
    assert subject == (74, 75, 78, 79)
    assert "".join(words(positive, subject)) == "axolotl"


def test_an_embedding_before_the_subject(tmp_path):
    safetensors.torch.save_file(
        {"clip_g": torch.ones(3, 1280), "clip_l": torch.ones(3, 768)}, tmp_path / "cat.safetensors"
    )
    tokenizer = comfy.sdxl_clip.SDXLTokenizer(embedding_directory=str(tmp_path))
    clip = miniature()[1].clone()
    clip.tokenizer = tokenizer
    (page,) = parse_story(cast_of(Pip="cat"), "embedding:cat", "Pip").pages
    assert Locator(clip).prompt(page.wording).characters[0].subject == (6,)


def test_unequal_prompts_are_repeated_to_one_length():
    positive, latent = write(cast_of(Pip="cat"), ["Pip", "Pip" + " very" * 80, "Pip" + " very" * 160])
    assert [prompt.length for prompt in book_of(positive).prompts] == [77, 154, 231, 77]
    assert positive[0][0].shape[:2] == (4, 462)
    assert torch.equal(positive[0][0][1, :154], positive[0][0][1, 308:])
    assert latent["samples"].shape == (3, 4, 32, 32)


def test_a_few_long_lines_do_not_lengthen_a_whole_book():
    lines = [f"Pip {number}" + " very" * {7: 180, 8: 250, 9: 330}.get(number, 0) for number in range(100)]
    positive, latent = write(cast_of(Pip="cat"), lines, side=64)
    assert positive[0][0].shape[:2].numel() == sum(prompt.length for prompt in book_of(positive).prompts) == 110 * 77
    picked, page = pick(positive, latent, "10"), book_of(positive).story.pages[9]
    alone = ksampler(miniature()[0], encode(page.prompt), picked[1], seed=page.seed(0))
    assert_equal(ksampler(patch(NEUTRAL), *picked), alone)
    ((prompt, _),) = run_node("PagePrompts", images=torch.zeros(1, 8, 8, 3), positive=picked[0])[1]
    assert torch.equal(prompt, encode(page.prompt)[0][0])
    with refused("very unequal lines needs Shared Attention Patch"):
        ksampler(miniature()[0], *picked)


def test_a_prompt_has_a_limit():
    with refused("line 2", "450 tokens", "shorten"):
        write(cast_of(Pip="cat"), ["Pip", "Pip" + " very" * 460])


def test_one_refusal_lists_the_sizes_the_lines_and_the_tokenizers_mistakes():
    pages = "Pip" + " very" * 460 + "\n\nPip [sead 1] [Pip top]\nPip\nPipp"
    with pytest.raises(SamecastError) as error:
        run_node("StoryPrompts", clip=miniature()[1], cast=cast_of(Pip="cat"), pages=pages, width=130, height=100)
    first, *listed = str(error.value).splitlines()
    assert first == "Story Prompts: there are 6 things to mend."
    assert [problem.split()[1] for problem in listed[:2]] == ["width", "height"]
    assert "128 or 136" in listed[0]
    assert [re.findall(r"(?:line|page) \d+", problem) for problem in listed[2:]] == [
        [f"line {n}"] for n in (1, 3, 3, 5)
    ]


def test_the_other_things_that_a_page_names():
    positive, _, prompts = run_node(
        "StoryPrompts",
        clip=miniature()[1],
        cast=cast_of(Pip="cat"),
        style="a sketch",
        pages="Pip and a (tin:1.2) robot, by the sea",
    )
    assert [words(positive, phrase) for phrase in book_of(positive).prompts[0].others] == [["tin", "robot"], ["sea"]]
    assert prompts == "a sketch, a cat and a (tin:1.2) robot, by the sea"


def test_tag_characters_keep_tokens_of_their_own_inside_a_style():
    cast = add_character((), "Aki", "1girl, solo, red hair", "1girl")
    cast = add_character(cast, "Mio", "1girl, solo, blue hair", "girl")
    inputs = {"style": "a sketch of {prompt}, a frame", "pages": "Aki and Mio, 2girls\nMio"}
    positive, _, prompts = run_node("StoryPrompts", clip=miniature()[1], cast=cast, **inputs)
    assert prompts.splitlines() == [page.prompt for page in book_of(positive).story.pages]
    both = book_of(positive).prompts[0]
    assert [words(positive, character.subject + character.details) for character in both.characters] == [
        ["girl", "red", "hair"],
        ["girl", "blue", "hair"],
    ]
    assert both.others == ()
