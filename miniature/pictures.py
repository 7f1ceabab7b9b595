"""The drawn pictures that the miniature learns from.

A picture is four planes of 32x32 from 0 to 1: red, green, blue and the characters' true mask. A prompt names the
kinds and the ground. It never names a character's colours or the sky's tint, so only sharing can carry those from
one page to another. The posed pictures add a pose and an outfit, which the prompt names, and a pattern and the outfit's
colour, which it does not.
"""

from __future__ import annotations

import colorsys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.float64]
Flags = NDArray[np.bool_]

SIZE = 32
KINDS = ("cat", "robot", "fish", "ghost")
# Each ground's colour. They are muted, because only characters may be fully saturated.
GROUNDS = {
    "forest": (0.24, 0.44, 0.26),
    "desert": (0.84, 0.70, 0.46),
    "snow": (0.96, 0.97, 1.00),
    "sea": (0.34, 0.46, 0.68),
    "city": (0.25, 0.24, 0.27),
}

# Quarter turns from upright.
POSES = {"": 0, "lying": 1, "falling": 2}
# The top and bottom of a band across a figure that spans -1 to 1.
OUTFITS = {"": (0.0, 0.0), "scarf": (-0.05, 0.3), "boots": (0.5, 1.1)}
# White from one distance to another from a figure's middle. They are bold, as the model does not learn finer ones.
PATTERNS = {"plain": (0.0, 0.0), "spot": (0.0, 0.5), "rim": (0.7, 2.0)}

_SUPERSAMPLE = 2
_Y, _X = (np.mgrid[: SIZE * _SUPERSAMPLE, : SIZE * _SUPERSAMPLE] + 0.5) / _SUPERSAMPLE


@dataclass(frozen=True)
class Figure:
    """One character in a picture. Hues run from 0 to 1; the rest is in pixels."""

    kind: str
    body_hue: float
    belly_hue: float
    x: float
    y: float
    radius: float
    pose: str = ""
    outfit: str = ""
    outfit_hue: float = 0.0
    # Without a pattern, the figure has a belly.
    pattern: str | None = None


class Parts(NamedTuple):
    """Where each part of a figure lies, in samples of which four make a pixel."""

    body: Flags
    marks: Flags
    outfit: Flags
    eyes: Flags


def parts_of(figure: Figure) -> Parts:
    x, y = (_X - figure.x) / figure.radius, (_Y - figure.y) / figure.radius
    for _ in range(POSES[figure.pose]):
        x, y = y, -x
    body, belly, eyes = _silhouette(figure.kind, x, y)
    marks = belly
    if figure.pattern:
        (near, far), distance = PATTERNS[figure.pattern], np.hypot(x, y - 0.1)
        marks = (near <= distance) & (distance < far)
    top, bottom = OUTFITS[figure.outfit]
    return Parts(body, body & marks, body & (top < y) & (y < bottom), body & eyes)


def to_pixels(samples: NDArray[Any]) -> Plane:
    """Averages (height, width, ...) samples into pixels."""
    pixels: Plane = samples.reshape(SIZE, _SUPERSAMPLE, SIZE, _SUPERSAMPLE, *samples.shape[2:]).mean((1, 3))
    return pixels


def draw(figures: list[Figure], ground: str, sky: tuple[float, float, float], phase: float = 0.0) -> Plane:
    """Returns the (4, SIZE, SIZE) picture. `phase` shifts the horizon sideways."""
    picture = np.zeros((*_X.shape, 4))
    picture[..., :3] = sky
    picture[_horizon(ground, _X + phase) < _Y, :3] = GROUNDS[ground]
    for figure in figures:
        parts, colour = parts_of(figure), np.array(colorsys.hsv_to_rgb(figure.body_hue, 1, 1))
        picture[parts.body] = (*colour, 1)
        picture[parts.marks, :3] = 1 if figure.pattern else colorsys.hsv_to_rgb(figure.belly_hue, 1, 1)
        picture[parts.outfit, :3] = colorsys.hsv_to_rgb(figure.outfit_hue, 1, 0.55)
        picture[parts.eyes, :3] = 0.2 * colour
    return to_pixels(picture).transpose(2, 0, 1)


def random_picture(rng: np.random.Generator, posed: bool = False) -> tuple[Plane, str]:
    """Returns a picture and its prompt. Identical twins are what teach self-attention to copy a look."""
    figures, ground, who = _random_scene(rng, posed)
    return _under_a_sky(rng, figures, ground), f"{who} in the {ground}"


def picture_with_reference(rng: np.random.Generator) -> tuple[Plane, str, Plane]:
    """Returns a picture, its prompt, and one of its characters somewhere else."""
    figures: list[Figure] = []
    while not figures:
        figures, ground, who = _random_scene(rng, False)
    figure = figures[rng.integers(len(figures))]
    alone = _placed(rng, figure.kind, np.array([figure.body_hue, figure.belly_hue]), 0, SIZE, rng.uniform(7, 10))
    reference = _under_a_sky(rng, [alone], str(rng.choice(list(GROUNDS))))
    return _under_a_sky(rng, figures, ground), f"{who} in the {ground}", reference


