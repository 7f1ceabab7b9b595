"""Drawing stories on the miniature through the nodes, without a server. Tests and benchmarks share it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from ..core.story.cast import Cast
from ..host.prompts import BOOK
from ..nodes import NODES
from ..nodes.parts import each
from .model import PLAIN, Miniature, load_clip, load_model

Inputs = Mapping[str, Any]
# Node ids without their prefix, and the inputs that differ from the defaults.
Patches = Mapping[str, Inputs]

SHARING: Patches = {"SharedAttention": {}, "SubjectMask": {}}
SAMPLING: Inputs = {"seed": 0, "steps": 20, "cfg": 3.0, "sampler_name": "euler", "scheduler": "normal", "denoise": 1.0}
SIDE = 256


@dataclass(frozen=True)
class Drawing:
    latents: torch.Tensor
    masks: torch.Tensor
    report: str
    # The portraits, if there are any.
    looks: torch.Tensor | None


def miniature(which: Miniature = PLAIN) -> tuple[Any, Any]:
    """Its MODEL and CLIP."""
    return _loaded(which)


@cache
def _loaded(which: Miniature) -> tuple[Any, Any]:
    return load_model(which=which), load_clip(which)


class Several(list[Any]):
    """A list as the host passes one, such as a story's parts. A list of one stands as its item."""


def run_node(node_id: str, /, **inputs: Any) -> tuple[Any, ...]:
    """Runs one of our nodes with its widgets at their defaults."""
    outputs = node_outputs(node_id, **inputs)
    results = []
    for slot, output in enumerate(_node(node_id).define_schema().outputs):
        values = [value for run in outputs for value in (run[slot] if output.is_output_list else [run[slot]])]
        results.append(values[0] if len(values) == 1 else Several(values))
    return tuple(results)


def node_outputs(node_id: str, /, **inputs: Any) -> list[Any]:
    """One for each time that the host would run it."""
    schema = (node := _node(node_id)).define_schema()
    inputs = {
        given.id: given.default for given in schema.inputs if getattr(given, "default", None) is not None
    } | inputs
    lists = {name: value if isinstance(value, Several) else [value] for name, value in inputs.items()}
    with torch.inference_mode():
        return [node.execute(**run) for run in ([lists] if schema.is_input_list else each(lists))]


def _node(node_id: str) -> Any:
    return next(node for node in NODES if node.define_schema().node_id == f"Samecast{node_id}")


def cast_of(**kinds: str) -> Cast:
    cast: Cast = ()
    for name, kind in kinds.items():
        (cast,) = run_node("Character", name=name, description=f"a {kind}", subject=kind, cast=cast)
    return cast


def write(cast: Cast, lines: Sequence[str], clip: Any = None, side: int = SIDE) -> tuple[Any, ...]:
    """A story's positive and latent."""
    clip = clip or miniature()[1]
    return run_node("StoryPrompts", clip=clip, cast=cast, pages="\n".join(lines), width=side, height=side)[:2]


def as_ordinary(positive: Any) -> Any:
    """A story's prompts as one ordinary batch."""
    count = len(positive[0][1][BOOK].shown)
    return [[prompts[:count], {"pooled_output": values["pooled_output"][:count]}] for prompts, values in positive]


def encode(text: str, clip: Any = None) -> Any:
    clip = clip or miniature()[1]
    return clip.encode_from_tokens_scheduled(clip.tokenize(text))


def patch(patches: Patches, model: Any = None, clip: Any = None) -> Any:
    model = model or miniature()[0]
    for node_id, inputs in patches.items():
        encoder = {"clip": clip or miniature()[1]} if node_id == "FittedSteps" else {}
        (model,) = run_node(node_id, model=model, **encoder, **inputs)
    return model


def draw_parts(model: Any, positive: Any, latent: Any, **inputs: Any) -> list[Drawing]:
    """Draws each part of a story of mixed sizes."""
    return [draw(model, *part, **inputs) for part in zip(positive, latent, strict=True)]


def draw(model: Any, positive: Any, latent: Any, **inputs: Any) -> Drawing:
    """Through Adaptive CFG Sampler, with the paper's cut unless `cutoff_percent` is given."""
    inputs = {**SAMPLING, "cutoff_percent": 0.5, **inputs}
    inputs["negative"] = inputs.get("negative") or encode("")
    drawn, masks, report, looks = run_node(
        "AdaptiveCFGSampler", model=model, positive=positive, latent_image=latent, **inputs
    )
    return Drawing(drawn["samples"], masks, report, looks["samples"] if isinstance(looks, dict) else None)
