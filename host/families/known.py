"""Finding a model's family."""

from __future__ import annotations

from typing import Any

from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel

from ...core.errors import SamecastError
from . import pixart, unet
from .family import Family, Route

_WITH_A_ROUTE = "SDXL, SD 1.5, SD 2, Flux Kontext, Flux 2 or Qwen-Image-Edit"
# These read reference pictures. Flux Dev and Qwen-Image have the same classes, and cannot use what they are given.
# They are matched by name, because an older host lacks some. Subclasses, such as Chroma, read no references.
_EDITING = ("Flux", "Flux2", "QwenImage")
# Some still-picture models use a video's latent, so a run refuses by its number of frames.
_PICTURES = (2, 3)


def family_of(model: Any, node: str) -> Family:
    """Finds the family, or refuses a model that draws no still picture. A video UNet takes the batch for its frames."""
    if family := unet.read(model) or pixart.read(model):
        return family
    if type(model).__name__ in _EDITING:
        return Family(Route.REFERENCES)
    if model.latent_format.latent_dimensions not in _PICTURES or isinstance(model.diffusion_model, UNetModel):
        raise SamecastError(
            f"{node}: Samecast cannot patch this {type(model).__name__} model, so load one such as {_WITH_A_ROUTE}."
        )
    return Family(Route.NONE)


def check_route(model: Any, node: str) -> None:
    if family_of(model, node).route is Route.NONE:
        raise SamecastError(
            f"{node}: this {type(model).__name__} model cannot be shown a character, so load {_WITH_A_ROUTE}."
        )
