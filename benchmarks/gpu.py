"""Checks Samecast on this machine's graphics card, and times it against the stock KSampler.

It takes under ten minutes, needs no weights or network, and prints what a bug report needs.
"""

from __future__ import annotations

import argparse
import gc
import platform
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import comfy.model_management
import comfy.utils
import tomllib
import torch
from comfyui_version import __version__ as host_version

from ..dev import scenarios, second_device
from ..dev.encoders import SDXL_WIDTHS, clip_of
from ..dev.paths import ROOT
from ..dev.random_models import random_model
from . import timing
from .harness import keep_fits_in, table

# The rest of the ten minutes is for starting Python, and for stopping.
SECONDS = 510
# A cautious guess at one of our steps against a stock one, with a share for drawing the looks.
_OUR_COST = 1.6
_GIGABYTE = 2**30
_NO_CARD = (
    "PyTorch {version} finds no graphics card, so nothing was run. If this machine has one, install its driver and a "
    "PyTorch that is built for it, with {python}. With --stand-in the checks run on the CPU."
)


class Plan(NamedTuple):
    rows: Sequence[str]
    steps: int
    rounds: int

    @property
    def cost(self) -> float:
        """In stock steps. Each of our rows first runs once to warm up, which for a fitted one is a whole run."""
        fitted = [timing.ROWS[row].fitted_steps for row in self.rows]
        warming, ours = sum(steps or 2 for steps in fitted), sum(steps or self.steps for steps in fitted)
        return _OUR_COST * warming + self.rounds * (self.steps + _OUR_COST * ours)


# The fullest first. The presets are measured against 50 steps, so they go when those do.
PLANS = [
    *(Plan(list(timing.ROWS), 50, rounds) for rounds in (3, 2, 1)),
    *(Plan(["sharing"], steps, 1) for steps in (30, 20, 10, 4)),
]


class Trial(NamedTuple):
    family: str
    # Each is tried if the one before does not fit in memory or in the time.
    sizes: Sequence[int]
    plans: Sequence[Plan]


ON_A_CARD = Trial("SDXL", (1024, 512), PLANS)
ON_THE_STAND_IN = Trial("narrow SDXL", (128, 64), [Plan(["sharing"], 2, 1)])


def _say(text: str) -> None:
    print(text, flush=True)


def _describe(device: torch.device) -> str:
    names = {"mps": "Apple's GPU", second_device.NAME: "The stand-in device, whose times say nothing of a card's"}
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else names.get(device.type, device.type)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    return (
        f"{card}, {comfy.model_management.get_total_memory(device) / _GIGABYTE:.0f} GB. {platform.platform()}.\n"
        f"Samecast {version}, ComfyUI {host_version}, torch {torch.__version__}, Python {platform.python_version()}."
    )


def _failure(error: Exception) -> str:
    """One line, which names the last of the pack's own lines that ran."""
    if isinstance(error, scenarios.WrongResult):
        return f"FAILED: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != second_device.__file__]
    last = [frame for frame in frames if Path(frame.filename).resolve().is_relative_to(ROOT)][-1]
    where = f"{Path(last.filename).resolve().relative_to(ROOT).as_posix()}:{last.lineno}"
    return f"FAILED at {where}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _run_checks(names: Sequence[str]) -> bool:
    passed = True
    for name in names:
        try:
            scenarios.check(name)
        except comfy.model_management.InterruptProcessingException:
            raise
        except Exception as error:
            passed = False
            _say(f"{name}: {_failure(error)}")
        else:
            _say(f"{name}: passed")
    return passed


def _forget_peak(device: torch.device) -> None:
    gc.collect()
    comfy.model_management.soft_empty_cache()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    second_device.STATE.peak = second_device.STATE.used


