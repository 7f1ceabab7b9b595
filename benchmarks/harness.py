"""What the benchmarks share: their stories, their workers, memory tracking and tables."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shelve
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import comfy.model_management
import comfy.utils
import folder_paths
import torch
from comfyui_version import __version__ as host_version
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from ..core.output.pictures import to_picture
from ..core.output.sheet import Cell, draw_sheet
from ..miniature.pictures import GROUNDS, KINDS
from ..miniature.studio import cast_of, write
from ..nodes.inputs import typesetter_for

Job = TypeVar("Job")
Result = TypeVar("Result")

# Settings were tuned on seeds below this, so the figures come from stories that tuning never saw.
FIRST_SEED = 300


def grounds_of(story: int) -> list[str]:
    names = list(GROUNDS)
    return names[story % len(names) :] + names[: story % len(names)]


def solo_story(story: int) -> tuple[Any, ...]:
    """Writes five pages of one character, each on a different ground."""
    return write(cast_of(Pip=KINDS[story % len(KINDS)]), [f"Pip in the {ground}" for ground in grounds_of(story)])


def resumably(function: Callable[[Job], Result], jobs: Iterable[Job], saved: Path, resume: bool) -> dict[Job, Result]:
    """Runs each distinct job in parallel, and saves each result as it comes so that a stopped run can resume."""
    jobs = list(dict.fromkeys(jobs))
    saved.parent.mkdir(parents=True, exist_ok=True)
    with shelve.open(str(saved), "c" if resume else "n") as done:
        waiting = [job for job in jobs if repr(job) not in done]
        for job, result in zip(tqdm(waiting, unit="story"), in_parallel(function, waiting), strict=True):
            done[repr(job)] = result
            done.sync()
        return {job: done[repr(job)] for job in jobs}


def keep_fits_in(folder: Path) -> None:
    """Stores fits in `folder`, so that they do not mix with the user's own. Workers do the same."""
    folder_paths.set_user_directory(str(folder))


def _prepare_worker(user_folder: Path) -> None:
    keep_fits_in(user_folder)
    torch.set_num_threads(1)
    comfy.utils.set_progress_bar_enabled(False)


def in_parallel(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yields the jobs' results in order. The miniature is so small that a process for each core beats threads."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        min(os.cpu_count() or 1, 8), context, _prepare_worker, (folder_paths.get_user_directory(),)
    ) as pool:
        yield from pool.map(function, jobs)


class PeakMemory(TorchDispatchMode):
    """Tracks the peak size in bytes of the tensors that are made while it is on. It works on any device."""

    def __init__(self, counts: Callable[[torch.Tensor], bool] = lambda _: True) -> None:
        super().__init__()
        self.peak = 0
        self._counts = counts
        self._alive = 0
        self._known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A view of an older tensor, such as a weight, is nothing new.
        self._known.update(arg.untyped_storage() for arg in tree_leaves(args) if isinstance(arg, torch.Tensor))
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and (storage := tensor.untyped_storage()) not in self._known:
                self._known.add(storage)
                if self._counts(tensor):
                    self._alive += storage.nbytes()
                    weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self._alive)
        return result

    def _release(self, size: int) -> None:
        self._alive -= size


def hardware() -> str:
    device = comfy.model_management.get_torch_device()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{os.cpu_count()} CPU cores"
    with contextlib.suppress(AttributeError, KeyError):
        name += f" ({torch.cpu.get_capabilities()['cpu_name']})" * (device.type == "cpu")
    return f"{name}, torch {torch.__version__.partition('+')[0]}, ComfyUI {host_version}"


def sheet_of(images: Iterable[torch.Tensor], cells: Sequence[Cell], columns: int) -> Image.Image:
    return to_picture(draw_sheet(list(images), cells, None, columns, typesetter_for("", "Story Sheet"))[0])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
