"""What saved workflows, ComfyUI-Manager and the next maintainer rely on."""

import re

import pytest
import tomllib
from comfy_config.config_parser import extract_node_configuration

from samecast.dev.paths import ROOT
from samecast.nodes import NODES

KSAMPLER = "model seed steps cfg sampler_name scheduler positive negative latent_image denoise"
INTO_A_FOLDER = "model positive negative vae book seed steps cfg sampler_name scheduler"
# A saved workflow stores widget values and links by position. Only add to the end of a line, and only optional inputs.
SAVED = {
    "SamecastCharacter": "name description subject ; cast reference reference_mask aliases pronouns outfit hooks take "
    "-> SAMECAST_CAST",
    "SamecastPlace": "name description ; cast reference take -> SAMECAST_CAST",
    "SamecastStoryPrompts": "clip cast style pages width height ; -> CONDITIONING LATENT STRING",
    "SamecastSharedAttention": "model strength likeness_guidance anchors all_to_all start_percent end_percent "
    "pages_at_once ; -> MODEL",
    "SamecastSubjectMask": "model dropout ; masks -> MODEL",
    "SamecastFittedSteps": "model clip evaluations ; fit -> MODEL",
    "SamecastTokenPruning": "model ratio ; -> MODEL",
    "SamecastFreqTS": "model high_share low_keep score ; schedule cache_megabytes -> MODEL",
    "SamecastFreqTSSearch": f"{KSAMPLER} budget trials ; -> STRING IMAGE",
    "SamecastStepForecast": "model skip ; -> MODEL",
    "SamecastAdaptiveCFG": "model cutoff_percent ; similarity -> MODEL",
    "SamecastAdaptiveCFGSampler": f"{KSAMPLER} cutoff_percent ; -> LATENT MASK STRING LATENT",
    "SamecastPickPages": "positive latent pages variation ; -> CONDITIONING LATENT",
    "SamecastStorySheet": "images ; positive masks columns font heading numbers -> IMAGE",
    "SamecastPrintBook": "positive title ; images masks layout size captions panels reading author font book ->",
    "SamecastSavePages": "images positive book ; -> STRING",
    "SamecastLoadPages": "positive book ; vae -> IMAGE CONDITIONING MASK",
    "SamecastDrawBook": f"{INTO_A_FOLDER} ; pages sampler sigmas -> STRING STRING",
    "SamecastRetouchPages": f"{INTO_A_FOLDER} denoise ; pages sampler sigmas mask prompt scale upscale_model "
    "-> STRING STRING",
    "SamecastLoadCast": "book vae ; cast -> SAMECAST_CAST",
    "SamecastPagePrompts": "images positive ; -> IMAGE CONDITIONING",
}
LAYERS = ["nodes", "host", "core", "kernels"]


@pytest.mark.main_path
def test_ids_inputs_and_their_order():
    def signature(node):
        inputs = node.INPUT_TYPES()
        return " ".join([*inputs["required"], ";", *inputs.get("optional", ()), "->", *node.RETURN_TYPES])

    assert {node.define_schema().node_id: signature(node) for node in NODES} == SAVED


@pytest.mark.parametrize("node", NODES)
def test_every_input_has_a_tooltip_and_is_in_its_nodes_help(node):
    schema = node.define_schema()
    page = (ROOT / "web" / "docs" / f"{schema.node_id}.md").read_text("utf-8")
    assert all(socket.tooltip for socket in (*schema.inputs, *schema.outputs))
    our_inputs = {socket.id for socket in schema.inputs} - set(KSAMPLER.split())
    assert [name for name in our_inputs if f"`{name}`" not in page] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_the_pack_imports_itself_by_relative_names_alone(layer):
    """ComfyUI names the package after its folder."""
    for path in (ROOT / layer).rglob("*.py"):
        assert not re.search(r"^\s*(from|import) samecast\b", path.read_text("utf-8"), re.MULTILINE), path


def test_the_two_lists_of_requirements_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert (ROOT / "requirements.txt").read_text("utf-8").split() == project["dependencies"]


def test_the_host_reads_our_project_file():
    config = extract_node_configuration(str(ROOT))
    assert (config.project.name, config.tool_comfy.display_name) == ("samecast", "Samecast")
    assert re.fullmatch(r"\d+\.\d+\.\d+", config.project.version)
    assert config.project.supported_comfyui_version == ">=0.16.3"
