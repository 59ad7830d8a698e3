"""The ways in which versions of Keras store a function, and the values that go with it."""

import base64
import binascii
import re
from dataclasses import dataclass
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.nodes import unwrap_objects
from translator.keras.files.budget import StepBudget
from translator.keras.lambdas.bytecode.instructions import Program
from translator.keras.lambdas.bytecode.marshalled import CodeObject
from translator.keras.lambdas.bytecode.readings import read_code_object, read_function
from translator.keras.lambdas.evaluation import library
from translator.keras.lambdas.evaluation.arrays import to_array
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.values import (
    ClosureCell,
    LibraryName,
    SavedList,
    Unavailable,
    UserFunction,
)

_KERAS = r"(?:tensorflow(?:_core)?\.python\.|tensorflow\.|tf_)?keras(?:\.src)?"
_LIBRARY_MODULES = {
    rf"{_KERAS}\.(?:legacy\.)?backend(?:\.tensorflow_backend|\.theano_backend)?": ["K"],
    rf"{_KERAS}\.activations(?:\.activations)?": ["keras.activations"],
    rf"{_KERAS}[._]applications\.(\w+)": [r"keras.applications.\1"],
    r"keras(?:\.src)?\.ops(?:\.(?:core|linalg|math|nn|numpy))?": ["keras.ops"],
    r"tensorflow(?:_core)?\.python\.ops\.(?:gen_)?(?:array|clip|linalg|math|nn|image)_(?:ops|impl)(?:_impl)?": [
        "tf1",
        "tf1.nn",
        "tf1.image",
    ],
}
"""The modules in which the libraries define their functions, and those under which we know them."""
_INSTALLED = re.compile(r".*-packages/([\w/]*)\.py")
_DECORATORS = re.compile(r".*/tensorflow(_core)?/python/util/(deprecation|dispatch|traceback_utils)\.py")
_DECORATED = ("fn", "func", "target", "dispatch_target")


@dataclass(frozen=True)
class SavedFunction:
    """A function's code, with its defaults and its closure as the JSON has them."""

    program: Program
    defaults: list[Any]
    closure: list[Any]
    rival: Program | None
    """What the bytes mean instead if they were saved on Windows."""

    def bind(self, evaluator: Evaluator) -> UserFunction:
        defaults = tuple(load_value(evaluator, value) for value in self.defaults)
        cells = tuple(ClosureCell(load_value(evaluator, value)) for value in self.closure)
        return UserFunction(self.program, defaults, cells=cells)


def read_saved_function(entry: Any, kind: Any, module: Any, steps: StepBudget) -> SavedFunction | LibraryName:
    """Read a function from a config. Before Keras 3, its `kind` and its `module` are stored beside it."""
    entry = unwrap_objects(entry)
    if isinstance(entry, dict) and entry.get("class_name") == "function":
        return _find_named(entry.get("config"), entry.get("module"))
    if isinstance(entry, str) and kind != "lambda":
        return _find_named(entry, module)
    text, defaults, closure = _split_dump(entry)
    data = _to_bytes(text)
    code = read_code_object(data, steps)
    if code and (function := _find_library_function(code, closure, module)):
        return function
    reading = read_function(data, steps)
    return SavedFunction(reading.program, defaults, closure, reading.rival)


def _split_dump(entry: Any) -> tuple[str, list[Any], list[Any]]:
    """Return the code, the defaults and the closure. Keras 1.0 stores only the code."""
    if isinstance(entry, dict):
        fields = entry.get("config") if entry.get("class_name") == "__lambda__" else entry
        if isinstance(fields, dict):
            entry = unwrap_objects(fields.get("value")) or [fields.get(key) for key in ("code", "defaults", "closure")]
    match [entry, None, None] if isinstance(entry, str) else unwrap_objects(entry):
        case [str() as code, list() | None as defaults, list() | None as closure]:
            return code, defaults or [], closure or []
    raise TranslationError("its function is neither code nor the name of one. Save the model again")


def _to_bytes(code: str) -> bytes:
    """Undo the encoding. It is base64 from Keras 2.1 on, and before has a character for each byte."""
    if "\0" in code:
        return code.encode("raw_unicode_escape")
    try:
        return base64.b64decode(code)
    except (binascii.Error, ValueError):
        raise TranslationError("its function is damaged: it is not base64") from None


def _find_named(name: Any, module: Any) -> LibraryName:
    if function := _look_up_in(str(module), str(name)):
        return function
    raise TranslationError(f"it names the function {name!r:.80}, whose code is not in the file")


def _look_up_in(module: str, name: str) -> LibraryName | None:
    """Find a function by where it is defined. Inside TensorFlow, only the versions of TensorFlow 2 end in _v2."""
    for pattern, known_modules in _LIBRARY_MODULES.items():
        if match := re.fullmatch(pattern, module):
            for known in map(match.expand, known_modules):
                package = known.replace("tf1", "tf2") if name.endswith("_v2") else known
                path = f"{package}.{re.sub('_v[12]$', '', name)}"
                if function := library.find_function(path.replace("tf2.image.resize_images", "tf2.image.resize")):
                    return function
    return None


def _find_library_function(code: CodeObject, closure: list[Any], module: Any) -> LibraryName | None:
    """Recognise `Lambda(K.abs)`, for which Keras stores the library's own code, or that of a decorator around it."""
    filename = code.filename.replace("\\", "/")
    if _DECORATORS.fullmatch(filename):
        names = (value for name, value in zip(code.frees, closure, strict=False) if name in _DECORATED)
        if function := _look_up_in(str(module), str(next(names, None))):
            return function
        raise TranslationError(
            f"its function is one of {module!r:.80}, of which the file holds only a decorator. Call it from a lambda, "
            "and save the model again"
        )
    installed = _INSTALLED.fullmatch(filename)
    return _look_up_in(installed[1].replace("/", "."), code.name) if installed else None


def load_value(evaluator: Evaluator, saved: Any) -> Any:
    """Return a default, a variable of a closure or one of `arguments`, from its JSON."""
    evaluator.spend()
    if isinstance(saved, list):
        return SavedList(load_value(evaluator, item) for item in saved)
    if not isinstance(saved, dict):
        return saved
    kind = saved.get("class_name")
    if kind in ("__tensor__", "__numpy__") or saved.get("type") == "ndarray":
        return to_array(evaluator, unwrap_objects(saved))
    if kind in ("__tuple__", "TensorShape"):
        return tuple(load_value(evaluator, unwrap_objects(saved)))
    if kind == "__slice__":
        return slice(*unwrap_objects(saved).values())
    if kind == "__ellipsis__":
        return ...
    if kind == "function":
        return _look_up_in(str(saved.get("module")), str(saved.get("config"))) or Unavailable("a function")
    if kind is not None:
        return Unavailable(f"an object of the class {kind!r:.80}")
    return {key: load_value(evaluator, value) for key, value in saved.items()}
