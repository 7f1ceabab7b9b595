"""Samecast: the same characters on every page of a story. ComfyUI loads this folder as a node pack."""

from __future__ import annotations

from typing import Any

WEB_DIRECTORY = "./web"


async def comfy_entrypoint() -> Any:
    # Imported here, so that tools can import this file where ComfyUI is absent.
    from .nodes import SamecastExtension

    return SamecastExtension()
