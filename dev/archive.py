"""Builds the Registry's archive: the tracked files, less those in .comfyignore."""

from __future__ import annotations

import subprocess
import zipfile
from pathlib import Path

from .paths import ROOT


def build_archive(path: Path) -> None:
    def tracked(*flags: str) -> set[str]:
        listing = subprocess.run(
            ["git", "ls-files", "-z", *flags], cwd=ROOT, capture_output=True, check=True, text=True
        )
        return set(listing.stdout.split("\0")[:-1])

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(tracked() - tracked("--cached", "--ignored", "--exclude-from=.comfyignore")):
            archive.write(ROOT / name, name)


def main() -> None:
    path = ROOT / "dist" / "node.zip"
    path.parent.mkdir(exist_ok=True)
    build_archive(path)
    print(f"Built {path}")
