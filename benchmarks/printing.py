"""Print Book's and Story Sheet's time and memory. Each case runs in a process of its own."""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import comfy.utils
import folder_paths
import psutil
import torch
import torch.nn.functional as F

from ..miniature.studio import cast_of, run_node, write
from .harness import hardware, table

_CAPTION = "Pip ran over the hill and far away, and then came home for tea. " * 7
_LETTERS = 400


class Case(NamedTuple):
    name: str
    pages: int
    size: tuple[int, int] = (1024, 1024)


CASES = [
    Case("picture book", 32, (2588, 2625)),
    *(Case(name, pages) for name in ("picture book", "comic", "storyboard", "Story Sheet") for pages in (30, 300)),
]


def _inputs(case: Case) -> dict[str, Any]:
    """Every page is one grainy picture, so that the input takes no room and compresses no better than a painting."""
    width, height = case.size
    coarse = torch.rand(1, 3, height // 16, width // 16, generator=torch.Generator().manual_seed(0))
    picture = (F.interpolate(coarse, (height, width), mode="bicubic") + 0.02 * torch.randn(1, 3, height, width)).clamp(
        0, 1
    )
    mask = torch.zeros(1, height, width)
    mask[:, height // 2 :, width // 3 : 2 * width // 3] = 1
    tag = "[Pip says Look at that, over there! {}]" if case.name == "comic" else f"[caption {{}} {_CAPTION[:_LETTERS]}]"
    positive, _ = write(cast_of(Pip="cat"), [f"Pip {tag.format(page)}" for page in range(case.pages)], side=64)
    inputs = {"images": picture.movedim(1, 3).contiguous().expand(case.pages, -1, -1, -1), "positive": positive}
    return inputs if case.name == "Story Sheet" else inputs | {"masks": mask, "layout": case.name}


def measure(case: Case) -> tuple[float, int, int]:
    """Returns the seconds taken, the output's size in bytes, and the process's peak growth beyond that size."""
    comfy.utils.set_progress_bar_enabled(False)
    inputs, process, done = _inputs(case), psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    with tempfile.TemporaryDirectory() as folder:
        folder_paths.set_output_directory(folder)
        folder_paths.set_temp_directory(folder)
        threading.Thread(target=watch).start()
        started = time.perf_counter()
        try:
            result = run_node("StorySheet" if case.name == "Story Sheet" else "PrintBook", **inputs)
        finally:
            done.set()
        seconds = time.perf_counter() - started
        output = result[0].nbytes if result else sum(path.stat().st_size for path in Path(folder).rglob("*.pdf"))
    return seconds, output, max(sizes) - sizes[0] - output


def main() -> None:
    argparse.ArgumentParser(prog="run.py printing", description=__doc__).parse_args()
    rows = []
    for case in CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, *sizes = pool.submit(measure, case).result()
        size = "{}x{}".format(*case.size)
        rows.append([case.name, case.pages, size, f"{seconds:.1f}", *(round(nbytes / 2**20) for nbytes in sizes)])
        print(*rows[-1], flush=True)
    print(f"\n{hardware()}.\n\n{table(['', 'Pages', 'Pixels', 'Seconds', 'Output, MB', 'Working memory, MB'], rows)}")
