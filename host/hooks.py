"""Characters' own LoRAs, as the host's weight hooks."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import comfy.hooks
from comfy_extras.nodes_hooks import SetClipHooks

from ..core.errors import SamecastError
from ..core.story.cast import Cast


def hooks_in(group: Any, name: str, cast: Cast) -> tuple[Hashable, ...]:
    """What a Character takes from its `hooks` input."""
    hooks = tuple(group.hooks if group else ())
    if any(type(hook) is not comfy.hooks.WeightHook for hook in hooks):
        raise SamecastError(f"Character {name}: hooks takes only LoRAs, so connect Create Hook LoRA to it.")
    for other in cast:
        if any(a == b and a.hook_keyframe is not b.hook_keyframe for a, b in itertools.product(hooks, other.hooks)):
            raise SamecastError(
                f"Character {name}: {other.name} has the same LoRA with other keyframes, so give each its own Create "
                "Hook LoRA."
            )
    return hooks


def group_of(hooks: Iterable[Any]) -> Any:
    """The hooks as the host's group, or None if there are none."""
    group = comfy.hooks.HookGroup()
    for hook in hooks:
        group.add(hook)
    return group or None


def hooks_for(values: dict[str, Any], of_the_cast: Collection[Hashable], wanted: Iterable[Hashable]) -> tuple[Any, ...]:
    """A prompt's hooks for one picture, which has those `wanted` in place of the whole cast's."""
    hooks = values["hooks"].hooks if values.get("hooks") else ()
    others = (hook for hook in hooks if hook not in of_the_cast)
    return tuple(dict.fromkeys([*others, *wanted]))


def hooked_clip(clip: Any, hooks: Collection[Any]) -> Any:
    """The CLIP with these hooks beside its own. A schedule would give some pages more prompts than others."""
    if not hooks:
        return clip
    group = group_of(hooks).clone()
    group.set_keyframes_on_hooks(None)
    group = group.clone_and_combine(clip.patcher.forced_hooks)
    return SetClipHooks().apply_hooks(clip, clip.use_clip_schedule, False, group)[0]
