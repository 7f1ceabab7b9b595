"""A tiny trained model for tests and the demo. As a node pack, it loads where the stock loader would refuse it."""

from __future__ import annotations

from typing import Any


async def comfy_entrypoint() -> Any:
    from .loader import MiniatureExtension

    return MiniatureExtension()
