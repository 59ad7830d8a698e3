"""The lowerings, a file per layer family. Importing a file fills its part of the table."""

import importlib
import pkgutil

from translator.keras import bare
from translator.keras.lowering.table import TABLE

__all__ = ["TABLE", "bare"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
