import json
import socket

import pytest
import torch
import transformers
from PIL import Image

from samecast.benchmarks.tables import command, runner
from samecast.benchmarks.tables.prompts import miniature_sets, read_sets
from samecast.benchmarks.tables.results import interval
from samecast.benchmarks.tables.scorers import Pictures, Scorers, pair_similarity
from samecast.benchmarks.tables.scoring import Scoring, saved_scores
from samecast.dev.client import Client
from samecast.dev.paths import HOST
from samecast.tests.support import refused

METHODS = ["plain", "ours: fast"]
CONDITIONS = runner.Conditions(None, 256, 10, 3.0, 42)


@pytest.fixture(scope="module")
def drawn(client, tmp_path_factory):
    output = tmp_path_factory.mktemp("tables")
    flags = ["--server", client.url, "--output", str(output), "--sets", "2", "--steps", "10", "--methods", *METHODS]
    return output, command.reproduce(command.parse([*flags, "--measures", "Identity", "Layout"]))


def test_the_table_ranks_shared_above_plain_and_owns_up_to_gaps(drawn):
    output, text = drawn
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if "|" in line)
    cells = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    plain, fast = (float(cells[method]["Identity"].split()[0]) for method in METHODS)
    assert fast < 0.3 * plain
    assert cells["plain"]["DreamSim"] == "not measured"
    assert cells["Kwon et al. (published)"]["DreamSim"] == "0.2039"
    assert "the miniature, not SDXL" in text
    assert len(list((output / "sheets").iterdir())) == 2


def test_resuming_redoes_only_the_unfinished_set_and_outlives_a_dead_server(client, drawn):
    output, _ = drawn
    sets = miniature_sets()[::4]
    torn = runner.folder_of(output, "plain", sets[1])
    page = Image.open(torn / "01.png").tobytes()
    torn.rename(torn.with_suffix(".partial"))
    kept = {path: path.stat().st_mtime_ns for path in output.glob("*/*[0-9]/run.json")}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = Client(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with refused("No server answers"):
            runner.draw_all([dead], METHODS, sets, CONDITIONS, output)
        runner.draw_all([dead, client], METHODS, sets, CONDITIONS, output)
    assert len(kept) == 3
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert Image.open(torn / "01.png").tobytes() == page
    with refused("another --output"):
        runner.draw_all([client], METHODS, sets, runner.Conditions(None, 256, 11, 3.0, 42), output)


def test_a_measure_that_does_not_load_stops_the_run_and_shows_why(tmp_path, capfd):
    with refused("A measure failed", "--measures"):
        Scoring(["Layout", "CLIP-I"], True, str(tmp_path), {"CLIP-I": str(tmp_path / "absent")}).run()
    assert "CLIP-I could not be measured" in capfd.readouterr().err


def test_a_measure_may_have_a_utils_module_of_its_own(tmp_path, monkeypatch):
    # As DreamSim has, through DINO. ComfyUI has a package of that name.
    (tmp_path / "utils.py").write_text("import torch\ndistance = lambda *_, **__: torch.ones(1)")
    (tmp_path / "lpips.py").write_text(
        "import types, utils\nLPIPS = lambda **_: types.SimpleNamespace(to=lambda _: utils.distance)"
    )
    for name in ("fast", "exact"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.json").write_text('{"captions": ["a cat"]}')
        Image.new("RGB", (8, 8)).save(tmp_path / name / "01.png")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    Scoring(["LPIPS"], True, str(tmp_path)).run([(tmp_path / "fast", tmp_path / "exact")])
    assert saved_scores(tmp_path / "fast") == {"LPIPS": 1}


def test_the_clip_measures_on_a_random_clip(tmp_path):
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    transformers.CLIPModel(transformers.CLIPConfig(text_config=small, vision_config=small)).save_pretrained(tmp_path)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(HOST / "comfy" / "sd1_tokenizer")
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(tmp_path)
    scorers = Scorers(True, tmp_path, dict.fromkeys(("CLIP-I", "CLIP-T"), str(tmp_path)))

    def pictures(*colours):
        return Pictures(
            [Image.new("RGB", (64, 64), colour) for colour in colours], ["a cat"] * 2, None, scorers.foregrounds
        )

    assert scorers.all["CLIP-I"](pictures("red", "red")) == pytest.approx(1)
    assert scorers.all["CLIP-I"](pictures("red", "blue")) < 0.99
    assert 0 <= scorers.all["CLIP-T"](pictures("red", "blue")) <= 2.5
    # Grey is background, and becomes noise.
    assert len({page.tobytes() for page in pictures("grey", "grey").cut_out}) == 2


def test_pairs_and_intervals():
    assert pair_similarity(torch.tensor([[2.0, 0], [0, 3], [5, 0]])) == pytest.approx(1 / 3)
    assert interval([1, 2, 3]) == "2.000 ± 2.484"


def test_a_prompt_file(tmp_path):
    path = tmp_path / "prompts.yaml"
    entry = {
        "concept_token": "owl",
        "settings": ["at dusk", "in rain"],
        "style": "A sketch of",
        "subject": "A grey owl",
    }
    path.write_text(json.dumps({"birds": [entry]}))
    assert [(prompts.name, prompts.captions[0]) for prompts in read_sets(path)] == [
        ("birds-00", "A sketch of A grey owl at dusk")
    ]
    for bad in ("- a list", json.dumps({"../up": [entry]})):
        path.write_text(bad)
        with refused("prompts.yaml"):
            read_sets(path)
