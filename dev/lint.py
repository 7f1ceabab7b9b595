"""Runs ruff on all code and mypy on the source."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from .paths import ROOT


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # mypy takes a package's name from its folder, and a checkout may be called anything.
        Path(scratch, "samecast").symlink_to(ROOT)
        settings = ["--config-file", str(ROOT / "pyproject.toml"), "--cache-dir", str(ROOT / ".mypy_cache")]
        checks = [
            (["ruff", "check"], ROOT),
            (["ruff", "format", "--check"], ROOT),
            (["mypy", *settings, "-p", "samecast"], Path(scratch)),
        ]
        codes = [subprocess.run([sys.executable, "-P", "-m", *own], cwd=cwd).returncode for own, cwd in checks]
    sys.exit(max(codes))
