"""Opens the real editor in a headless Chromium."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from .client import Client

# Users can run a newer frontend than the one that the host pins.
NEWER_FRONTEND = "1.62.3"
_QUIET = ("--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-quic")


def chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def newer_frontend() -> Path:
    """Gives the folder for the host's `--front-end-root`. It is fetched once, and kept apart from the host's own."""
    folder = Path(sys.prefix, f"frontend-{NEWER_FRONTEND}")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", scratch]
            subprocess.run([*pip, f"comfyui-frontend-package=={NEWER_FRONTEND}"], check=True)
            Path(scratch, "comfyui_frontend_package", "static").rename(folder)
    return folder


@contextlib.contextmanager
def open_editor(client: Client, errors: list[str], width: int = 1500, height: int = 900) -> Iterator[Page]:
    """Each error in the console, or thrown, is added to `errors` with where it came from."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=_QUIET)
        yield open_window(browser, client, errors, width, height)
        browser.close()


def open_window(browser: Browser, client: Client, errors: list[str], width: int = 1500, height: int = 900) -> Page:
    """Opens the editor in a browser that is already running."""
    client.request("POST", "/settings", json={"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False})
    # Without a GPU, the editor's animations take the processor from the server.
    page = browser.new_page(viewport={"width": width, "height": height}, reduced_motion="reduce")
    page.set_default_timeout(90_000)
    # A function in place of the pattern would make every request wait for Python.
    page.route(re.compile(f"^(?!{re.escape(client.url)})"), lambda route: route.abort())
    page.on("pageerror", lambda error: errors.append(f"{error.message} {error.stack}"))
    page.on("console", lambda line: errors.append(f"{line.text} {line.location}") if line.type == "error" else None)
    page.goto(client.url)
    page.wait_for_function("window.app?.vueAppReady && !!LiteGraph.registered_node_types.SamecastCharacter")
    page.wait_for_selector("#splash-loader", state="detached")
    return page


def load(page: Page, document: dict[str, Any]) -> None:
    """Opens a workflow as the Templates window does."""
    script = "document => window.app.loadGraphData(document, true, true, null, {openSource: 'template'})"
    page.evaluate(script, document)


def close_other_tabs(page: Page) -> None:
    page.evaluate("""async () => {
        const tabs = window.app.extensionManager.workflow;
        for (const tab of tabs.openWorkflows.filter(tab => !tabs.isActive(tab))) await tabs.closeWorkflow(tab);
    }""")


def set_option(page: Page, name: str, value: object) -> None:
    page.evaluate("([name, value]) => window.app.extensionManager.setting.set(name, value)", [name, value])
