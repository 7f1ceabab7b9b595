"""The one attention path. Sharing, masks, pruning and FreqTS all meet here, in hooks that last one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from comfy.ldm.modules.attention import optimized_attention
from torch import Tensor

from ...core.layout import Layout, Stack, StackKey
from ...kernels.attention import Attend
from ..features.freqts import Selector
from ..features.placing import Placer
from ..features.pruning import Pruner, take
from ..features.sharing import Bank, Tokens
from ..features.watching import Watcher
from .batch import Call, Options, grid_of, layer_of, retiled

# Another pack's replacement for the same layer, such as IPAdapter's.
Owner = Callable[[Tensor, Tensor, Tensor, Options], Tensor] | None


@dataclass
class Layers:
    call: Call
    layout: Layout
    bank: Bank | None = None
    watcher: Watcher | None = None
    placer: Placer | None = None
    pruner: Pruner | None = None
    selector: Selector | None = None
    fired: bool = field(default=False, init=False)

    @contextmanager
    def installed(self, model_options: Options, blocks: Mapping[StackKey, Any]) -> Iterator[Options]:
        """Yields the options to call the host with. The model is as it was afterwards, whatever happens."""
        options = dict(model_options["transformer_options"])
        replaced = {name: dict(own) for name, own in options.get("patches_replace", {}).items()}
        layout = self.layout
        self_attention = layout.stacks if self.selector else layout.shared if self.bank else ()
        _replace(replaced, "attn1", self_attention, self._self_attention)
        everywhere = self.placer or (self.selector and replaced.get("attn2"))
        cross_attention = layout.stacks if everywhere else {*layout.watched, layout.shared[-1]} if self.watcher else ()
        _replace(replaced, "attn2", cross_attention, self._cross_attention)
        if replaced:
            options["patches_replace"] = replaced
        if self.pruner:
            # Innermost, so that other packs' output patches see every token.
            patches = options["patches"] = dict(options.get("patches", {}))
            patches["attn1_patch"] = [*patches.get("attn1_patch", []), self._prune]
            patches["attn1_output_patch"] = [self._restore, *patches.get("attn1_output_patch", [])]
        with ExitStack() as hooks:
            if self.selector:
                hooks.callback(self.selector.release)
            # The host has no seam around a stack's feed-forward layers that every version calls.
            for own in blocks.values() if self.selector else ():
                hooks.enter_context(own[0].register_forward_pre_hook(self._enter_stack, with_kwargs=True))
                hooks.enter_context(own[-1].register_forward_hook(self._leave_stack))
            yield {**model_options, "transformer_options": options}

    @property
    def _positions(self) -> Tensor | None:
        return self.selector.positions if self.selector else None

    def _enter_stack(self, _: Any, args: tuple[Tensor], kwargs: Options) -> tuple[tuple[Tensor], Options]:
        assert self.selector is not None
        (tokens,), options = args, kwargs["transformer_options"]
        rows = self.call.rows(options, len(tokens))
        return (self.selector.enter(rows, options["block"], tokens, grid_of(options)),), kwargs

    def _leave_stack(self, _: Any, __: Any, out: Tensor) -> Tensor:
        assert self.selector is not None
        return self.selector.leave(out)

    def _prune(self, q: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, Tensor, Tensor]:
        assert self.pruner is not None
        self.fired = True
        if self._positions is not None:
            return q, k, v
        kept = self.pruner.prune(self.call.rows(options, len(q)), q, grid_of(options))
        return kept, kept, kept

    def _restore(self, out: Tensor, _: Options) -> Tensor:
        assert self.pruner is not None
        return self.pruner.restore(out)

    def _self_attention(self, owner: Owner, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        self.fired = True
        rows, grid, layer = self.call.rows(options, len(q)), grid_of(options), layer_of(options)
        slots = self.pruner.slots if self.pruner else None
        if slots is None and self._positions is None and not q.shape[1] == k.shape[1] == grid[0] * grid[1]:
            raise retiled()
        grid_k, grid_v = (k, v) if slots is None else (take(k, slots), take(v, slots))
        if self.selector:
            grid_k, grid_v = self.selector.keys_values(layer[2], grid_k, grid_v)
            if self._positions is not None:
                k, v = grid_k, grid_v
        attend = partial(_attention, options)
        # An owner may hand back its own input, which routing must not write into.
        plain: Attend = attend if owner is None else lambda q, k, v: owner(q, k, v, options).clone()
        if not self.bank or layer[0] != "output":
            return plain(q, k, v)
        tokens = Tokens(q, k, v, grid_k, grid_v, grid, slots, self.selector.selected if self.selector else None)
        return self.bank.attend(layer, rows, tokens, attend, plain)

    def _cross_attention(self, owner: Owner, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
        self.fired = True
        rows, grid, positions = self.call.rows(options, len(q)), grid_of(options), self._positions
        if self.watcher and positions is None:
            if any(options["block"] == own.key for own in self.layout.watched):
                self.watcher.watch(rows, q, k, options["n_heads"], grid)
            if layer_of(options) == self.layout.last_block:
                self.watcher.sharpen(rows, q, grid)
        if owner is None:
            out = _attention(options, q, k, v)
        elif positions is None:
            out = owner(q, k, v, options)
        else:
            # An owner may infer the grid from the number of tokens, as IPAdapter's regional masks do.
            spread = q.new_zeros(len(q), grid[0] * grid[1], q.shape[2])
            spread.scatter_(1, positions[..., None].expand_as(q), q)
            out = take(owner(spread, k, v, options), positions)
        if not self.placer:
            return out
        outputs = list(out)
        for index, row in enumerate(rows):
            if self.placer.places(row):
                own = (q[index], k[index], v[index])
                placed = self.placer.attend(row, *own, options, grid, None if positions is None else positions[index])
                # What an owner adds to the plain attention is kept.
                added = out[index] - _attention(options, *(part[None] for part in own))[0] if owner else 0
                outputs[index] = placed + added
        return torch.stack(outputs)


def _attention(options: Options, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    out: Tensor = optimized_attention(
        q, k, v, options["n_heads"], attn_precision=options["attn_precision"], transformer_options=options
    )
    return out


def _replace(replaced: Options, name: str, stacks: Iterable[Stack], hook: Callable[..., Tensor]) -> None:
    for stack in stacks:
        owners = replaced.setdefault(name, {})
        for block in range(stack.depth):
            layer = (*stack.key, block)
            owners[layer] = partial(hook, owners.get(layer, owners.get(stack.key)))
