"""TorchCompileModel beside our hooks.

The host's compiled model bakes in whichever hooks it first met. Ours is one graph in which each attention is an opaque
operation, and that runs the hook of the moment.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP, add_wrapper_with_key, copy_nested_dicts
from comfy_api.torch_helpers.torch_compile import COMPILE_KEY, TORCH_COMPILE_KWARGS
from torch import Tensor

from ...core.layout import StackKey
from ..families.family import Route
from ..steps.evaluation import Evaluation, Options
from ..steps.feature import Evaluate, Feature
from ..steps.layers import SELECTED, owner_of, with_options

_options: ContextVar[Options] = ContextVar("options")
# Written out, because PyTorch before 2.7 cannot read it from the annotations.
_SCHEMA = "(Tensor q, Tensor k, Tensor v, str name, str side, SymInt[] layer, SymInt[] shape, ScalarType? p) -> Tensor"


class Compiling(Feature[None]):
    order = 80
    _is_off = False

    def start(self) -> bool:
        options = self.request.guider.model_options
        around_model = options["transformer_options"]["wrappers"].get(WrappersMP.APPLY_MODEL, {})
        if not any(feature.patches_layers for feature in self.run.features) or not around_model.pop(COMPILE_KEY, None):
            return False
        asked = options[TORCH_COMPILE_KWARGS]
        # A graph break would hand layers to code that the host has compiled without our hooks.
        self._compiled = torch.compile(_forward, **asked | {"fullgraph": True})
        if self.request.family.route is not Route.ATTENTION:
            self._turn_off("FreqTS changes the model's layers")
        if asked["backend"] == "cudagraphs" or asked["mode"] in ("reduce-overhead", "max-autotune"):
            self._turn_off("CUDA graphs would replay one step's masks at every step")
        return True

    def call(self, evaluation: Evaluation, inner: Evaluate) -> list[Tensor]:
        changes = {"wrappers": copy_nested_dicts(evaluation.options["transformer_options"]["wrappers"])}
        add_wrapper_with_key(WrappersMP.DIFFUSION_MODEL, COMPILE_KEY, self._run, changes)
        return inner(with_options(evaluation, **changes))

    def _run(self, executor: Any, *args: Any, **kwargs: Any) -> Any:
        *inputs, options = args
        if SELECTED in options or any(options.get("patches", {}).values()):
            self._turn_off("Token Pruning, FreqTS or another node changes the model's layers")
        if not self._is_off:
            token = _options.set(options | {"original_shape": list(inputs[0].shape)})
            stacks = [stack.key for stack in self.request.layout.stacks]
            try:
                return self._compiled(executor.class_obj, stacks, inputs, kwargs)
            except Exception as error:
                # The compiler's errors have no common class, and their names change.
                if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                    raise
                self._turn_off("PyTorch could not compile this model in one piece")
            finally:
                _options.reset(token)
        return executor(*args, **kwargs)

    def _turn_off(self, reason: str) -> None:
        self.notes += [] if self._is_off else [f"TorchCompileModel is off, because {reason}."]
        self._is_off = True


def _forward(unet: Any, stacks: list[StackKey], inputs: list[Any], kwargs: Options) -> Any:
    opaque = {name: dict.fromkeys(stacks, partial(_enter, name)) for name in ("attn1", "attn2")}
    return unet._forward(*inputs, {"patches_replace": opaque}, **kwargs)


def _enter(name: str, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Any:
    layer = [options["block"][1], options["block_index"], options["transformer_index"], options["n_heads"]]
    return _attention(
        q, k, v, name, options["block"][0], layer, options["activations_shape"], options["attn_precision"]
    )


@torch.library.custom_op("samecast::attention", mutates_args=(), schema=_SCHEMA)
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    name: str,
    side: str,
    layer: list[int],
    shape: list[int],
    precision: torch.dtype | None,
) -> Tensor:
    index, block, number, heads = layer
    options = _options.get() | {"block": (side, index), "block_index": block, "transformer_index": number}
    options |= {
        "n_heads": heads,
        "dim_head": q.shape[2] // heads,
        "activations_shape": shape,
        "attn_precision": precision,
    }
    hook = owner_of(options, name, (side, index), block)
    # An operation may not return its own input, as PAG's attention does.
    return hook(q, k, v, options).clone(memory_format=torch.contiguous_format)


_attention.register_fake(lambda q, *_: q.new_empty(q.shape))
