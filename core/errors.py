"""The one error that Samecast raises for users."""

from __future__ import annotations

import importlib
from typing import Any


class SamecastError(ValueError):
    """An error whose message is one sentence: the node or page, what is wrong, and how to fix it."""


def check_range(node: str, name: str, value: float, low: float, high: float) -> None:
    """Refuses a value out of range. The host checks only typed values, so a linked one arrives unchecked."""
    if not low <= value <= high:
        raise SamecastError(f"{node}: {name} is {value}, so set it from {low:g} to {high:g}.")


def imported(package: str, node: str) -> Any:
    """One of our requirements, which the nodes load without."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise SamecastError(
            f"{node} needs the {package} package, so install Samecast's requirements.txt into ComfyUI's Python, and "
            "start ComfyUI again."
        ) from error
