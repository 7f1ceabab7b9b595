"""The two ways that users install the pack. Both take what is committed."""

import subprocess
import sys
import zipfile

import pytest

from samecast.dev.archive import build_archive
from samecast.dev.paths import HOST, ROOT
from samecast.dev.publish_workflows import on_miniature
from samecast.dev.server import running_server


def clone(custom_nodes):
    subprocess.run(["git", "clone", "-q", ROOT.as_uri(), custom_nodes / "ComfyUI-Samecast-0.1"], check=True)


def unzip(custom_nodes):
    build_archive(custom_nodes.parent / "node.zip")
    with zipfile.ZipFile(custom_nodes.parent / "node.zip") as archive:
        archive.extractall(custom_nodes / "samecast")


@pytest.mark.parametrize("install", [clone, unzip])
def test_the_story_workflow_runs_after_installing(install):
    with running_server(install=install) as client:
        workflow = on_miniature(client, "story")
        workflow.sample_with(steps=2)
        assert len(client.run(workflow.prompt())[workflow.saver]["images"]) == 5
        (script,) = (path for path in client.get("/extensions") if path.endswith("/samecast.js"))
        assert client.request("GET", script.replace("samecast.js", "docs/SamecastCharacter.md")).ok


def test_the_archive_holds_the_pack_alone(tmp_path):
    build_archive(tmp_path / "node.zip")
    with zipfile.ZipFile(tmp_path / "node.zip") as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if "/" in name} == {
        "core",
        "docs",
        "host",
        "kernels",
        "nodes",
        "web",
        "workflows",
    }
    assert not [name for name in names if name.endswith((".safetensors", "install.py"))]


def test_the_nodes_load_without_our_requirements():
    script = (
        "import runpy, sys; sys.modules.update(optuna=None, typst=None, pypdf=None, skimage=None, matplotlib=None);"
        f"runpy.run_path({str(ROOT / 'dev' / 'launch.py')!r})['load']();"
        "from samecast.nodes import NODES; print(len([node.INPUT_TYPES() for node in NODES]))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=HOST, capture_output=True, text=True).stdout.split()[-1]
        == "21"
    )
