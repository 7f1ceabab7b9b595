"""Scores folders of pictures, in a process without ComfyUI, whose `utils` package would hide the one DreamSim needs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from PIL import Image
from tqdm import tqdm

from ...core.errors import SamecastError
from .scorers import MODELS, Pictures, Scorers

_LAUNCH = Path(__file__).resolve().parents[2] / "dev" / "launch.py"


@dataclass(frozen=True)
class Scoring:
    measures: Sequence[str]
    on_miniature: bool
    # Where downloaded weights are kept.
    cache: str
    models: dict[str, str] = field(default_factory=MODELS.copy)

    def run(self, folders: Sequence[tuple[Path, Path | None]] = ()) -> None:
        """Scores each folder, paired with its story drawn with no speed node. No folders means a dry run."""
        job = json.dumps([asdict(self), folders], default=str).encode()
        environment = {name: value for name, value in os.environ.items() if name != "COMFYUI_PATH"}
        command = [sys.executable, "-P", str(_LAUNCH), __name__.partition(".")[2]]
        if subprocess.run(command, input=job, env=environment, check=False).returncode:
            raise SamecastError(
                "A measure failed, as shown above, so mend that or choose others with --measures. Pictures and scores "
                "so far are kept."
            )


def pages_in(folder: Path) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in sorted(folder.glob("*.png"))]


def saved_scores(folder: Path) -> dict[str, float | None]:
    saved = folder / "scores.json"
    return dict(json.loads(saved.read_bytes())) if saved.exists() else {}


def _measure(scorers: Scorers, measure: str, pictures: Pictures) -> float | None:
    try:
        with torch.no_grad():
            return scorers.all[measure](pictures)
    except Exception as error:
        raise RuntimeError(f"{measure} could not be measured.") from error


def main() -> None:
    settings, folders = json.load(sys.stdin.buffer)
    scoring = Scoring(**settings)
    scorers = Scorers(scoring.on_miniature, Path(scoring.cache), scoring.models)
    if not folders:
        pages = [Image.new("RGB", (256, 256), colour) for colour in ("red", "blue")]
        for measure in scoring.measures:
            _measure(scorers, measure, Pictures(pages, ["red", "blue"], pages, scorers.foregrounds))
    for path, exact in tqdm(folders, unit="set", desc="Scoring", disable=not folders):
        folder = Path(path)
        found, captions = saved_scores(folder), json.loads((folder / "run.json").read_bytes())["captions"]
        pictures = Pictures(pages_in(folder), captions, (exact and pages_in(Path(exact))) or None, scorers.foregrounds)
        found |= {name: _measure(scorers, name, pictures) for name in scoring.measures if found.get(name) is None}
        (folder / "scores.partial").write_text(json.dumps(found), "utf-8")
        (folder / "scores.partial").replace(folder / "scores.json")
