"""Prepares the process that has the second device. The fixture gives it `user_folder`."""

import importlib
import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).parents[2] / "dev" / "launch.py"))["load"](remembering=True)
importlib.import_module("samecast.tests.device.inside").prepare(globals()["user_folder"])
