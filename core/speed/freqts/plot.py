"""FreqTS Search's plot. It is drawn with Pillow, which every ComfyUI has."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from .search import Trial

_WIDTH, _HEIGHT, _MARGIN = 480, 360, 56
_DOT, _LINE = "#2b6cb0", "#dd6b20"


def plot_search(trials: Sequence[Trial], steps: int) -> Image.Image:
    """Left: each trial's quality and the best so far. Right: the best schedule's draws and their mean."""
    best = min(trials, key=lambda trial: trial.error)
    image = Image.new("RGB", (2 * _WIDTH, _HEIGHT), "white")
    quality = [trial.decibels for trial in trials]
    low, high = min(quality) - 0.5, max(quality) + 0.5
    title = f"Signal to error, dB (best {best.decibels:.1f})"
    image.paste(_panel(title, "trial", quality, list(itertools.accumulate(quality, max)), low, high))
    means = [alpha / (alpha + beta) for alpha, beta in best.schedule.knots]
    title = f"Lambda of the best, at {best.cost:.0%} of the compute"
    image.paste(_panel(title, "step", best.schedule.draw(steps), means, 0, 1), (_WIDTH, 0))
    return image


def _panel(title: str, axis: str, dots: Sequence[float], line: Sequence[float], low: float, high: float) -> Image.Image:
    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(15)
    left, top, right, bottom = _MARGIN, _MARGIN, _WIDTH - _MARGIN // 2, _HEIGHT - _MARGIN

    def points(values: Sequence[float]) -> list[tuple[float, float]]:
        across = (right - left) / max(len(values) - 1, 1)
        return [(left + n * across, bottom - (y - low) / (high - low) * (bottom - top)) for n, y in enumerate(values)]

    draw.line([(left, top), (left, bottom), (right, bottom)], "black")
    labels = [
        (title, left, top // 2, "lm"),
        (f"{high:.1f}", left - 8, top, "rm"),
        (f"{low:.1f}", left - 8, bottom, "rm"),
        ("1", left, bottom + 16, "mm"),
        (axis, (left + right) // 2, bottom + 16, "mm"),
        (str(len(dots)), right, bottom + 16, "mm"),
    ]
    for text, x, y, anchor in labels:
        draw.text((x, y), text, "black", font, anchor)
    draw.line(points(line), _LINE, 2)
    for at_x, at_y in points(dots):
        draw.ellipse((at_x - 3, at_y - 3, at_x + 3, at_y + 3), _DOT)
    return image
