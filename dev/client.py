"""Talks to a ComfyUI server through its stock API."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import requests

# A graph in the API's format: for each node id, its class_type and inputs.
Prompt = dict[str, dict[str, Any]]

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 300


class RunError(RuntimeError):
    """The server refused a graph, or one of its nodes failed."""


class Lost(RunError):
    """Somebody cancelled the run or cleared the queue, or the server started again."""


@dataclass(frozen=True)
class Client:
    url: str

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        return requests.request(method, self.url.rstrip("/") + path, timeout=_PATIENCE_SECONDS, **options)

    def get(self, path: str) -> Any:
        response = self.request("GET", path)
        response.raise_for_status()
        return response.json()

    @cached_property
    def definitions(self) -> dict[str, Any]:
        return dict(self.get("/object_info"))

    def queue(self, prompt: Prompt, workflow: dict[str, Any] | None = None, only: list[str] | None = None) -> str:
        """Queues a job, or `only` some of its output nodes, and returns its id.

        `workflow` is what saved PNGs restore in the editor.
        """
        extra = {"extra_pnginfo": {"workflow": workflow}} if workflow else {}
        # Without a client's id, an older host leaves cached nodes' pictures out of its history.
        job = {"prompt": prompt, "extra_data": extra, "client_id": "samecast"}
        job |= {"partial_execution_targets": only} if only else {}
        answer = self.request("POST", "/prompt", json=job).json()
        faults = [
            f"{node['class_type']}: {error['message']} ({error['details']})"
            for node in dict(answer.get("node_errors") or {}).values()
            for error in node["errors"]
        ]
        if faults or "error" in answer:
            raise RunError("\n".join(faults) or answer["error"]["message"])
        return str(answer["prompt_id"])

    def finished(self, job: str) -> dict[str, Any] | None:
        """Returns the job's entry in the history, or None while it waits or runs."""
        # Look at the queue first, since a job leaves the queue as it enters the history.
        if any(entry[1] == job for jobs in self.get("/queue").values() for entry in jobs):
            return None
        if not (history := self.get(f"/history/{job}")):
            raise Lost("The run was taken out of the queue.")
        for kind, details in history[job]["status"]["messages"]:
            if kind == "execution_interrupted":
                raise Lost("The run was cancelled.")
            if kind == "execution_error":
                raise RunError(details["exception_message"].strip())
        return dict(history[job])

    def wait(self, job: str, meanwhile: Callable[[], object] = lambda: None) -> dict[str, Any]:
        """Waits for the job's entry in the history, and calls `meanwhile` at each poll."""
        while not (entry := self.finished(job)):
            meanwhile()
            time.sleep(_POLL_SECONDS)
        return entry

    def run(self, prompt: Prompt, workflow: dict[str, Any] | None = None) -> dict[str, Any]:
        """Runs a graph, and returns what each node showed, by node id."""
        return dict(self.wait(self.queue(prompt, workflow))["outputs"])

    def pictures(self, output: dict[str, Any]) -> list[bytes]:
        """Returns the PNG files of one node's output."""
        responses = [self.request("GET", "/view", params=image) for image in output["images"]]
        for response in responses:
            response.raise_for_status()
        return [response.content for response in responses]

    def file(self, folder: str, name: str) -> bytes | None:
        """Returns a file from the server's output folder, or None if it has no such file."""
        response = self.request("GET", "/view", params={"filename": name, "subfolder": folder, "type": "output"})
        if response.status_code == requests.codes.not_found:
            return None
        response.raise_for_status()
        return response.content

    def upload(self, picture: Path) -> str:
        """Uploads a picture, and returns the name that Load Image takes."""
        response = self.request("POST", "/upload/image", files={"image": (picture.name, picture.read_bytes())})
        response.raise_for_status()
        return str(response.json()["name"])
