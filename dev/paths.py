"""Names the project's paths."""

from __future__ import annotations

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKFLOWS = ROOT / "workflows"
HOST = Path(os.environ["COMFYUI_PATH"])
