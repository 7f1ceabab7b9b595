"""Recording a node's settings on a model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from comfy.patcher_extension import WrappersMP

from ...core.sharing.settings import Settings
from ..families.unet import read_layout
from ..loop import KEY
from .run import outer_sample


def settings_of(model: Any) -> Settings:
    settings: Settings = model.model_options.get(KEY, Settings())
    return settings


def patched(model: Any, node: str, **changes: Any) -> Any:
    """A clone with these settings changed. However many nodes patch a model, it carries one wrapper."""
    read_layout(model.model, node)
    clone = model.clone()
    clone.model_options[KEY] = replace(settings_of(model), **changes)
    clone.remove_wrappers_with_key(WrappersMP.OUTER_SAMPLE, KEY)
    clone.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, KEY, outer_sample)
    return clone
