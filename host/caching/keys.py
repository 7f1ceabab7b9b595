"""A picture's content key: a hash of all that shapes it. Names and its place in the book are no part of it."""

from __future__ import annotations

from typing import Any

import comfy.controlnet
import comfy.samplers

from ...core.book.pictures import Finished, Picture
from ..compat.controlnet import chain_of
from ..prompts import BOOK, GUARD, Cond, without
from ..steps.conditioning import BY_ROW, conditioning_for
from ..steps.feature import Run
from ..steps.noise import start_of
from ..steps.request import SampleRequest
from .fingerprints import Fingerprinter, Unknown, check_source, identity

# What the host's own conditioning nodes set.
_KNOWN = {
    *(*BY_ROW, BOOK, "uuid", "control", "hooks", "model_conds", "reference_latents", "reference_latents_method"),
    *("area", "strength", "mask_strength", "set_area_to_bounds", "default", "control_apply_to_uncond"),
    *("start_percent", "end_percent", "clip_start_percent", "clip_end_percent", "guidance", "aesthetic_score"),
    *("width", "height", "crop_w", "crop_h", "target_width", "target_height"),
}
_CONTROLS = (comfy.controlnet.ControlNet, comfy.controlnet.ControlLora, comfy.controlnet.T2IAdapter)
_CONTROL_MODELS = ("control_model", "t2i_model", "vae")
_CONTROL_SETTINGS = (
    *("strength", "timestep_percent_range", "global_average_pooling", "compression_ratio", "upscale_algorithm"),
    *("extra_args", "strength_type", "concat_mask", "extra_hooks", "control_model_wrapped", "manual_cast_dtype"),
    *("cond_hint_original", "extra_concat_orig"),
)
# What a guider holds beside its settings.
_OF_A_RUN = (
    *("conds", "original_conds", "model_options", "inner_model", "loaded_models"),
    *("uncond_inner", "uncond_loaded", "_uncond_neg", "_uncond_conds"),
)


def content_keys(run: Run) -> dict[Picture, bytes]:
    """Raises Unknown if the run has anything whose effect cannot be told."""
    _check_known(request := run.request)
    guider, sampler, fingerprint = request.guider, request.sampler, Fingerprinter()
    shared = fingerprint(
        type(guider).__name__,
        without(vars(guider), *_OF_A_RUN),
        request.fit or (sampler.sampler_function, sampler.extra_options, sampler.inpaint_options),
        # The last bits depend on the device that the model lay on when they were worked out.
        [f"{sigma:.4g}" for sigma in request.sigmas.tolist()],
        [(type(feature).__name__, feature.settings) for feature in run.features],
    )
    keys: dict[Picture, bytes] = {}
    for picture, reads in run.plan.reads.items():
        conds = conditioning_for(request, [picture])
        keys[picture] = fingerprint(
            shared,
            (picture.seed, picture.size, picture.zones, picture.prompt, picture.masks, picture.attempts),
            {branch: list(map(_described, prompts)) for branch, prompts in conds.items()},
            picture.latent if isinstance(picture, Finished) else start_of(request, picture, picture.seed),
            [
                (picture.subjects.index(name), bare, keys[source], source.subjects.index(name))
                for (name, bare), sources in reads.items()
                for source in sources
            ],
        )
    return keys


def _check_known(request: SampleRequest) -> None:
    check_source(request.guider)
    if type(request.sampler) is not comfy.samplers.KSAMPLER:
        raise Unknown("another pack's sampler")
    for cond in (cond for prompts in request.conds.values() for cond in prompts):
        if unknown := sorted({*cond, *cond["model_conds"]} - {*_KNOWN, GUARD}):
            raise Unknown(f"the conditioning's '{unknown[0]}'")
        if any(type(control) not in _CONTROLS for control in chain_of(cond)):
            raise Unknown("another pack's ControlNet")


def _described(cond: Cond) -> Any:
    return dict(sorted(without(cond, BOOK, "uuid", "control").items())), list(map(_control, chain_of(cond)))


def _control(control: Any) -> Any:
    """Applying a ControlNet copies it, which happens again at each edit of the story, so its models stand for it."""
    weights = getattr(control, "control_weights", {})
    models = [*weights.values()] or [getattr(control, name, None) for name in _CONTROL_MODELS]
    return (
        [identity(model) for model in models if model is not None],
        [getattr(control, name, None) for name in _CONTROL_SETTINGS],
    )
