"""Runs one of the project's modules, beside the ComfyUI in COMFYUI_PATH if it is set: `launch.py MODULE [FLAGS]`.

The checkout is imported as `samecast` and kept off `sys.path`, where its `nodes` would shadow ComfyUI's.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path

# These measure what a user's server does, so pages are remembered in them.
_REMEMBERING = ("benchmarks.gpu", "benchmarks.tally")
# These only start other programs, and importing the host takes ten seconds.
_WITHOUT_HOST = ("dev.lint", "dev.testing")


def _load_host(path: str) -> None:
    sys.path.insert(0, path)
    import comfy.cli_args
    import torch

    # An older ComfyUI puts comfy/ on the path, where its utils.py would hide this package.
    importlib.import_module("utils")

    comfy.cli_args.args.cpu = not (torch.cuda.is_available() or torch.backends.mps.is_available())
    # What ComfyUI picks on a GPU. Its default on a CPU is slower, and is covered by a test of its own.
    comfy.cli_args.args.use_pytorch_cross_attention = True


def load(remembering: bool = False, with_host: bool = True) -> None:
    if "samecast" in sys.modules:
        return
    if host := os.environ.get("COMFYUI_PATH") if with_host else None:
        _load_host(host)
    spec = importlib.util.spec_from_file_location("samecast", Path(__file__).parents[1] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["samecast"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["samecast"])
    if host and not remembering:
        # A test or a benchmark that draws a page twice means to, unless it asks for the memory.
        importlib.import_module("samecast.host.caching.caches").DRAWINGS.budget = 0


# A benchmark's worker process imports this file again, under the second name.
if __name__ in ("__main__", "__mp_main__"):
    module = "".join(sys.argv[1:2])
    load(remembering=module in _REMEMBERING, with_host=module not in _WITHOUT_HOST)
if __name__ == "__main__":
    importlib.import_module(f"samecast.{sys.argv.pop(1)}").main()
