"""Keeping fits in the host's user folder."""

from __future__ import annotations

import contextlib
from pathlib import Path

import folder_paths

from ...core.errors import SamecastError
from ...core.speed.fitted.fit import Case, Fit, parse_fit

# Fits that could not be written are kept here until the host stops.
_UNSAVED: dict[Path, Fit] = {}


def file_of(case: Case) -> Path:
    """The path of a fit's file, relative to the user folder."""
    return Path("samecast", "fits", f"{'_'.join(case.words)}.txt")


def _path(case: Case) -> Path:
    return Path(folder_paths.get_user_directory(), file_of(case))


def load(case: Case) -> Fit | None:
    """The stored fit, or None if its file is missing or damaged."""
    path = _path(case)
    with contextlib.suppress(OSError, SamecastError):
        if (fit := parse_fit(path.read_text("utf-8", "replace"))) and fit.case == case:
            return fit
    return _UNSAVED.get(path)


def save(fit: Fit) -> None:
    path = _path(fit.case)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{fit}\n", "utf-8")
    except OSError:
        _UNSAVED[path] = fit


def is_saved(case: Case) -> bool:
    return _path(case) not in _UNSAVED
