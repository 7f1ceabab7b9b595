"""Inputs that several nodes have."""

from __future__ import annotations

import comfy.samplers
from comfy_api.latest import io
from torch import Tensor

from ..core import limits

CATEGORY = "Samecast"
SPEED_CATEGORY = "Samecast/speed"


def model_input() -> io.Input:
    return io.Model.Input("model", tooltip="An SDXL, SD 1.5 or SD 2 model. Samecast's patches chain in any order.")


def model_output() -> io.Output:
    return io.Model.Output(tooltip="The patched model, for any sampler.")


def share_input(name: str, default: float, tooltip: str, most: float = 1.0, advanced: bool = False) -> io.Input:
    return io.Float.Input(
        name, default=default, min=0.0, max=most, step=0.005, round=0.001, tooltip=tooltip, advanced=advanced
    )


def cutoff_input(default: float) -> io.Input:
    return share_input(
        "cutoff_percent",
        default,
        "Guidance stops at this share of the way, and later steps cost half. 1 never stops it.",
    )


def ksampler_inputs() -> list[io.Input]:
    return [
        model_input(),
        io.Int.Input(
            "seed",
            default=0,
            min=0,
            max=limits.SEED,
            control_after_generate=True,
            tooltip="Each page's seed comes from this and the page's text. Keep it fixed while you edit a story.",
        ),
        io.Int.Input("steps", default=30, min=1, max=10000, tooltip="How many steps the sampler takes."),
        io.Float.Input(
            "cfg", default=5.0, min=0.0, max=100.0, step=0.1, round=0.01, tooltip="How hard to follow the prompt."
        ),
        io.Combo.Input("sampler_name", comfy.samplers.KSampler.SAMPLERS, tooltip="The sampling algorithm."),
        io.Combo.Input("scheduler", comfy.samplers.KSampler.SCHEDULERS, tooltip="How the noise falls over the steps."),
        io.Conditioning.Input("positive", tooltip="A story from Story Prompts or Pick Pages, or any prompt."),
        io.Conditioning.Input("negative", tooltip="What to keep out of the pictures."),
        io.Latent.Input("latent_image", tooltip="One latent a page."),
        io.Float.Input(
            "denoise", default=1.0, min=0.0, max=1.0, step=0.01, tooltip="Below 1, the latent's pictures are redrawn."
        ),
    ]


def as_mask_batch(masks: Tensor | None) -> Tensor | None:
    """Nodes give masks with two, three or four dimensions."""
    return None if masks is None else masks.reshape(-1, *masks.shape[-2:]).float()
