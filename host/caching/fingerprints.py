"""Fingerprints of the host's objects. Two that are equal stand for the same effect on a page."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import inspect
import itertools
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import comfy.hooks
import comfy.model_patcher
import comfy.samplers
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..seams import KEY

_HOST = Path(comfy.samplers.__file__).resolve().parents[1]
# The stock patches and guiders that treat each page on its own, wherever it stands in the batch.
_PAGE_BY_PAGE = {
    _HOST / "comfy_api" / "torch_helpers" / "torch_compile.py",
    *(
        _HOST / "comfy_extras" / f"nodes_{name}.py"
        for name in (
            *("advanced_samplers", "apg", "cfg", "custom_sampler", "differential_diffusion", "eps", "freelunch"),
            *("model_advanced", "model_downscale", "nag", "pag", "sag", "torch_compile"),
        )
    ),
}
# The host works these out in each run, from what is fingerprinted elsewhere.
_DERIVED = (KEY, "to_load_options", "registered_hooks")
_PLAIN = (type(None), bool, int, float, str, bytes, enum.Enum, uuid.UUID, torch.dtype, torch.device)

_NO_GRAD = torch.no_grad()(lambda: None).__code__
_numbers = itertools.count(1)
_identities = WeakIdKeyDictionary()


class Unknown(Exception):
    """Something that may change a page in a way that we cannot see. Its text names it for the user."""


def identity(thing: Any) -> int:
    """A number that no other object gets, without keeping this one alive.

    The host hands back the same object until the node that made it runs again, so this stands for its inputs.
    """
    if thing not in _identities:
        _identities[thing] = next(_numbers)
    return int(_identities[thing])


def when_gone(thing: Any, forget: Callable[[int], None]) -> None:
    """Calls `forget` with the thing's identity once it is gone. Asking again adds nothing."""
    if thing not in _identities:
        weakref.finalize(thing, forget, identity(thing))


class Fingerprinter:
    """Hashes things. It reads a tensor only once, however many pages have it, so it must not outlast a run."""

    def __init__(self) -> None:
        self._digests = WeakIdKeyDictionary()

    def __call__(self, *things: Any) -> bytes:
        return hashlib.sha256(repr(list(self._parts(things))).encode()).digest()

    def _parts(self, thing: Any) -> Iterator[Any]:
        if isinstance(thing, _PLAIN):
            yield (thing,)
        elif isinstance(thing, Tensor):
            if thing not in self._digests:
                content = thing.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
                self._digests[thing] = hashlib.sha256(content.data).digest()
            yield thing.dtype, thing.shape, self._digests[thing]
        elif isinstance(thing, list | tuple):
            yield "list", len(thing)
            for item in thing:
                yield from self._parts(item)
        elif isinstance(thing, Mapping):
            # An empty entry is as good as none, and the host leaves some behind.
            for key, value in thing.items():
                if key not in _DERIVED and (parts := list(self._parts(value))):
                    yield from (("key", key), *parts, ("end",))
        else:
            yield from self._parts(_described(thing))


def _described(thing: Any) -> Any:
    if isinstance(thing, comfy.model_patcher.ModelPatcher):
        patches = (thing.model_options, thing.wrappers, thing.callbacks, thing.injections, thing.additional_models)
        # A compiled module is PyTorch's, and gives the pictures of the one that it wraps.
        objects = {name: patch for name, patch in thing.object_patches.items() if not hasattr(patch, "_orig_mod")}
        weights = (_by_identity(thing.patches), thing.weight_wrapper_patches, thing.force_cast_weights)
        return identity(thing.model), _changed_in_place(thing.model), weights, thing.forced_hooks, objects, patches
    if isinstance(thing, comfy.hooks.HookGroup):
        return thing.hooks
    if isinstance(thing, comfy.hooks.Hook):
        if type(thing) is not comfy.hooks.WeightHook:
            raise Unknown("a hook that is no LoRA")
        # The host clones hooks freely, and the clones share these two.
        return identity(thing.hook_ref), identity(thing.hook_keyframe)
    if dataclasses.is_dataclass(thing) and type(thing).__module__.startswith(__name__.rsplit(".", 3)[0]):
        return type(thing).__name__, [getattr(thing, part.name) for part in dataclasses.fields(thing) if part.compare]
    # The host's samplers are wrapped in torch.no_grad.
    if isinstance(thing, FunctionType) and thing.__code__ is _NO_GRAD:
        thing = inspect.unwrap(thing)
    check_source(thing)
    if isinstance(thing, FunctionType) and not thing.__closure__:
        return thing.__module__, thing.__qualname__, thing.__code__.co_firstlineno, thing.__defaults__
    # A bound method is made anew each time that it is asked for.
    return (identity(thing.__self__), thing.__name__) if inspect.ismethod(thing) else identity(thing)


def _by_identity(patch: Any) -> Any:
    """Weights are too large to hash, and the host's own id for them changes at each run with a hook LoRA."""
    if isinstance(patch, dict):
        return [(key, _by_identity(part)) for key, part in patch.items()]
    if isinstance(patch, list | tuple):
        return [_by_identity(part) for part in patch]
    return patch if isinstance(patch, _PLAIN) else identity(patch)


def _changed_in_place(model: torch.nn.Module) -> Any:
    """What a node has changed with no patch to show for it, as seamless tiling does."""
    if any("forward" in vars(layer) or "_conv_forward" in vars(layer) for layer in model.modules()):
        raise Unknown("a node that changes the model's layers")
    return [layer.padding_mode for layer in model.modules() if isinstance(layer, torch.nn.Conv2d)]


def check_source(thing: Any) -> None:
    """Code from anywhere else may go by a page's place in the batch, or mix the pages."""
    code = getattr(thing, "__code__", None)
    module = inspect.getmodule(type(thing))
    path = Path(code.co_filename if code else getattr(module, "__file__", None) or type(thing).__name__).resolve()
    if path not in _PAGE_BY_PAGE and _HOST / "comfy" not in path.parents:
        folders = [folder.name for folder in path.parents if folder.parent.name == "custom_nodes"]
        raise Unknown(f"the pack {folders[0]}" if folders else f"the patch in {path.name}")
