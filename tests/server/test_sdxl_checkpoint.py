"""SDXL's real structure: a thin random checkpoint file through the stock loader, in a server on the second device."""

import comfy.model_management
import comfy.sd
import pytest
import safetensors.torch
import torch

from samecast.dev import demo
from samecast.dev.paths import WORKFLOWS
from samecast.dev.random_models import lora_for, random_model, write_thin_checkpoint
from samecast.dev.server import running_server
from samecast.dev.workflow import Workflow
from samecast.host.families.known import family_of
from samecast.host.fitting.checkpoint import Checkpoint
from samecast.tests.support import assert_differs


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_thin_checkpoint(folder / "thin.safetensors")
    safetensors.torch.save_file(lora_for(random_model("thin SDXL", filled=False)), folder / "lora.safetensors")
    yield folder
    (folder / "thin.safetensors").unlink()


@pytest.fixture(scope="module")
def client(models):
    with running_server(models, second_device=True) as server:
        assert server.get("/system_stats")["devices"][0]["type"] == "gpu"
        yield server


def test_the_thin_checkpoint_has_all_of_sdxls_stacks():
    thin, real = (family_of(random_model(name, filled=False).model, "").layout.stacks for name in ("thin SDXL", "SDXL"))
    assert [(stack.key, stack.scale) for stack in thin] == [(stack.key, stack.scale) for stack in real]
    assert (len(real), sum(stack.depth for stack in real)) == (11, 70)


def test_the_shipped_workflow_with_a_lora(client, latents_of):
    def pages(lora, strength):
        workflow = Workflow.read(WORKFLOWS / "story.json", client.definitions)
        workflow.set("CheckpointLoaderSimple", ckpt_name="thin.safetensors")
        workflow.set("SamecastStoryPrompts", width=64, height=64, pages="Pip in the forest [anchor]\nPip in the snow")
        workflow.sample_with(steps=3)
        workflow.set("SamecastSharedAttention", strength=strength, likeness_guidance=1.0)
        (sharing,) = workflow.nodes("SamecastSharedAttention")
        workflow.insert_before(
            sharing, "model", "LoraLoaderModelOnly", lora_name="lora.safetensors", strength_model=lora
        )
        return latents_of(client.pictures(client.run(workflow.prompt())[workflow.saver]))

    shared, unshared = pages(1.0, 1.0), pages(1.0, 0.0)
    torch.testing.assert_close(shared[0, :3], unshared[0, :3], atol=0.005, rtol=0)
    assert_differs(shared[1, :3], unshared[1, :3])
    assert_differs(shared[:, :3], pages(0.0, 1.0)[:, :3])


def test_the_fingerprint_of_a_real_file_outlasts_reloading_and_a_lora(models):
    def fingerprint(strength):
        model, clip, *_ = comfy.sd.load_checkpoint_guess_config(str(models / "thin.safetensors"), output_vae=False)
        lora = safetensors.torch.load_file(models / "lora.safetensors")
        model = comfy.sd.load_lora_for_models(model, None, lora, strength, 0)[0]
        comfy.model_management.load_models_gpu([model])
        return Checkpoint(model, clip).fingerprint()

    assert fingerprint(0.0) == fingerprint(1.0)


def test_the_demo_with_a_checkpoint(client, models, tmp_path):
    flags = [
        "--checkpoint",
        str(models / "thin.safetensors"),
        "--size",
        "64",
        "--steps",
        "1",
        "--output",
        str(tmp_path),
    ]
    folder = demo.draw(client, "Pip in the forest\nPip in the snow", demo.parse(flags))
    assert sorted(path.name for path in folder.iterdir()) == [
        "book.pdf",
        "page-001.png",
        "page-002.png",
        "portrait-1.png",
        "sheet.png",
    ]
