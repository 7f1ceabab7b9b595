"""What the stock samplers do, told by their names."""

from __future__ import annotations

import re
from typing import Any


def sampler_name(sampler: Any) -> str:
    return str(getattr(getattr(sampler, "sampler_function", None), "__name__", ""))


def is_stochastic(sampler: Any) -> bool:
    if getattr(sampler, "extra_options", {}).get("eta") == 0:
        return False
    return re.search("ancestral|sde|ddpm|lcm|seeds|sa_solver", sampler_name(sampler)) is not None


def why_no_speed(sampler: Any) -> str | None:
    name = sampler_name(sampler)
    if "lcm" in name:
        return "the LCM sampler takes few, large steps"
    if name in ("dpm_fast_function", "dpm_adaptive_function"):
        return "this sampler does not follow the sigmas"
    return None
