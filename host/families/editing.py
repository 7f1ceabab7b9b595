"""Flux Kontext, Flux 2 and Qwen-Image-Edit, which read reference pictures.

Flux Dev and Qwen-Image have the same layers, so the host gives them references too, which they cannot use.
"""

from __future__ import annotations

from typing import Any

from .family import Family, Route

# Model classes are matched by name, because an older host lacks some. Subclasses, such as Chroma, read no references.
_KINDS = ("Flux", "Flux2", "QwenImage")


class Editing(Family):
    route = Route.REFERENCES


def read(model: Any) -> Family | None:
    return Editing() if type(model).__name__ in _KINDS else None
