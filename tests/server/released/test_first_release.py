"""What followed 0.1.0's docs keeps working, and what was stored with it opens whole."""

import json
import re
import runpy
from pathlib import Path

import pytest
import torch
from PIL import Image

from samecast.core.speed.freqts.schedule import parse_schedule
from samecast.dev.paths import ROOT
from samecast.dev.workflow import Workflow
from samecast.miniature import measures
from samecast.miniature.studio import SHARING, cast_of, draw, patch
from samecast.tests.server.released.checks import assert_inputs_keep_their_values, assert_template_draws
from samecast.tests.support import drawn_cat, pick, plan_of, referenced, story

STORED = Path(__file__).with_name("0.1.0")
INPUTS = json.loads((STORED / "inputs.json").read_bytes())
STORY = ["Pip wakes up in the forest", "Pip wakes up in the forest", "Zoë and Pip swim [seed 7]", "ZOË sleeps [anchor]"]


@pytest.mark.parametrize("name", INPUTS)
def test_a_template_gives_each_input_its_old_value_and_draws(client, latents_of, name):
    assert_inputs_keep_their_values(client, STORED, name)
    assert_template_draws(client, latents_of, STORED, name)


@pytest.mark.main_path
def test_a_saved_page_holds_a_workflow_that_draws_it_again(client, latents_of):
    with Image.open(STORED / "page-3.png") as page:
        workflow, prompt = (
            Workflow(json.loads(page.info["workflow"]), client.definitions),
            json.loads(page.info["prompt"]),
        )
    stored = latents_of([(STORED / "page-3.png").read_bytes()])
    saver = str(workflow.titled("Save pages")["id"])
    for name, graph in {"workflow": workflow.prompt(), "prompt": prompt}.items():
        # An older server shows nothing for a node that it has cached.
        graph[saver]["inputs"]["filename_prefix"] = name
        # The changelog's step for keeping a book's looks: each character's first page becomes its anchor.
        (told,) = (node["inputs"] for node in graph.values() if node["class_type"] == "SamecastStoryPrompts")
        told["pages"] = told["pages"].replace("\n", " [anchor]\n", 2)
        pages = client.pictures(client.run(graph)[saver])
        # Sharing has changed since, so what is promised is the same character in the same place, in the same scene.
        page = latents_of(pages[2:3])
        assert torch.dist(measures.colours(page), measures.colours(stored)) < 0.1
        assert measures.iou(page, measures.true_masks(stored).float()) > 0.9
        assert measures.psnr(page, stored) > 25


@pytest.mark.parametrize(
    ("seed", "variation", "seeds"),
    [
        (0, 0, [4293112230, 4029161258, 7, 96928623]),
        (0, 2, [1680806333, 183587951, 951674638, 42003425]),
        (2**64 - 1, 0, [1245029438, 3585606681, 7, 3808095224]),
        (2**64 - 1, 2, [1614832626, 258060270, 951674638, 2968606991]),
    ],
)
def test_a_story_gets_the_same_seeds(seed, variation, seeds):
    book = pick(*story(STORY, 64, cast_of(Pip="cat", Zoë="fish")), "1-4", variation)
    report = draw(patch(SHARING), *book, steps=1, seed=seed).report
    assert [int(digits) for digits in re.findall(r"seed (\d+)", report)] == seeds


def test_a_reference_gets_the_same_seed():
    plan, _ = plan_of(referenced(drawn_cat()), "Pip")
    assert plan.pictures[0].seed == 3331864423


@pytest.mark.parametrize(
    ("schedule", "keeps"),
    [
        (
            "beta(31.57, 68.43) beta(31.57, 68.43) beta(31.57, 68.43)",
            [0.27334, 0.37408, 0.26191, 0.35549, 0.3446, 0.317],
        ),
        ("beta(2, 5) beta(1, 9)", [0.132, 0.43409, 0.05456, 0.25332, 0.17611, 0.07867]),
    ],
)
def test_a_schedule_string_keeps_the_same_tokens(schedule, keeps):
    assert parse_schedule(schedule).draw(6) == pytest.approx(keeps, abs=1e-5)
    assert str(parse_schedule(schedule)) == schedule


def test_the_commands_are_still_there():
    released = "demo test lint book workflows archive train consistency books speed tables"
    assert set(released.split()) <= runpy.run_path(str(ROOT / "run.py"))["COMMANDS"].keys()
