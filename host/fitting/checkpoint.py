"""The checkpoint that a fit belongs to: the model and text encoder as they were loaded or merged, without LoRAs."""

from __future__ import annotations

import hashlib
import uuid
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# How many of each tensor's numbers tell one checkpoint from another.
_SAMPLED = 16


class Checkpoint:
    def __init__(self, model: Any, clip: Any) -> None:
        self.model, self.clip = _bare(model), clip.clone()
        self.clip.patcher, self.clip.use_clip_schedule, self.clip.apply_hooks_to_conds = (
            _bare(clip.patcher),
            False,
            None,
        )
        self.sampling = model.get_model_object("model_sampling")
        self.model.add_object_patch("model_sampling", self.sampling)
        if "manual_cast_dtype" in model.object_patches:
            self.model.set_model_compute_dtype(model.get_model_object("manual_cast_dtype"))

    def fingerprint(self) -> str:
        """The same on any machine, whichever of fp16, bf16 and fp32 the weights were loaded in."""
        weights = [self.model.get_key_patches("diffusion_model."), self.clip.get_key_patches()]
        # What the model is taken to predict shows in what it makes of an output.
        one = torch.ones(1)
        sampling = [self.sampling.sigmas, self.sampling.calculate_denoised(one, one, 3 * one), self.clip.layer_idx]
        digest = hashlib.sha256()
        for leaf in tree_leaves([[sorted(own.items(), key=lambda item: item[0]) for own in weights], sampling]):
            if isinstance(leaf, Tensor):
                leaf = leaf.flatten()[:: max(leaf.numel() // _SAMPLED, 1)].cpu().bfloat16().tolist()
            if isinstance(leaf, list | int | float):
                digest.update(repr(leaf).encode())
        return digest.hexdigest()[:16]


def _bare(patcher: Any) -> Any:
    loaded = patcher
    while loaded.parent is not None and loaded.parent.model is patcher.model:
        loaded = loaded.parent
    bare = loaded.clone()
    # A merge's patch is the other model's list of weight and patches. A LoRA's is not a list.
    merges = {key: [own for own in patches if isinstance(own[1], list)] for key, patches in patcher.patches.items()}
    if (merges := {key: own for key, own in merges.items() if own}) or bare.patches:
        bare.patches, bare.patches_uuid = merges, uuid.uuid4()
    return bare
