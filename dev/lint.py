"""Runs ruff on all code, and mypy and import-linter on the source."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from .paths import ROOT


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # Both take a package's name from its folder, and a checkout may be called anything.
        Path(scratch, "samecast").symlink_to(ROOT)
        project = str(ROOT / "pyproject.toml")
        settings = ["--config-file", project, "--cache-dir", str(ROOT / ".mypy_cache")]
        checks = [
            (["ruff", "check"], ROOT),
            (["ruff", "format", "--check"], ROOT),
            (["mypy", *settings, "-p", "samecast"], Path(scratch)),
            (["lint-imports", project, "--no-cache", "--no-logo"], Path(scratch)),
        ]
        tools = Path(sys.executable).parent
        codes = [subprocess.run([tools / tool, *flags], cwd=cwd).returncode for (tool, *flags), cwd in checks]
    sys.exit(max(codes))
