"""Runs pytest, passing its arguments on."""

from __future__ import annotations

import os
import subprocess
import sys

from .paths import ROOT


def main() -> None:
    # The models are so small that two processes beat two threads.
    workers = ["-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"]
    command = [sys.executable, "-P", "-m", "pytest", *workers, *sys.argv[1:]]
    sys.exit(subprocess.run(command, cwd=ROOT, env={"OMP_NUM_THREADS": "1", **os.environ}, check=False).returncode)
