"""Random weights, and a ControlNet made of them. It steers nothing, but it goes through all of the host's code."""

from __future__ import annotations

import copy
from typing import Any

import comfy.cldm.cldm
import comfy.controlnet
import comfy.model_management
import comfy.ops
import torch

from .model import MINIATURE_UNET


def randomise(module: torch.nn.Module, seed: int = 0) -> None:
    """Sets random weights that keep activations near unit size. Large layers repeat one draw, which is far quicker."""
    pool = torch.randn(2**20 + 7, generator=torch.Generator().manual_seed(seed))
    for index, (name, weight) in enumerate([*module.named_parameters(), *module.named_buffers()]):
        if weight.ndim < 2:
            weight.data.fill_(name.endswith(("weight", "scale")))
        else:
            scaled = (pool.roll(7919 * index)[: weight.numel()] * weight[0].numel() ** -0.5).to(weight.dtype)
            weight.data.view(-1).copy_(scaled.repeat(-(-weight.numel() // len(scaled)))[: weight.numel()])


def random_controlnet(config: dict[str, Any] = MINIATURE_UNET) -> Any:
    """A CONTROL_NET that fits the miniature, or the UNet with this config."""
    unet = {key: value for key, value in copy.deepcopy(config).items() if key != "out_channels"}
    network = comfy.cldm.cldm.ControlNet(
        **unet, hint_channels=3, num_head_channels=32, operations=comfy.ops.manual_cast
    )
    randomise(network)
    # Quiet enough to leave the miniature's pictures standing.
    for output in (*network.zero_convs, network.middle_block_out):
        output[0].weight.data *= 0.02
    return comfy.controlnet.ControlNet(network, load_device=comfy.model_management.get_torch_device())
