"""Counts what each kind of edit costs in a 32-page book, through Draw Book on a real server and across restarts."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..dev.client import Client, Prompt
from ..dev.publish_workflows import on_miniature
from ..dev.server import running_server
from ..miniature.pictures import GROUNDS, OUTFITS, POSES
from .harness import hardware, table
from .trials import Scene

PAGES = 32


class Cost(NamedTuple):
    prompts: int
    # Of the model. A guided step is two for each picture.
    rows: int
    decodes: int
    seconds: float


def counts_since(client: Client, prompt: Prompt) -> list[int]:
    """Reads the miniature's counts. The rest of `prompt` does not run, but keeps the host from dropping its cache."""
    graph = prompt | {"counts": {"class_type": "SamecastMiniatureCounts", "inputs": {}}}
    counts = client.wait(client.queue(graph, only=["counts"]))["outputs"]["counts"]
    return [counts[name][0] for name in ("prompts", "rows", "decodes")]


def cost_of(client: Client, prompt: Prompt) -> Cost:
    history = client.wait(client.queue(prompt))
    times = {kind: details["timestamp"] / 1000 for kind, details in history["status"]["messages"]}
    prompts, rows, decodes = counts_since(client, prompt)
    return Cost(prompts, rows, decodes, times["execution_success"] - times["execution_start"])


def _edits(lines: list[str], tag: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each follows the one before. `tag` makes them differ from those of another round."""

    def story(**more: str) -> dict[str, str]:
        return {"pages": "\n".join(lines), **more}

    lines[0] += f" [caption Once upon a {tag}]"
    yield "A caption", story()
    lines.insert(0, lines.pop(5))
    yield "A new order", story()
    yield "A rename", {"pages": "\n".join(lines).replace("Pip", f"Kit{tag}"), "name": f"Kit{tag}"}
    before, lines[20] = lines[20], f"Pip falling by the {tag} sea"
    yield "One line", story()
    lines[20] = before
    yield "An undo", story()
    lines[2 * len(tag)] += " [take 2]"
    yield "A take", story()
    yield "One of two descriptions", story(description=f"a {tag} ghost")


def costs(
    client: Client, restart: Callable[[], Client], book: str, **settings: int
) -> Iterator[tuple[str, bool, Cost]]:
    """Yields each event, whether it came straight after a restart, and its cost. Each character has half the pages."""
    workflow = on_miniature(client, "comic")
    workflow.only()
    workflow.nodes("SamecastDrawBook")[0]["mode"] = 0
    workflow.set("SamecastDrawBook", book=book, steps=settings["steps"])
    pip = workflow.nodes("SamecastCharacter")[0]
    scenes = itertools.starmap(Scene, itertools.product(GROUNDS, POSES, OUTFITS))
    lines = [scene.line(name) for scene in itertools.islice(scenes, PAGES // 2) for name in ("Pip", "Bo")]

    def run(pages: str, name: str = "Pip", description: str = "a cat") -> Cost:
        workflow.set("SamecastStoryPrompts", pages=pages, width=settings["side"], height=settings["side"])
        workflow.set(pip, name=name, description=description, subject=description.split()[-1])
        return cost_of(client, workflow.prompt())

    counts_since(client, {})
    for restarts, tag in ((False, "calm"), (True, "green")):
        cost = run("\n".join(lines))
        yield from [("The first run", False, cost)] * (not restarts)
        for name, changes in _edits(lines, tag):
            client = restart() if restarts else client
            yield name, restarts, run(**changes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.py revising", description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps, rows = parser.parse_args().steps, []
    with tempfile.TemporaryDirectory() as output, contextlib.ExitStack() as server:

        def restart() -> Client:
            server.close()
            return server.enter_context(running_server(output=Path(output)))

        for name, restarted, cost in costs(restart(), restart, "book", steps=steps, side=256):
            counts = cost.prompts, f"{cost.rows / 2 / steps:.2f}", cost.decodes, f"{cost.seconds:.1f}"
            rows.append([name + ", after a restart" * restarted, *counts])
            print(*rows[-1], flush=True)
    print(f"\n{hardware()}.\n\n{table(['Event', 'Prompts encoded', 'Sampling, in pages', 'Decodes', 'Seconds'], rows)}")
