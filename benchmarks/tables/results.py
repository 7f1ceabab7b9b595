"""Scoring a folder of sets, and writing its table and contact sheets."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.stats
import torch
from PIL import ImageOps

from ...core.output.pictures import to_tensor
from ...core.output.sheet import Cell
from ..harness import sheet_of, table
from .prompts import PromptSet
from .runner import Conditions, folder_of, unaccelerated
from .scoring import Scoring, pages_in, saved_scores

# For each method and measure, one score a set.
Scores = dict[str, dict[str, list[float]]]

COSTS = ("Seconds", "Peak GB")
PUBLISHED = {
    "SDXL": {"DreamSim": "0.3564", "CLIP-I": "0.8705", "CLIP-T": "0.9160", "Seconds": "9.85"},
    "ConsiStory": {"DreamSim": "0.2573", "CLIP-I": "0.9032", "CLIP-T": "0.9236", "Seconds": "12.96"},
    "1Prompt1Story": {"DreamSim": "0.2040", "CLIP-I": "0.9194", "CLIP-T": "0.8901", "Seconds": "20.89"},
    "Kwon et al.": {"DreamSim": "0.2039", "CLIP-I": "0.9244", "CLIP-T": "0.8998", "Seconds": "9.25"},
}
_UNMEASURED = {
    "LPIPS": "not asked for, or no method was drawn both with and without its speed nodes",
    "Peak GB": "the servers ran on a CPU, whose memory the API does not give",
}
_THUMBNAIL = (256, 256)


def score_all(output: Path, methods: Sequence[str], sets: Sequence[PromptSet], scoring: Scoring) -> Scores:
    """Scores every set of every method. Scores are saved beside their pictures."""
    jobs = [(method, unaccelerated(method), prompts) for method in methods for prompts in sets]
    scoring.run(
        [
            (folder_of(output, method, prompts), folder_of(output, exact, prompts) if exact else None)
            for method, exact, prompts in jobs
        ]
    )
    scores: Scores = {method: {} for method in methods}
    for method, _, prompts in jobs:
        folder = folder_of(output, method, prompts)
        found = {measure: saved_scores(folder)[measure] for measure in scoring.measures}
        run = json.loads((folder / "run.json").read_bytes())
        found |= {"Seconds": run["seconds"], "Peak GB": run["peak_bytes"] and run["peak_bytes"] / 1e9}
        for measure, value in found.items():
            if value is not None and not math.isnan(value):
                scores[method].setdefault(measure, []).append(value)
    return scores


def interval(values: Sequence[float]) -> str:
    """The mean, and Student's 95% interval over sets."""
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else ""
    half = scipy.stats.sem(values) * scipy.stats.t.ppf(0.975, len(values) - 1)
    return f"{np.mean(values):.3f} ± {half:.3f}"


def write_table(output: Path, scores: Scores, measures: Sequence[str], sets: int, conditions: Conditions) -> str:
    columns, taken = [*measures, *COSTS], {measure for found in scores.values() for measure in found}
    missing = {
        column: _UNMEASURED.get(column, "not asked for, or no set gave a value")
        for column in columns
        if column not in taken
    }
    rows = [
        [method, *("not measured" if column in missing else interval(found.get(column, ())) for column in columns)]
        for method, found in scores.items()
    ]
    rows += [
        [f"{name} (published)", *(found.get(column, "") for column in columns)] for name, found in PUBLISHED.items()
    ]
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
    """Writes one sheet for each set, with a row for each method."""
    (output / "sheets").mkdir(exist_ok=True)
    for prompts in sets:
        pages = [
            ImageOps.fit(page, _THUMBNAIL)
            for method in methods
            for page in pages_in(folder_of(output, method, prompts))
        ]
        count = len(prompts.settings)
        cells = [Cell(str(page + 1), method) for method in methods for page in range(count)]
        sheet = sheet_of(torch.cat([to_tensor(page) for page in pages]), cells, count)
        sheet.save(output / "sheets" / f"{prompts.name}.jpg", quality=90)
