"""Drawing every set with every method on real servers. A set is on disk whole or not at all, so a kill loses none."""

from __future__ import annotations

import json
import queue
import random
import re
import shutil
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import requests
from tqdm import tqdm

from ...core.errors import SamecastError
from ...dev import presets
from ...dev.client import Client, Prompt, RunError
from ...dev.paths import WORKFLOWS
from ...dev.workflow import Workflow, widget_defaults
from .prompts import NAME, PromptSet

METHODS = {
    **presets.ABLATION,
    "ours: sharing": presets.DEFAULTS,
    "ours: balanced": presets.BALANCED,
    "ours: fast": presets.FAST,
}


@dataclass(frozen=True)
class Conditions:
    """What all pictures in one folder have in common."""

    # The checkpoint's name, or None for the miniature.
    checkpoint: str | None
    size: int
    steps: int
    cfg: float
    seed: int


def unaccelerated(method: str) -> str | None:
    """The same method without its speed nodes, if it has any. None for Fitted Steps, which aims past any of them."""
    family, colon, _ = method.partition(":")
    cheapened = colon and method != f"{family}: sharing" and not METHODS[method].fitted_steps
    return f"{family}: sharing" if cheapened else None


def folder_of(output: Path, method: str, prompts: PromptSet) -> Path:
    return output / re.sub(r"\W+", "-", method) / prompts.name


def claim(output: Path, conditions: Conditions) -> None:
    """Refuses to resume into a folder that was drawn under other conditions."""
    output.mkdir(parents=True, exist_ok=True)
    record = output / "conditions.json"
    if not record.exists():
        record.write_text(json.dumps(asdict(conditions)), "utf-8")
    elif (earlier := json.loads(record.read_bytes())) != asdict(conditions):
        raise SamecastError(f"{output} was drawn with {earlier}, so use the same options or another --output.")


def is_drawn(output: Path, method: str, prompts: PromptSet) -> bool:
    record = folder_of(output, method, prompts) / "run.json"
    if not record.exists():
        return False
    earlier = json.loads(record.read_bytes())
    if earlier["captions"] != prompts.captions or earlier.get("preset") != asdict(METHODS[method]):
        raise SamecastError(f"{record.parent} was drawn from other prompts or settings, so use another --output.")
    return True


def graph(client: Client, method: str, prompts: PromptSet, conditions: Conditions) -> tuple[Prompt, str]:
    """The shipped story workflow with the method's patches in place of its own, and the id of its Save Image."""
    workflow, preset = Workflow.read(WORKFLOWS / "story.json", client.definitions), METHODS[method]
    if conditions.checkpoint:
        workflow.set("CheckpointLoaderSimple", ckpt_name=conditions.checkpoint)
    else:
        workflow.use_miniature()
    workflow.set("SamecastCharacter", name=NAME, description=prompts.description, subject=prompts.subject)
    # The comment keeps the server from answering out of its cache, which would time nothing.
    pages = f"{prompts.pages}\n// {uuid.uuid4()}"
    workflow.set(
        "SamecastStoryPrompts", style=prompts.style, pages=pages, width=conditions.size, height=conditions.size
    )
    workflow.set("CLIPTextEncode", text="")
    workflow.sample_with(seed=conditions.seed, steps=conditions.steps, cfg=conditions.cfg, scheduler="normal")

    # A plain sampler takes Draw Book's place, since a folder would answer without drawing.
    prompt, saver = workflow.prompt(), workflow.saver
    given = prompt.pop(saver)["inputs"]
    sampling = {name: given[name] for name in ("seed", "steps", "cfg", "sampler_name", "scheduler", "positive")}
    model = prompt[str(workflow.nodes("SamecastSharedAttention")[0]["id"])]["inputs"]["model"]
    clip = prompt[str(workflow.nodes("SamecastStoryPrompts")[0]["id"])]["inputs"]["clip"]
    for node, inputs in preset.patches.items():
        defaults = widget_defaults(client.definitions[f"Samecast{node}"])
        defaults |= {"clip": clip} if node == "FittedSteps" else {}
        prompt[node] = {"class_type": f"Samecast{node}", "inputs": {**defaults, **inputs, "model": model}}
        model = [node, 0]
    # A lone prompt's strength changes no picture, but keeps the pages from being remembered.
    inputs = {"conditioning": given["negative"], "strength": random.uniform(0.9, 1.1)}
    prompt["anew"] = {"class_type": "ConditioningSetAreaStrength", "inputs": inputs}
    sampling |= {"model": model, "negative": ["anew", 0], "latent_image": [given["positive"][0], 1]}
    sampling |= {"denoise": 1.0, "cutoff_percent": preset.cutoff_percent}
    prompt["sample"] = {"class_type": "SamecastAdaptiveCFGSampler", "inputs": sampling}
    prompt["decode"] = {"class_type": "VAEDecode", "inputs": {"samples": ["sample", 0], "vae": given["vae"]}}
    prompt[saver] = {"class_type": "PreviewImage", "inputs": {"images": ["decode", 0]}}
    return prompt, saver


