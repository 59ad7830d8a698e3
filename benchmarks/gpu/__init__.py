"""Checking and timing the GPU engine, from a clone in which nothing is installed."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

# Installing is what moves these two folders into the translator's package.
for _folder in "proto", "templates":
    sys.modules.setdefault(f"translator.{_folder}", importlib.import_module(_folder))

# The folder has no __init__.py, so an installed package of that name would win.
sys.modules.setdefault("tests", ModuleType("tests")).__path__ = [str(Path(__file__).parents[2] / "tests")]

# Both engines are timed in full float32.
os.environ["CUPY_TF32"] = "0"
