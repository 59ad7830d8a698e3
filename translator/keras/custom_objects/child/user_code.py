"""Runs the user's file, and collects the classes and functions that it offers to a model."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import OtherKerasError, explaining

_FRAMEWORKS = ("keras", "tf_keras", "tensorflow")


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", None)).partition(".")[0]


def is_own(thing: Any) -> bool:
    """Whether a class, a function or an object is from outside Keras and TensorFlow."""
    return package_of(thing) not in _FRAMEWORKS


def is_keras_3(keras: Any) -> bool:
    return hasattr(keras, "ops")


def import_tf_keras() -> Any:
    """Import Keras 2, and let `import keras` mean it too, as it did where the model was saved."""
    if not importlib.util.find_spec("tf_keras"):
        keras = importlib.import_module("tensorflow.keras")  # up to TensorFlow 2.15
        if is_keras_3(keras):
            raise ImportError("No module named 'tf_keras'")
        return keras
    keras = importlib.import_module("tf_keras")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tf_keras":
            sys.modules[name[len("tf_") :]] = module
    return keras


def run_file(path: Path, keras: Any) -> dict[str, Any]:
    """Import the file as a module, and return what it and its siblings define, by name."""
    folder = path.resolve().parent
    sys.path.insert(0, str(folder))
    sys.argv = [str(path)]
    sys.dont_write_bytecode = True  # which would leave a __pycache__ in the user's folder
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "custom_objects"
    loader = importlib.machinery.SourceFileLoader(name, str(folder / path.resolve().name))
    specification: Any = importlib.util.spec_from_loader(name, loader)
    main = sys.modules[name] = importlib.util.module_from_spec(specification)
    way_out = 'It is imported as a module: keep what only training needs under `if __name__ == "__main__":`'
    with explaining(f"{path.name} fails with {label_of(keras)}", way_out, OtherKerasError):
        loader.exec_module(main)

    modules = {key: module for key, module in list(sys.modules.items()) if _is_inside(module, folder)}
    objects = {}
    for module in [*modules.values(), main]:
        for key, value in vars(module).items():
            is_local = callable(value) and getattr(value, "__module__", None) in modules
            # An imported function, such as os.system, is not the model file's to call.
            if is_local or (inspect.isclass(value) and hasattr(value, "from_config") and is_own(value)):
                objects[key] = value
    for key, value in vars(main).items():
        if key.lower() == "custom_objects" and isinstance(value, dict):
            objects.update(value)
    return objects


def _is_inside(module: ModuleType, folder: Path) -> bool:
    """Whether a module is one of the user's. An environment in the same folder does not count."""
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(file, str) or folder not in Path(file).parents:
        return False
    top = Path(file).relative_to(folder).parts[0].partition(".")[0]
    return module.__name__.partition(".")[0] in (top, "custom_objects")


def registered_objects(keras: Any) -> dict[str, Any]:
    """Return what the user has registered with Keras, as "Package>Name" and by its bare name."""
    registered = keras.utils.get_custom_objects()
    own = {key: value for key, value in registered.items() if is_own(value) or ">" not in key}
    return {**{key.rpartition(">")[2]: value for key, value in own.items()}, **own}


def version_of(keras: Any) -> str:
    return str(getattr(keras, "__version__", None) or importlib.import_module("tensorflow").__version__)


def label_of(keras: Any) -> str:
    return f"{'Keras' if is_keras_3(keras) else 'tf.keras'} {version_of(keras)}"
