"""The checkpoint that a fit belongs to: the model and text encoder as loaded or merged, without LoRAs or patches."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# How many of each tensor's numbers tell one checkpoint from another.
_SAMPLED = 16
# SDXL's files lack some of these, and the host leaves those as whatever was in memory.
_MAY_BE_UNSET = ("text_projection", "logit_scale")


class Checkpoint:
    def __init__(self, model: Any, clip: Any) -> None:
        self.model, self.clip = _stripped(model.clone()), clip.clone()
        _stripped(self.clip.patcher)
        self.clip.use_clip_schedule, self.clip.apply_hooks_to_conds = False, None
        self.sampling = model.get_model_object("model_sampling")

    def fingerprint(self) -> str:
        """A hash of the checkpoint that is the same on any machine, whether it is loaded in fp16, bf16 or fp32."""
        # What the model is taken to predict shows in what it makes of an output.
        one = torch.ones(1)
        settings = [self.sampling.sigmas, self.sampling.calculate_denoised(one, one, 3 * one), self.clip.layer_idx]
        digest = hashlib.sha256()
        for leaf in tree_leaves([*_weights(self.model, "diffusion_model."), *_weights(self.clip.patcher), settings]):
            # A quantised weight is a subclass, which may not be sliced. The biases beside it tell enough.
            if type(leaf) in (Tensor, torch.nn.Parameter):
                leaf = leaf.flatten()[:: max(leaf.numel() // _SAMPLED, 1)].cpu().bfloat16().tolist()
            if isinstance(leaf, list | int | float):
                digest.update(repr(leaf).encode())
        return digest.hexdigest()[:16]


def _weights(patcher: Any, prefix: str = "") -> Iterator[Any]:
    """Yields each weight as it was before any clone patched it, with what is merged into it."""
    for key, weight in sorted(dict(patcher.model.named_parameters()).items()):
        if key.startswith(prefix) and not any(name in key for name in _MAY_BE_UNSET):
            yield patcher.backup[key].weight if key in patcher.backup else weight, patcher.patches.get(key)


def _stripped(clone: Any) -> Any:
    # A merge's patch is the other model's list of weight and patches. A LoRA's is not a list.
    merges = {key: [patch for patch in patches if isinstance(patch[1], list)] for key, patches in clone.patches.items()}
    clone.patches, clone.patches_uuid = {key: patches for key, patches in merges.items() if patches}, uuid.uuid4()
    kept = ("model_sampling", "manual_cast_dtype")
    clone.object_patches = {name: patch for name, patch in clone.object_patches.items() if name in kept}
    clone.model_options = {"transformer_options": {}}
    for name in ("wrappers", "callbacks", "injections", "hook_patches", "weight_wrapper_patches", "additional_models"):
        setattr(clone, name, {})
    clone.forced_hooks = None
    return clone
