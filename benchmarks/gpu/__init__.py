"""Checking and timing the GPU engine, from a clone in which nothing is installed."""

import importlib
import os
import sys

# Installing is what moves these two folders into the translator's package.
for _folder in "proto", "templates":
    sys.modules.setdefault(f"translator.{_folder}", importlib.import_module(_folder))

# Both engines are timed in full float32.
os.environ["CUPY_TF32"] = "0"
