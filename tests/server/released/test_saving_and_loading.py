"""The graphs of 0.2.0, which revise a book through Save Pages and Load Pages, and `run.py book` on them."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from samecast.core.errors import SamecastError
from samecast.dev.book import draw_book
from samecast.dev.client import Client, Lost, RunError
from samecast.dev.exported import Exported
from samecast.dev.parts import SOLO
from samecast.dev.publish_workflows import on_miniature
from samecast.dev.workflow import Workflow
from samecast.miniature import measures
from samecast.tests.support import until

TEMPLATES = Path(__file__).with_name("0.2.0") / "workflows"
SAMPLER = "SamecastAdaptiveCFGSampler"


def book_called(client, name, template="book"):
    workflow = on_miniature(client, template, TEMPLATES)
    workflow.set(workflow.titled("The book's folder"), value=name)
    workflow.set(SAMPLER, steps=10)
    return workflow


def run(client, workflow, title):
    """What that node showed, and all the reports."""
    workflow.only(title)
    outputs = client.run(workflow.prompt(), workflow.document)
    reports = " ".join(report for output in outputs.values() for report in output.get("samecast_report", ()))
    return outputs[str(workflow.titled(title)["id"])], reports


def pixels(folder):
    return [np.asarray(Image.open(path)) for path in sorted(folder.glob("page-*.png"))]


def paint(client, workflow, tmp_path, box):
    mask = Image.new("RGBA", (256, 256), "white")
    mask.paste((0, 0, 0, 0), box)
    mask.save(path := tmp_path / f"mask-{box[0]}.png")
    workflow.set(workflow.titled("Painted page"), image=client.upload(path))


def test_a_book_is_drafted_repainted_twice_upscaled_printed_and_detailed(client, latents_of, tmp_path):
    workflow, folder = book_called(client, "Pip/draft 1"), client.output / "Pip" / "draft 1"
    shown, _ = run(client, workflow, "Save pages")
    draft = pixels(folder)
    assert measures.present(latents_of(client.pictures(shown))).all()
    with Image.open(next(folder.glob("page-*"))) as page:
        assert Workflow(json.loads(page.info["workflow"]), client.definitions).prompt() == workflow.prompt()
        assert "NaN" not in page.info["prompt"]

    # As after a restart: the server lets go of its models, and of all that it has cached.
    client.request("POST", "/free", json={"free_memory": True})
    changed = np.zeros((256, 256), bool)
    for left in (16, 160):
        paint(client, workflow, tmp_path, (left, 32, left + 64, 96))
        assert "Drew page 4," in run(client, workflow, "Save the repaint")[1]
        changed[32:96, left : left + 64] = True
    repainted = pixels(folder)
    differences = [(old != new).any(2) for old, new in zip(draft, repainted, strict=True)]
    assert [difference.any() for difference in differences] == [False, False, False, True, False]
    assert not differences[3][~changed].any()
    assert min(differences[3][32:96, left : left + 64].mean() for left in (16, 160)) > 0.5
    assert "Kept the retouched page 4." in run(client, workflow, "Save pages")[1]

    workflow.set(workflow.titled("Pages to upscale"), pages="2, 4")
    run(client, workflow, "Save the upscale")
    workflow.set("SamecastStoryPrompts", pages=SOLO.replace("woke early", "woke late"))
    assert run(client, workflow, "Save the upscale")[1] == "This very retouch of pages 2 and 4 is already done."
    assert [len(image) > 256 for image in pixels(folder)] == [False, True, False, True, False]
    assert len(list(folder.glob("versions/page-004-*"))) == 4

    assert (
        "On pages 1, 3 and 5 the picture is 256x256 pixels, which is 29 dpi"
        in run(client, workflow, "Print the book")[1]
    )

    detail = book_called(client, "pip/Draft 1", "detail_pages")
    detail.set("KSampler", steps=4)
    detail.set(detail.titled("Pages to detail"), pages="1, 3")
    shown, report = run(client, detail, "Save pages")
    assert "Saved pages 1 and 3" in report
    assert measures.grounds(latents_of(client.pictures(shown))) == ["forest", "snow"]


@pytest.mark.main_path
def test_takes_stand_side_by_side_and_a_missing_page_or_a_bad_name_is_refused(client):
    workflow = book_called(client, "takes")
    workflow.set("SamecastStoryPrompts", width=64, height=64)
    workflow.set(workflow.titled("The page"), value="1")
    shown, reports = run(client, workflow, "Show the takes")
    assert all(f"Page 1, take {take}" in reports for take in (1, 2, 3))
    assert Image.open(io.BytesIO(client.pictures(shown)[0])).width > 3 * 64

    run(client, workflow, "Save pages")
    workflow.set("SamecastStoryPrompts", pages="Pip naps")
    with pytest.raises(RunError, match="page 1 is outdated"):
        run(client, workflow, "Save the upscale")
    typed = on_miniature(client, "story", TEMPLATES)
    typed.set("SamecastSavePages", book="../x")
    with pytest.raises(RunError, match="cannot be a folder"):
        client.queue(typed.prompt())


def test_a_cleared_queue_is_noticed_and_a_stopped_book_goes_on(client, tmp_path, capsys):
    workflow = on_miniature(client, "story", TEMPLATES)
    workflow.set("SamecastStoryPrompts", width=64, height=64, pages="\n".join(f"Pip {number}" for number in range(10)))
    workflow.set(SAMPLER, steps=5000)
    busy, waiting = client.queue(workflow.prompt()), client.queue(workflow.prompt())
    until(lambda: busy in (job[1] for job in client.get("/queue")["queue_running"]))
    client.request("POST", "/queue", json={"clear": True})
    with pytest.raises(Lost, match="out of the queue"):
        client.wait(waiting)
    until(lambda: client.request("POST", "/interrupt") and client.get(f"/history/{busy}"))

    class GoesAway(Client):
        def queue(self, prompt, workflow=None):
            return Client.queue(
                self if prompt["pick"]["inputs"]["pages"][0] == "1" else Client(f"{self.url}/gone"), prompt
            )

    workflow.set(SAMPLER, steps=2)
    prompt = workflow.prompt()
    saver = prompt[str(workflow.titled("Save pages")["id"])]
    saver |= {"class_type": "SaveImage", "inputs": {"images": saver["inputs"]["images"], "filename_prefix": "page"}}
    with pytest.raises(SamecastError, match="No server is left to draw pages 9 and 10"):
        draw_book(Exported(prompt, tmp_path), [GoesAway(client.url)], tmp_path)
    assert len(list(tmp_path.glob("book-1/page-*"))) == 8
    capsys.readouterr()
    folder = draw_book(Exported(prompt, tmp_path), [client], tmp_path)
    assert capsys.readouterr().out == "Saved pages 9 and 10\n"
    assert sorted(path.name for path in folder.iterdir()) == [f"page-{number:03}.png" for number in range(1, 11)]


def test_a_book_of_mixed_sizes_is_shared_out_and_each_page_gets_its_own_picture(client, tmp_path):
    workflow = on_miniature(client, "story", TEMPLATES)
    pages = "Pip waves [size 128x64]\nPip runs\nPip climbs [size 64x128]\nPip naps"
    workflow.set("SamecastStoryPrompts", width=64, height=64, pages=pages)
    workflow.set("SamecastSavePages", book="mixed")
    workflow.set(SAMPLER, steps=2)
    shared_out = pixels(draw_book(Exported(workflow.prompt(), tmp_path), [client], tmp_path))
    client.run(workflow.prompt())
    assert [page.shape[:2] for page in shared_out] == [(64, 128), (64, 64), (128, 64), (64, 64)]
    for page, whole in zip(shared_out, pixels(client.output / "mixed"), strict=True):
        assert np.abs(np.int16(page) - whole).max() <= 1