def _peak(device: torch.device) -> int:
    """In bytes, weights included. Apple's backend keeps no peak, but holds on to the memory that it has used."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return torch.mps.driver_allocated_memory() if device.type == "mps" else second_device.STATE.peak


def _time_at(model: Any, clip: Any, size: int, plans: Sequence[Plan], deadline: float) -> bool:
    """Prints the table, or returns False if even the shortest plan would pass the deadline."""
    plain = timing.sampler_of(model, clip, size, story=False)
    # The first step also loads the weights.
    plain(1)
    step = timing.timed(plain, 1)
    plan = next((plan for plan in plans if plan.cost * step < deadline - time.monotonic()), None)
    if not plan:
        _say(f"At {size} pixels a stock step takes {step:.1f} s, which leaves no time for a run.")
        return False
    _say(f"{timing.PAGES} pages at {size} pixels, {plan.steps} steps, fp16. Rounds: {plan.rounds}.")
    ours = timing.our_samplers(model, clip, plan.rows, size)
    for sample in ours.values():
        sample(2)
    samplers = {"plain": plain, **ours}
    seconds: dict[str, list[float]] = {name: [] for name in samplers}
    peaks = dict.fromkeys(samplers, 0)
    for name in [*samplers] * plan.rounds:
        _forget_peak(model.load_device)
        seconds[name].append(timing.timed(samplers[name], plan.steps))
        peaks[name] = max(peaks[name], _peak(model.load_device))
        _say(f"  {name}: {seconds[name][-1]:.1f} s")
    lines = [[*line, f"{peaks[name] / _GIGABYTE:.2f} GB"] for name, line in timing.speeds(seconds).items()]
    _say(f"\n{table([*timing.COLUMNS, 'Peak memory of the device'], lines)}")
    return True


def _run_timing(trial: Trial, deadline: float) -> bool:
    """A card that is too small or too slow is no failure."""
    _say(f"\nWhole runs of the {trial.family} UNet, with random weights.")
    model = random_model(trial.family, torch.float16)
    clip = clip_of(SDXL_WIDTHS) if trial.family == "SDXL" else clip_of()
    for size in trial.sizes:
        try:
            if _time_at(model, clip, size, trial.plans, deadline):
                return True
        except comfy.model_management.InterruptProcessingException:
            raise
        except Exception as error:
            if "out of memory" not in str(error).lower():
                _say(f"timing: {_failure(error)}")
                return False
            _say(f"At {size} pixels the device ran out of memory.")
        comfy.model_management.unload_all_models()
        _forget_peak(model.load_device)
    _say("Nothing was timed.")
    return True


@contextmanager
def _cancelled_after(seconds: float) -> Iterator[None]:
    """Cancels as the editor's button does, so that no wrong estimate can pass the limit."""
    timer = threading.Timer(seconds, comfy.model_management.interrupt_current_processing)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        comfy.model_management.interrupt_current_processing(False)


def report(names: Sequence[str], trial: Trial, seconds: float = SECONDS) -> bool:
    """Prints as it goes, and returns whether all went well."""
    deadline = time.monotonic() + seconds
    _say(f"{_describe(comfy.model_management.get_torch_device())}\n")
    try:
        with _cancelled_after(seconds):
            return all([_run_checks(names), _run_timing(trial, deadline)])
    except comfy.model_management.InterruptProcessingException:
        _say(f"Stopped, because the {seconds:.0f} seconds were up.")
        return False


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="run.py gpu", description=__doc__)
    names = list(scenarios.SCENARIOS)
    parser.add_argument("checks", nargs="*", default=names, help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--stand-in", action="store_true", help="imitate a card on the CPU, and time a narrow model")
    options = parser.parse_args(arguments)
    if unknown := set(options.checks) - set(names):
        parser.error(f"there is no check called {unknown.pop()}")
    if options.stand_in:
        second_device.use_in_host()
    elif comfy.model_management.get_torch_device().type == "cpu":
        sys.exit(_NO_CARD.format(version=torch.__version__, python=sys.executable))
    comfy.utils.set_progress_bar_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        keep_fits_in(Path(scratch))
        sys.exit(0 if report(options.checks, ON_THE_STAND_IN if options.stand_in else ON_A_CARD) else 1)