def _random_scene(rng: np.random.Generator, posed: bool) -> tuple[list[Figure], str, str]:
    ground = str(rng.choice(list(GROUNDS)))
    first, second = (str(kind) for kind in rng.choice(KINDS, 2, replace=False))
    look, other_look = rng.random((2, 2))
    shares = [0.27, 0.45, 0.25, 0.03] if posed else [0.30, 0.30, 0.36, 0.04]
    case = rng.choice(["one", "twins", "pair", "nobody"], p=shares)
    if case == "nobody":
        figures, who = [], ""
    elif case == "one":
        figures, who = [_placed(rng, first, look, 0, SIZE, rng.uniform(7, 10))], f"a {first}"
    else:
        if case == "twins":
            second, other_look = first, look
        halves = rng.permutation([0, SIZE // 2])
        figures = [
            _placed(rng, kind, hues, left, left + SIZE // 2, rng.uniform(6, 8))
            for kind, hues, left in zip((first, second), (look, other_look), halves, strict=True)
        ]
        who = f"two {first}" if case == "twins" and rng.random() < 0.5 else f"a {first} and a {second}"
    if posed and figures:
        figures, who = _dressed(rng, figures, who)
    return figures, ground, who


def _under_a_sky(rng: np.random.Generator, figures: list[Figure], ground: str) -> Plane:
    sky = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.35), rng.uniform(0.65, 0.95))
    return draw(figures, ground, sky, rng.uniform(0, SIZE))


def _dressed(rng: np.random.Generator, figures: list[Figure], who: str) -> tuple[list[Figure], str]:
    """Adds a pose, an outfit and patterns. The encoder knows no word order, so all figures share pose and outfit."""
    pose, outfit = (str(rng.choice(list(names), p=[0.5, 0.25, 0.25])) for names in (POSES, OUTFITS))
    # Looks are keyed by body hue, so that twins stay identical.
    looks = {figure.body_hue: (rng.random(), str(rng.choice(list(PATTERNS)))) for figure in figures}
    dressed = []
    for figure in figures:
        clothes, pattern = looks[figure.body_hue]
        dressed.append(replace(figure, pose=pose, outfit=outfit, outfit_hue=clothes, pattern=pattern))
    return dressed, " ".join(filter(None, [who, outfit and f"with {outfit}", pose]))


def _placed(rng: np.random.Generator, kind: str, hues: Plane, left: int, right: int, radius: float) -> Figure:
    x, y = rng.uniform(left + 0.9 * radius, right - 0.9 * radius), rng.uniform(radius, SIZE - 2 - radius)
    return Figure(kind, hues[0], hues[1], x, y, radius)


def _horizon(ground: str, x: Plane) -> Plane:
    if ground == "forest":
        return 19 + 1.5 * np.abs(x % 8 - 4)
    if ground == "city":
        return np.where(x % 16 < 7, 18.0, 24.0)
    if ground == "snow":
        return 19 + 0.4 * np.abs(x % 32 - 16)
    return 23 + (1.5 if ground == "desert" else 0.0) * np.sin(x * np.pi / 16)


def _silhouette(kind: str, x: Plane, y: Plane) -> tuple[Flags, Flags, Flags]:
    """The body, belly and eyes of a figure that spans -1 to 1."""

    def oval(across: Plane, cx: float, cy: float, rx: float, ry: float) -> Flags:
        return ((across - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 < 1

    side = np.abs(x)
    belly, eyes = oval(x, 0, 0.4, 0.36, 0.32), oval(side, 0.32, -0.25, 0.13, 0.13)
    if kind == "cat":
        ears = (side < 0.8) & (y < -0.2) & (y > -1.05 + 1.3 * (0.8 - side))
        body = oval(x, 0, 0.2, 0.9, 0.8) | ears
    elif kind == "robot":
        head = (side < 0.55) & (y > -0.7) & (y < 0)
        trunk = (side < 0.9) & (y >= 0) & (y < 0.95)
        body = head | trunk | ((side < 0.13) & (y > -1.05) & (y < 0))
    elif kind == "fish":
        body = oval(x, -0.22, 0, 0.76, 0.72) | ((x < 1) & (np.abs(y) < 1.1 * (x - 0.3)))
        belly, eyes = oval(x, -0.15, 0.3, 0.42, 0.26), oval(x, -0.52, -0.2, 0.13, 0.13)
    else:
        body = oval(x, 0, -0.25, 0.75, 0.75) | ((side < 0.75) & (y > -0.25) & (y < 0.85 + 0.17 * np.cos(10 * x)))
    return body, belly, eyes
