import multiprocessing
import runpy
from concurrent.futures import ProcessPoolExecutor

import pytest

from samecast.dev.paths import ROOT


@pytest.fixture(scope="session")
def on_device(tmp_path_factory):
    """Calls a function in another process, since the second device lasts as long as its process."""
    script = ROOT / "tests" / "device" / "start.py"
    arguments = (str(script), {"user_folder": str(tmp_path_factory.mktemp("device"))})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), runpy.run_path, arguments) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()
