"""The one error that Samecast raises for users."""

from __future__ import annotations


class SamecastError(ValueError):
    """One sentence that names the node or page, what is wrong, and the mend."""


def check_range(node: str, name: str, value: float, low: float, high: float) -> None:
    """The host checks typed values only. A linked one arrives unchecked."""
    if not low <= value <= high:
        raise SamecastError(f"{node}: {name} is {value}, so set it from {low:g} to {high:g}.")
