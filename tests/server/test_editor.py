"""The real frontend, in a real browser."""

import io
import os
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from samecast.dev.browser import chromium, load, open_editor
from samecast.dev.paths import WORKFLOWS
from samecast.dev.publish_workflows import on_miniature
from samecast.dev.workflow import Workflow

pytestmark = pytest.mark.skipif(not chromium() and not os.environ.get("CI"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)
TEMPLATES = sorted([*WORKFLOWS.glob("*.json"), *Path(__file__).parent.glob("released/*/workflows/*.json")])


@pytest.fixture(scope="module")
def page(client):
    errors = []
    with open_editor(client, errors) as own:
        yield own
    assert [error for error in errors if "/extensions/samecast" in error or "/samecast/" in error] == []


def as_queued(page):
    prompt = page.evaluate("async () => (await window.app.graphToPrompt()).output")
    return {key: {"class_type": node["class_type"], "inputs": node["inputs"]} for key, node in prompt.items()}


def story_box(page):
    return page.get_by_placeholder("pages")


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_every_template_of_every_release_opens_whole_and_survives_saving(client, page, path):
    workflow = Workflow.read(path, client.definitions)
    load(page, workflow.document)
    assert (
        page.evaluate("window.app.graph.nodes.filter(node => !LiteGraph.registered_node_types[node.type]).length") == 0
    )
    assert as_queued(page) == workflow.prompt()
    saved = page.evaluate("JSON.parse(JSON.stringify(window.app.graph.serialize()))")
    assert Workflow(saved, client.definitions).prompt() == workflow.prompt()


def test_the_outline_follows_the_typing_and_shows_text_as_text(client, page):
    workflow = on_miniature(client, "two_characters")
    workflow.set(workflow.nodes("SamecastCharacter")[1], name="<i>Bo</i>")
    load(page, workflow.document)
    story_box(page).fill("Pip runs\n\n<i>Bo</i> meets Pip\nPipp naps\nPip again\nPip <img src=x> {<b>|a}")
    rows = page.locator(".samecast-outline:visible .samecast-page")
    expect(rows).to_have_text(
        [
            "1Pipanchor for Pip",
            "2<i>Bo</i>, Pipanchor for <i>Bo</i>",
            "3Line 4: page 3 names nobody; did you mean Pip by 'Pipp'? If not, add [nobody].",
            "4Pipanchor for Pip",
            "5Line 6: page 5 offers a random choice, {<b>|a}, so keep just one of its options.",
        ]
    )
    assert page.locator(".samecast-panel :is(i, b, img)").count() == 0


def test_queueing_shows_the_report_and_pins_and_a_png_restores_it(client, page, tmp_path):
    workflow = on_miniature(client, "story")
    workflow.set("SamecastAdaptiveCFGSampler", steps=10)
    load(page, workflow.document)
    page.evaluate("window.app.queuePrompt(0)")
    expect(page.locator(".samecast-report:visible")).to_contain_text("Anchors for Pip: pages 1 and 2.")
    expect(page.locator(".samecast-report:visible")).to_contain_text("UNet rows: 100, against 100 plain.")
    sheet = workflow.titled("Save sheet")["id"]
    page.wait_for_function(f"window.app.nodeOutputs[{sheet}]?.images?.length === 1")
    (tmp_path / "sheet.png").write_bytes(client.pictures(page.evaluate(f"window.app.nodeOutputs[{sheet}]"))[0])

    page.get_by_role("button", name="Pin seeds and anchors").click()
    expect(page.locator(".samecast-pinned")).to_have_text("Pages pinned: 5.")
    pinned = story_box(page).input_value()
    assert (pinned.count("[seed "), pinned.count("[anchor]")) == (5, 2)

    def pixels():
        saved = client.run(workflow.prompt())[str(sheet)]
        return Image.open(io.BytesIO(client.pictures(saved)[0])).tobytes()

    before, original = pixels(), workflow.prompt()
    workflow.set("SamecastStoryPrompts", pages=pinned)
    workflow.set("SamecastAdaptiveCFGSampler", seed=99)
    assert pixels() == before

    page.locator("#comfy-file-input").set_input_files(tmp_path / "sheet.png")
    expect(story_box(page)).not_to_have_value(pinned)
    assert as_queued(page) == original


def test_the_report_offers_to_keep_the_fit_and_the_next_run_uses_it(client, page):
    workflow = on_miniature(client, "fast")
    workflow.set("SamecastStoryPrompts", width=64, height=64, pages="Pip in the snow")
    load(page, workflow.document)
    page.evaluate("window.app.queuePrompt(0)")
    page.get_by_role("button", name="Keep the fit in the workflow").click(timeout=120_000)
    expect(page.locator(".samecast-pinned")).to_contain_text("The fit is now in Fitted Steps.")
    page.evaluate("window.app.queuePrompt(0)")
    expect(page.locator(".samecast-report:visible")).to_contain_text("It used the fit in the workflow.")
