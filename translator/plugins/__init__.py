"""Declares and loads plug-ins: the user's own definitions of layers and functions, in terms of existing ops."""

import runpy
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from translator.common.errors import TranslationError, about, first_bytes


@dataclass(frozen=True)
class Plugin:
    name: str
    function: Callable[..., Any]
    weights: tuple[str, ...]
    fixed: frozenset[str]
    keeps_mask: bool | None
    target_shape: tuple[int | None, ...] | None = None


def plugin(
    name: str,
    *,
    weights: Sequence[str] = (),
    fixed: Sequence[str] = (),
    keeps_mask: bool | None = None,
    target_shape: Sequence[int | None] | None = None,
) -> Callable[[Callable[..., Any]], Plugin]:
    """Let function(layer, *inputs) stand for the layer of this name, or for all layers of this class.

    `weights` names the layer's stored arrays in their order, and `fixed` those of them that do not train.
    `keeps_mask` says whether the result has the Keras mask of the first input.

    It can also stand for a Keras activation or regulariser, as function(layer, x), and for a loss or metric, as
    function(layer, y_true, y_pred). `target_shape` is that of one sample of y_true, where that differs from y_pred's.
    """
    if not isinstance(name, str):
        raise TypeError('plugin takes the name of a layer or of its class, as in @plugin("lambda_1")')
    if isinstance(weights, str) or len(set(weights)) < len(weights) or not set(fixed) <= set(weights):
        raise ValueError(f"weights is {weights!r}, but must list different names, those of fixed among them")
    if target_shape is not None:
        if not isinstance(target_shape, Sequence) or not all(map(_is_size, target_shape)):
            raise ValueError(f"target_shape is {target_shape!r}, but must list the sizes after the batch, as in (1,)")
        target_shape = tuple(target_shape)
    return lambda function: Plugin(name, function, tuple(weights), frozenset(fixed), keeps_mask, target_shape)


def _is_size(value: object) -> bool:
    return value is None or (isinstance(value, int) and value > 0)


def locate_error(error: Exception, file: str) -> TranslationError:
    """Return a TranslationError that names the last line of the user's `file` that the error passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    if isinstance(error, SyntaxError) and error.lineno:
        lines.append(error.lineno)
    cause = str(error) if isinstance(error, TranslationError) else f"{type(error).__name__}: {error}"
    line = f", line {lines[-1]}" if lines else ""
    return TranslationError(f"{Path(file).name}{line}: {cause}")


def _load_file(path: Path) -> list[Plugin]:
    """Run a Python file, and return the plug-ins that it defines."""
    with about(path):
        first_bytes(path)
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise locate_error(error, str(path)) from error
    plugins = [value for value in names.values() if isinstance(value, Plugin)]
    if not plugins:
        raise TranslationError(f'{path} defines no plug-in. Mark a function with @plugin("its layer or class")')
    return plugins


def load_plugins(sources: Iterable[Path | Plugin]) -> dict[str, Plugin]:
    """Collect plug-ins by name, from files and from objects."""
    plugins: dict[str, Plugin] = {}
    for source in sources:
        for each in [source] if isinstance(source, Plugin) else _load_file(source):
            if plugins.setdefault(each.name, each) is not each:
                raise TranslationError(f"two plug-ins are for {each.name!r}. Keep one")
    return plugins
