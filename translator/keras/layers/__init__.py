"""Lowers Keras's layers, with a module for each family. Importing this package registers them all in TABLE."""

import importlib
import pkgutil

from translator.keras import bare  # noqa: F401  (it registers the bare ops)
from translator.keras.lowering.table import TABLE as TABLE

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
