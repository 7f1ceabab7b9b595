import gc
import os
import runpy
from functools import cache
from pathlib import Path

import hypothesis
import pytest

if "COMFYUI_PATH" not in os.environ:
    pytest.exit("Run the tests with `python run.py test`, or set COMFYUI_PATH.", 4)
# Imports make much that lasts and no garbage, so the collector waits until the tests are collected.
gc.disable()
# A fixture turns remembering off, so that the process which only hands out tests need not import the host.
runpy.run_path(str(Path(__file__).parents[1] / "dev" / "launch.py"))["load"](remembering=True)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slow folders go first, so that the workers finish together."""
    items.sort(key=lambda item: [folder not in item.path.parts[-3:] for folder in ("server", "device", "host")])


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def user_folder(tmp_path_factory, worker_id):
    """Stands in for the user's. The workers and their server share it, so that each fit is made once."""
    import folder_paths

    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "user"
    folder.mkdir(exist_ok=True)
    folder_paths.set_user_directory(str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def nothing_remembered():
    from samecast.host.caching import caches

    caches.DRAWINGS.budget = 0


@pytest.fixture
def memory(monkeypatch):
    """Without this, nothing is remembered."""
    from samecast.host.caching import caches

    monkeypatch.setattr(caches.DRAWINGS, "budget", 2**30)
    yield caches.DRAWINGS
    caches.forget()


@cache
def shallow_model(exact):
    import torch

    from samecast.dev.random_models import random_model
    from samecast.miniature.model import load_clip

    return random_model("shallow", torch.float64 if exact else torch.float32), load_clip()


@pytest.fixture
def shallow(monkeypatch):
    """Puts a far quicker model with random weights in the miniature's place, for tests of what equals what."""
    monkeypatch.setattr("samecast.miniature.studio._loaded", lambda _: shallow_model(False))


@pytest.fixture
def exact(monkeypatch):
    """As `shallow`, in fp64. Batches of two sizes round differently, which in fp32 can tip a speed node's choice."""
    monkeypatch.setattr("samecast.miniature.studio._loaded", lambda _: shallow_model(True))


@pytest.fixture(autouse=True)
def as_the_server_runs_nodes():
    import comfy.utils
    import torch

    comfy.utils.set_progress_bar_enabled(False)
    with torch.inference_mode():
        yield


@pytest.fixture(autouse=True)
def no_dead_models():
    """A caught error can keep clones until they all go at once. The host then collects garbage at every load."""
    import comfy.model_management

    loaded = comfy.model_management.current_loaded_models
    loaded[:] = [model for model in loaded if not model.is_dead()]
