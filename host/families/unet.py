"""SDXL, SD 1.5 and SD 2: the host's UNet."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from comfy.ldm.modules.attention import SpatialTransformer
from comfy.ldm.modules.diffusionmodules.openaimodel import Downsample, UNetModel, Upsample
from torch import Tensor

from ...core.layout import Layout, Stack, StackKey
from .family import Family, Route, StackHooks


class UNet(Family):
    def hook_stacks(self, model: Any, hooks: StackHooks, until: ExitStack) -> None:
        """Uses PyTorch's hooks, as no host seam around a stack works in every version. Attention has its own seam."""

        def enter(_: Any, args: tuple[Tensor], kwargs: dict[str, Any]) -> tuple[tuple[Tensor], dict[str, Any]]:
            options = kwargs["transformer_options"]
            return (hooks.enter(args[0], options["block"], tuple(options["activations_shape"][2:]), options),), kwargs

        for _, layer in _layers(model.diffusion_model):
            if isinstance(layer, SpatialTransformer):
                until.enter_context(layer.transformer_blocks[0].register_forward_pre_hook(enter, with_kwargs=True))
                until.enter_context(
                    layer.transformer_blocks[-1].register_forward_hook(lambda *hook_args: hooks.leave(hook_args[2]))
                )


def read(model: Any) -> Family | None:
    """The family of a still-picture UNet with transformer blocks in its decoder, or None for any other model."""
    unet = model.diffusion_model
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
    return UNet(Route.ATTENTION, layout) if layout.shared else None


def _layers(unet: Any) -> Iterator[tuple[StackKey, Any]]:
    sides = {"input": unet.input_blocks, "middle": [unet.middle_block or ()], "output": unet.output_blocks}
    for side, blocks in sides.items():
        for index, block in enumerate(blocks):
            yield from (((side, index), layer) for layer in block)
