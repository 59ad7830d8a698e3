"""The fixed table of the modules, functions and constants that a Lambda may name. Nothing is ever imported."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

from translator.common.errors import TranslationError
from translator.keras.lambdas.evaluation.values import LibraryName

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""By path. Each takes the Evaluator, and then the arguments of the function that it stands for."""
CONSTANTS: dict[str, Any] = {}
_MODULES: set[str] = set()

ASSUMED_GLOBALS = {
    **dict.fromkeys(("K", "k", "KB", "kb", "Kb", "backend", "keras_backend"), "keras.backend"),
    **dict.fromkeys(("tf", "ktf", "tensorflow"), "tensorflow"),
    **dict.fromkeys(("np", "numpy"), "numpy"),
    "activations": "keras.activations",
    "imagenet_utils": "keras.applications.imagenet_utils",
    "keras": "keras",
    "math": "math",
    "ops": "keras.ops",
    "tf_keras": "tf_keras",
}
"""A file holds no globals. These names are taken to be what nearly everybody imports under them."""

_SYNONYMS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"^tensorflow(?=\.|$)": "tf",
        r"^numpy(?=\.|$)": "np",
        r"^tf\.compat\.v([12])(?=\.|$)": r"tf\1",
        r"^(tf[12]?(\.python|\.contrib)?\.keras|tf_keras)(?=\.|$)": "keras",
        r"^keras\.backend(\.tensorflow_backend)?(?=\.|$)": "K",
        r"^K\.tensorflow_backend(?=\.|$)": "K",
        r"^K\.tf(?=\.|$)": "tf",
        # Some import all of Keras as K.
        r"^K\.backend\.": "K.",
        r"^K\.(?=activations|applications|ops)": "keras.",
    }.items()
]
_ON_THE_WAY = ("tf.compat", "tf.contrib", "tf.python")
_CTC_ADVICE = "A CTC loss serves only training: name the layer that gives the predictions in --outputs"


def _register_modules(path: str) -> None:
    while path := path.rpartition(".")[0]:
        _MODULES.add(path)


def defines(*paths: str) -> Callable[[AnyFunction], AnyFunction]:
    """Register a function under these paths."""

    def register(function: AnyFunction) -> AnyFunction:
        for path in paths:
            FUNCTIONS[path] = function
            _register_modules(path)
        return function

    return register


def define_constants(module: str, **constants: Any) -> None:
    CONSTANTS.update({f"{module}.{name}": value for name, value in constants.items()})
    _register_modules(f"{module}.")


def _shared_path(path: str) -> str:
    """Return the path of what TensorFlow 1 and 2 have in common."""
    return re.sub(r"^tf[12]\b", "tf", path)


def find_function(path: str) -> LibraryName | None:
    return next((LibraryName(known) for known in (path, _shared_path(path)) if known in FUNCTIONS), None)


@functools.lru_cache(maxsize=1024)
def look_up(path: str, taken_from: str = "") -> Any:
    """Return the constant or the LibraryName at a dotted path, or refuse it."""
    known = path
    for pattern, replacement in _SYNONYMS:
        known = pattern.sub(replacement, known)
    shared = _shared_path(known)
    if shared in CONSTANTS:
        return CONSTANTS[shared]
    if function := find_function(known):
        return function
    if shared in _MODULES or shared in _ON_THE_WAY:
        return LibraryName(known, taken_from)
    advice = f". {_CTC_ADVICE}" if "ctc" in path.lower() else ""
    raise TranslationError(f"uses {path:.80}, which is not implemented{advice}")


def look_up_global(name: str) -> Any:
    if name in ASSUMED_GLOBALS:
        return look_up(ASSUMED_GLOBALS[name], taken_from=name)
    path = f"builtins.{name}"
    if path in FUNCTIONS or path in CONSTANTS:
        return look_up(path)
    raise TranslationError(
        f"uses the global {name!r:.80}, which the file does not hold. Write its value into the function or pass it in "
        "`arguments`, and save the model again"
    )


def look_up_import(name: str, level: Any, from_names: Any) -> Any:
    """Return what an import statement pushes: the module itself if it takes names from it, or else its package."""
    if level not in (0, -1):
        raise TranslationError(f"imports {name!r:.80} from its own package, which the file does not hold")
    return look_up(name if from_names else name.partition(".")[0])
