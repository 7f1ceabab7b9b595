"""TorchCompileModel, with a backend that notes each graph and runs it as it is."""

import pytest
import torch
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras.nodes_torch_compile import skip_torch_compile_dict

from samecast.miniature.studio import SHARING, cast_of, draw, encode, miniature, patch
from samecast.tests.support import assert_equal, empty, ksampler, stock, story

pytestmark = pytest.mark.usefixtures("shallow")
INPUTS = {"steps": 10, "cutoff_percent": 1.0}


@pytest.fixture
def compiled(shallow):
    """A model as the stock node compiles it, and for each graph, how often it has run."""
    torch.compiler.reset()
    runs = []

    def backend(graph, _, **__):
        index = len(runs)
        runs.append(0)

        def run(*inputs):
            runs[index] += 1
            return graph(*inputs)

        return run

    model = miniature()[0].clone()
    set_torch_compile_wrapper(model, backend=backend, options={"guard_filter_fn": skip_torch_compile_dict})
    yield model, runs
    torch.compiler.reset()


def test_two_graphs_serve_every_step_and_story_and_spare_the_stock_one(compiled):
    model, runs = compiled
    # The same shapes as the stories', so that either could be taken for the other.
    before = ksampler(model, encode("a cat"), empty(2))
    for lines in (["Pip in the snow", "Pip in the sea"], ["Bo in the snow", "Pip and Bo [Pip left]"]):
        book = story(lines, cast=cast_of(Pip="cat", Bo="robot"))
        drawn = draw(patch(SHARING, model), *book, **INPUTS)
        assert_equal(drawn.latents, draw(patch(SHARING), *book, **INPUTS).latents)
        assert "TorchCompileModel" not in drawn.report
    assert torch.equal(ksampler(model, encode("a cat"), empty(2)), before)
    # PyTorch makes a second graph of ours, for any size, when the pages follow the portrait.
    assert runs == [8, 16, 42]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: patch({"TokenPruning": {}}, model),
        lambda model: patch({"FreqTS": {}}, model),
        lambda model: stock("nodes_freelunch.FreeU_V2", model=model, b1=1.1, b2=1.2, s1=0.6, s2=0.4),
    ],
    ids=["Token Pruning", "FreqTS", "FreeU"],
)
def test_it_turns_off_beside_what_changes_the_layers(compiled, change):
    drawn = draw(change(patch(SHARING, compiled[0])), *story(2), **INPUTS)
    assert_equal(drawn.latents, draw(change(patch(SHARING)), *story(2), **INPUTS).latents)
    assert "TorchCompileModel is off" in drawn.report
    assert compiled[1] == []


def test_it_turns_off_where_the_graph_would_break(compiled):
    with (
        miniature()[0]
        .model.diffusion_model.middle_block[0]
        .register_forward_hook(torch.compiler.disable(lambda *_: None))
    ):
        drawn = draw(patch(SHARING, compiled[0]), *story(2), **INPUTS)
    assert_equal(drawn.latents, draw(patch(SHARING), *story(2), **INPUTS).latents)
    assert "could not compile this model in one piece" in drawn.report


def test_it_turns_off_under_cuda_graphs():
    model = stock("nodes_torch_compile.TorchCompileModel", model=patch(SHARING), backend="cudagraphs")
    assert "CUDA graphs would replay" in draw(model, *story(2), steps=2).report
