"""The nodes that stand in for the checkpoint and ControlNet loaders, and count what the miniature does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from comfy_api.latest import ComfyExtension, io

from .model import MINIATURES, PLAIN, load_clip, load_model
from .untrained import random_controlnet
from .vae import load_vae

_COUNTS = Counter[str]()


def _counted(name: str, function: Callable[..., Any], count: Callable[[Any], int]) -> Callable[..., Any]:
    def call(given: Any, *args: Any, **kwargs: Any) -> Any:
        _COUNTS[name] += count(given)
        return function(given, *args, **kwargs)

    return call


class MiniatureLoader(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastMiniature",
            display_name="Load Miniature",
            category="Samecast/testing",
            inputs=[io.Combo.Input("which", list(MINIATURES), default=PLAIN.name, optional=True)],
            outputs=[io.Model.Output(), io.Clip.Output(), io.Vae.Output()],
        )

    @classmethod
    def execute(cls, which: str = PLAIN.name) -> io.NodeOutput:
        model, clip, vae = load_model(which=MINIATURES[which]), load_clip(MINIATURES[which]), load_vae()
        encoder, codec = clip.cond_stage_model, vae.first_stage_model
        model.model.apply_model = _counted("rows", model.model.apply_model, len)
        encoder.encode_token_weights = _counted("prompts", encoder.encode_token_weights, lambda _: 1)
        codec.decode = _counted("decodes", codec.decode, len)
        return io.NodeOutput(model, clip, vae)


class MiniatureCounts(io.ComfyNode):
    """Shows how many prompts were encoded, rows run and pictures decoded since it last ran."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(node_id="SamecastMiniatureCounts", category="Samecast/testing", is_output_node=True)

    @classmethod
    def fingerprint_inputs(cls) -> float:
        return float("nan")

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(ui={name: [_COUNTS.pop(name, 0)] for name in ("prompts", "rows", "decodes")})


class MiniatureControlNet(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SamecastMiniatureControlNet",
            display_name="Load Miniature's Random ControlNet",
            category="Samecast/testing",
            outputs=[io.ControlNet.Output()],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(random_controlnet())


class MiniatureExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [MiniatureLoader, MiniatureCounts, MiniatureControlNet]