def draw_set(client: Client, method: str, prompts: PromptSet, conditions: Conditions, folder: Path) -> None:
    prompt, saver = graph(client, method, prompts, conditions)
    in_use = [0]
    history = client.wait(client.queue(prompt), lambda: in_use.append(_memory_in_use(client)))
    times = {kind: details["timestamp"] / 1000 for kind, details in history["status"]["messages"]}
    record: dict[str, Any] = {
        "captions": prompts.captions,
        "preset": asdict(METHODS[method]),
        "seconds": (times["execution_success"] - times["execution_start"]) / len(prompts.settings),
        "peak_bytes": max(in_use) or None,
        "device": client.get("/system_stats")["devices"][0]["name"],
    }
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    for number, page in enumerate(client.pictures(history["outputs"][saver]), 1):
        (partial / f"{number:02}.png").write_bytes(page)
    (partial / "run.json").write_text(json.dumps(record), "utf-8")
    partial.rename(folder)


def _memory_in_use(client: Client) -> int:
    """The device's bytes in use. 0 on a CPU, where the API gives the whole machine's and not one server's."""
    device = client.get("/system_stats")["devices"][0]
    return 0 if device["type"] == "cpu" else int(device["vram_total"] - device["vram_free"])


def draw_all(
    clients: Sequence[Client], methods: Sequence[str], sets: Sequence[PromptSet], conditions: Conditions, output: Path
) -> None:
    """Draws every set that is not yet on disk. A server that goes away hands its set back to the others."""
    claim(output, conditions)
    waiting: queue.SimpleQueue[tuple[str, PromptSet]] = queue.SimpleQueue()
    for job in ((method, prompts) for prompts in sets for method in methods if not is_drawn(output, method, prompts)):
        waiting.put(job)
    total, stop = len(sets) * len(methods), threading.Event()
    alive, warm = list(clients), set()

    def serve(client: Client) -> None:
        while not stop.is_set():
            try:
                method, prompts = waiting.get_nowait()
            except queue.Empty:
                return
            try:
                if (client, fitted := METHODS[method].fitted_steps) not in warm:
                    # Loading the checkpoint and fitting to it are no part of any set's time.
                    client.run(graph(client, method, prompts, replace(conditions, steps=1))[0])
                    warm.add((client, fitted))
                draw_set(client, method, prompts, conditions, folder_of(output, method, prompts))
            except requests.RequestException:
                waiting.put((method, prompts))
                alive.remove(client)
                progress.write(f"{client.url} does not answer, so the others take its sets.")
                return
            except RunError as error:
                stop.set()
                raise SamecastError(f"Set {prompts.name}, {method}: {error}") from error
            progress.update()

    with (
        tqdm(total=total, initial=total - waiting.qsize(), unit="set") as progress,
        ThreadPoolExecutor(len(clients)) as pool,
    ):
        try:
            while alive and not waiting.empty():
                list(pool.map(serve, list(alive)))
        finally:
            stop.set()
    if not waiting.empty():
        raise SamecastError("No server answers, so start them and run the same command again. Finished sets are kept.")
