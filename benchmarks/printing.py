"""Time and memory of a whole book, and of Print Book and Story Sheet on images. Each has a process of its own."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import comfy.utils
import folder_paths
import psutil
import torch
import torch.nn.functional as F

from ..dev.random_models import random_model
from ..miniature.model import load_clip
from ..miniature.studio import SHARING, cast_of, encode, patch, run_node, write
from ..miniature.vae import load_vae
from .harness import hardware, table

_CAPTION = "Pip ran over the hill and far away, and then came home for tea. " * 7
_LETTERS = 400
_WHOLE = "whole book"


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


@contextlib.contextmanager
def _watching() -> Iterator[tuple[Path, list[int]]]:
    """Gives an output folder, and the process's size in bytes at each moment."""
    comfy.utils.set_progress_bar_enabled(False)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryDirectory() as temp:
        folder_paths.set_output_directory(output)
        folder_paths.set_temp_directory(temp)
        threading.Thread(target=watch).start()
        try:
            yield Path(output), sizes
        finally:
            done.set()


def _size_of(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern))


def measure(case: Case) -> list[tuple[str, float, int, int]]:
    """Returns the seconds taken, the output's size in bytes, and the process's peak growth beyond any sheet."""
    if case.name == _WHOLE:
        return list(_whole_book(case))
    inputs = _inputs(case)
    with _watching() as (folder, sizes):
        started = time.perf_counter()
        result = run_node("StorySheet" if case.name == "Story Sheet" else "PrintBook", **inputs)
        seconds, sheet = time.perf_counter() - started, result[0].nbytes if result else 0
        return [(case.name, seconds, sheet + _size_of(folder, "*.pdf"), max(sizes) - sizes[0] - sheet)]


def _whole_book(case: Case) -> Iterator[tuple[str, float, int, int]]:
    """One step of a small random model stands in for the sampling. Memory counts from before the story is read."""
    clip, vae, model = load_clip(), load_vae(), patch(SHARING, random_model("coarse"))
    with _watching() as (folder, sizes):
        lines = [f"Pip number {page} [caption {_CAPTION[:_LETTERS]}]" for page in range(case.pages)]
        story = {"positive": write(cast_of(Pip="cat"), lines, clip, case.size[0])[0], "book": "book"}
        sampling = {"model": model, "negative": encode("", clip), "vae": vae, "steps": 1, "cfg": 1.0}
        sampling |= {"sampler_name": "euler", "scheduler": "normal"}
        for name, node, inputs, files in (
            ("Draw Book", "DrawBook", sampling, "*.png"),
            ("Then Retouch Pages, at scale 1.5", "RetouchPages", sampling | {"pages": "1-", "scale": 1.5}, "*.png"),
            ("Then Print Book, at 300 dpi", "PrintBook", {}, "*.pdf"),
            ("Then another title", "PrintBook", {"title": "Another"}, "Another*.pdf"),
        ):
            started, first = time.perf_counter(), len(sizes) - 1
            run_node(node, **story, **inputs)
            yield name, time.perf_counter() - started, _size_of(folder, files), max(sizes[first:]) - sizes[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py printing", description=__doc__)
    parser.add_argument("--pages", type=int, default=200, help="of the whole book")
    rows = []
    for case in (Case(_WHOLE, parser.parse_args().pages), *CASES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for name, seconds, *sizes in pool.submit(measure, case).result():
                size = "{}x{}".format(*case.size)
                rows.append([name, case.pages, size, f"{seconds:.1f}", *(round(nbytes / 2**20) for nbytes in sizes)])
                print(*rows[-1], flush=True)
    print(f"\n{hardware()}.\n\n{table(['', 'Pages', 'Pixels', 'Seconds', 'Output, MB', 'Working memory, MB'], rows)}")
