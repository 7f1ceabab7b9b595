"""PixArt. Its layers take none of the host's patches, so FreqTS reaches them by PyTorch's hooks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import comfy.ldm.modules.attention as backends
from comfy.ldm.pixart.pixartms import PixArtMS
from torch import Tensor

from ...core.layout import Layout, Stack
from .family import Family, Route, StackHooks

_STACK = ("blocks", 0)
# The paper has no whole steps. One in three, as on a UNet, would save less than its 1.6 times.
_WHOLE_EVERY = 4


class PixArt(Family):
    def hook_stacks(self, model: Any, hooks: StackHooks, until: ExitStack) -> None:
        network, call = model.diffusion_model, dict[str, Any]()

        def note(_: Any, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> None:
            call.update(kwargs, grid=tuple(side // network.patch_size for side in args[0].shape[2:]))

        def enter(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return hooks.enter(args[0], _STACK, call["grid"], call["transformer_options"]), *args[1:]

        until.enter_context(network.register_forward_pre_hook(note, with_kwargs=True))
        until.enter_context(network.blocks[0].register_forward_pre_hook(enter))
        until.enter_context(network.blocks[-1].register_forward_hook(lambda *hook_args: hooks.leave(hook_args[2])))
        for index, block in enumerate(network.blocks):
            for handle in _hook_attention(block.attn, index, hooks):
                until.enter_context(handle)


def _hook_attention(attention: Any, block: int, hooks: StackHooks) -> Iterator[Any]:
    """Hooks attention. It cannot take more keys than queries, so its answer for the few tokens is replaced."""
    projected: list[Tensor] = []

    def attend(*_: Any) -> Tensor | None:
        q, k, v = projected.pop().chunk(3, -1)
        whole = hooks.attend(block, attention.k_norm(k), v)
        out: Tensor | None = whole and backends.optimized_attention(attention.q_norm(q), *whole, attention.num_heads)
        return out

    yield attention.qkv.register_forward_hook(lambda *hook_args: projected.append(hook_args[2]))
    yield attention.proj.register_forward_pre_hook(attend)


def read(model: Any) -> Family | None:
    network = model.diffusion_model
    # The largest checkpoints pool their keys over the grid, which a choice of tokens no longer has.
    if not isinstance(network, PixArtMS) or any(block.attn.sr_ratio > 1 for block in network.blocks):
        return None
    stack = Stack(_STACK, network.depth, network.hidden_size, network.hidden_size, network.patch_size)
    return PixArt(Route.NONE, Layout((stack,), (), _WHOLE_EVERY))
