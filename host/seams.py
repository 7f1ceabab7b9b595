"""The host's seams that sharing hangs on. A host that dropped one would draw an unshared book and raise nothing."""

from __future__ import annotations

import inspect
from functools import cache

import comfy.ldm.modules.attention
import comfy.model_base
import comfy.sampler_helpers
import comfy.samplers

from ..core.errors import SamecastError

# What our settings and wrappers are filed under, in the host's options.
KEY = "samecast"
# Each seam, and the module whose source must name it. What we import fails loudly, and needs no row.
SEAMS = {
    "OUTER_SAMPLE": comfy.samplers,
    "PREDICT_NOISE": comfy.samplers,
    "CALC_COND_BATCH": comfy.samplers,
    "uuids": comfy.samplers,
    "PREPARE_SAMPLING": comfy.sampler_helpers,
    "patches_replace": comfy.ldm.modules.attention,
    "attn1_output_patch": comfy.ldm.modules.attention,
    "activations_shape": comfy.ldm.modules.attention,
    "block_index": comfy.ldm.modules.attention,
    "reference_latents": comfy.model_base,
}


@cache
def missing() -> list[str]:
    return [name for name, module in SEAMS.items() if name not in inspect.getsource(module)]


def check_host(node: str) -> None:
    if lacking := missing():
        raise SamecastError(
            f"{node}: this ComfyUI has no {lacking[0]}, which Samecast works through, so update both, or go back to "
            "the ComfyUI that you had."
        )
