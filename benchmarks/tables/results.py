"""Scoring a folder of sets, and writing its table and contact sheets."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.stats
import torch
from PIL import Image, ImageOps
from tqdm import tqdm

from ...core.output.sheet import Panel, draw_sheet, to_tensor
from ..harness import table
from .prompts import PromptSet
from .runner import Conditions, folder_of, unaccelerated
from .scorers import Pictures, Scorers

# For each method and measure, one score a set.
Scores = dict[str, dict[str, list[float]]]

COSTS = ("Seconds", "Peak GB")
PUBLISHED = {
    "SDXL": {"DreamSim": "0.3564", "CLIP-I": "0.8705", "CLIP-T": "0.9160", "Seconds": "9.85"},
    "ConsiStory": {"DreamSim": "0.2573", "CLIP-I": "0.9032", "CLIP-T": "0.9236", "Seconds": "12.96"},
    "1Prompt1Story": {"DreamSim": "0.2040", "CLIP-I": "0.9194", "CLIP-T": "0.8901", "Seconds": "20.89"},
    "Kwon et al.": {"DreamSim": "0.2039", "CLIP-I": "0.9244", "CLIP-T": "0.8998", "Seconds": "9.25"},
}
_THUMBNAIL = (256, 256)


def _pages(folder: Path) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in sorted(folder.glob("*.png"))]


def score_all(
    output: Path, methods: Sequence[str], sets: Sequence[PromptSet], scorers: Scorers, wanted: Sequence[str]
) -> tuple[Scores, dict[str, str]]:
    """The scores, and the reason for each measure that was not taken. Scores are saved beside their pictures."""
    missing = {measure: "not asked for" for measure in scorers.all if measure not in wanted}
    scores: Scores = {method: {} for method in methods}
    for method, prompts in tqdm([(method, own) for method in methods for own in sets], unit="set", desc="Scoring"):
        folder, exact = folder_of(output, method, prompts), unaccelerated(method)
        saved = folder / "scores.json"
        found = json.loads(saved.read_bytes()) if saved.exists() else {}
        baseline = _pages(folder_of(output, exact, prompts)) if exact else None
        pictures = Pictures(_pages(folder), prompts.captions, baseline or None, scorers.foregrounds)
        for measure in [own for own in scorers.all if own not in missing and found.get(own) is None]:
            try:
                with torch.inference_mode():
                    found[measure] = scorers.all[measure](pictures)
            except (OSError, ImportError) as error:
                missing[measure] = (
                    f"its model did not load ({type(error).__name__}: {str(error).splitlines()[0][:120]})"
                )
        saved.with_suffix(".partial").write_text(json.dumps(found), "utf-8")
        saved.with_suffix(".partial").replace(saved)
        run = json.loads((folder / "run.json").read_bytes())
        found |= {"Seconds": run["seconds"], "Peak GB": run["peak_bytes"] and run["peak_bytes"] / 1e9}
        for measure, value in found.items():
            if value is not None and not math.isnan(value):
                scores[method].setdefault(measure, []).append(value)
    if not any("Peak GB" in own for own in scores.values()):
        missing["Peak GB"] = "the servers ran on a CPU, whose memory the API does not give"
    return scores, missing


def interval(values: Sequence[float]) -> str:
    """The mean, and Student's 95% interval over sets."""
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else ""
    half = scipy.stats.sem(values) * scipy.stats.t.ppf(0.975, len(values) - 1)
    return f"{np.mean(values):.3f} ± {half:.3f}"


def write_table(
    output: Path, scores: Scores, missing: dict[str, str], measures: Sequence[str], sets: int, conditions: Conditions
) -> str:
    columns = [*measures, *COSTS]
    rows = [
        [method, *("not measured" if own in missing else interval(found.get(own, ())) for own in columns)]
        for method, found in scores.items()
    ]
    rows += [[f"{name} (published)", *(found.get(own, "") for own in columns)] for name, found in PUBLISHED.items()]
    devices = sorted({json.loads(path.read_bytes())["device"] for path in output.glob("*/*/run.json")})
    heading = (
        f"Measured: {conditions.checkpoint or 'the miniature, not SDXL'}, {sets} sets, {conditions.size} pixels, "
        f"{conditions.steps} steps, cfg {conditions.cfg:g}, on {', '.join(devices)}; means over sets with 95% "
        "intervals. Published: Kwon et al.'s Table I, SDXL on all of ConsiStory+, on an A6000."
    )
    reasons = [f"- {measure} was not measured: {reason}." for measure, reason in missing.items()]
    text = "\n\n".join([heading, table(["Method", *columns], rows), "\n".join(reasons)]).rstrip() + "\n"
    (output / "table.md").write_text(text, "utf-8")
    return text


def write_contact_sheets(output: Path, methods: Sequence[str], sets: Sequence[PromptSet]) -> None:
    """One for each set, with a row for each method."""
    (output / "sheets").mkdir(exist_ok=True)
    for prompts in sets:
        pages = [ImageOps.fit(page, _THUMBNAIL) for own in methods for page in _pages(folder_of(output, own, prompts))]
        count = len(prompts.settings)
        panels = [Panel(page + 1, method) for method in methods for page in range(count)]
        sheet = draw_sheet(torch.cat([to_tensor(page) for page in pages]), panels, None, count, None)
        sheet.save(output / "sheets" / f"{prompts.name}.jpg", quality=90)
