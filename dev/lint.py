"""Runs ruff on all code, mypy and import-linter on the source, and ESLint on the editor's scripts."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .paths import ROOT

_ESLINT = ("eslint@10.17.0", "@eslint/js@10.0.1", "globals@17.15.1")


def _eslint() -> int:
    """Installs ESLint into the Python environment's folder on first use, so that the checkout holds no packages."""
    node, npm = shutil.which("node"), shutil.which("npm")
    if not node or not npm:
        print("ESLint needs Node.js 20.19 or newer, with npm, on the PATH.", file=sys.stderr)
        return 1
    packages = Path(sys.prefix, "+".join(_ESLINT).replace("/", "-"), "node_modules")
    if not packages.exists():
        with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
            quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
            subprocess.run([npm, "install", "--prefix", scratch, *quiet, *_ESLINT], check=True)
            packages.parent.mkdir(exist_ok=True)
            Path(scratch, "node_modules").rename(packages)
    command = [node, str(packages / "eslint" / "bin" / "eslint.js"), "--config", "dev/eslint.config.cjs", "web"]
    return subprocess.run(command, cwd=ROOT, env={**os.environ, "NODE_PATH": str(packages)}).returncode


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
    sys.exit(max(*codes, _eslint()))
