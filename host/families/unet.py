"""Reading the shape of the host's UNet."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from comfy.ldm.modules.attention import SpatialTransformer
from comfy.ldm.modules.diffusionmodules.openaimodel import Downsample, UNetModel, Upsample

from ...core.errors import SamecastError
from ...core.layout import Layout, Stack, StackKey


def read_layout(model: Any, node: str) -> Layout:
    """Refuses a model that has no still-picture UNet with transformer blocks in its decoder."""
    unet = getattr(model, "diffusion_model", None)
    stacks, convolutions, scale = [], [], 1
    for key, layer in _layers(unet) if isinstance(unet, UNetModel) else ():
        if type(layer) is SpatialTransformer:
            cross = layer.transformer_blocks[0].attn2
            stacks.append(
                Stack(key, len(layer.transformer_blocks), cross.to_q.out_features, cross.to_k.in_features, scale)
            )
            continue
        if isinstance(layer, Downsample | Upsample):
            scale = scale * 2 if isinstance(layer, Downsample) else scale // 2
        # Sizes come from attributes: under dynamic VRAM a weight exists only during its layer's call.
        convolutions += [
            (part.in_channels * part.out_channels * math.prod(part.kernel_size), scale)
            for part in layer.modules()
            if isinstance(part, torch.nn.Conv2d)
        ]
    layout = Layout(tuple(stacks), tuple(convolutions))
    if not layout.shared:
        raise SamecastError(
            f"{node}: this {type(model).__name__} model has no UNet transformer blocks that Samecast can patch, so "
            "load an SDXL, SD 1.5 or SD 2 checkpoint."
        )
    return layout


def transformer_blocks(model: Any) -> list[Any]:
    """Each stack's live blocks. They are looked up for each call, because the host may reload a model as a copy."""
    return [own.transformer_blocks for _, own in _layers(model.diffusion_model) if isinstance(own, SpatialTransformer)]


def _layers(unet: Any) -> Iterator[tuple[StackKey, Any]]:
    sides = {"input": unet.input_blocks, "middle": [unet.middle_block or ()], "output": unet.output_blocks}
    for side, blocks in sides.items():
        for index, block in enumerate(blocks):
            yield from (((side, index), layer) for layer in block)
