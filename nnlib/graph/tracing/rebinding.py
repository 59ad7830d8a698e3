"""Copies of a script's functions that call other layer functions. The script stays as it is for other threads."""

import builtins
import dis
import math
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from nnlib import layers

_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "float", "int", "len", "list", "max", "min"),
    *("range", "reversed", "round", "sorted", "str", "sum", "tuple", "zip", "ValueError"),
}
_IMPURE_OPCODES = {dis.opmap[name] for name in ("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")}


def rebind(
    function: Callable[..., Any],
    replacements: Mapping[str, object],
    wrap: Callable[[FunctionType], Callable[..., Any]] = lambda copy: copy,
) -> Callable[..., Any]:
    """Return a copy of `function` for which nnlib has `replacements`, as it has for the script's other functions.

    Each of the script's functions passes through `wrap`.
    """
    original = function.__globals__
    namespace: dict[str, Any] = {}

    def substitute(value: Any) -> Any:
        if is_nnlib(value):
            library = ModuleType(value.__name__)
            vars(library).update({**vars(value), **replacements})
            return library
        if isinstance(value, FunctionType) and value.__globals__ is original:
            defaults = tuple(map(substitute_layer, value.__defaults__ or ()))
            copy = FunctionType(value.__code__, namespace, value.__name__, defaults, value.__closure__)
            copy.__kwdefaults__ = {name: substitute_layer(x) for name, x in (value.__kwdefaults__ or {}).items()}
            return wrap(copy)
        return substitute_layer(value)

    def substitute_layer(value: Any) -> Any:
        return replacements.get(value.__name__, value) if _is_layer(value) else value

    namespace["__builtins__"] = builtins
    namespace |= {name: substitute(value) for name, value in list(original.items())}
    return substitute(function)


def find_plain_globals(function: Callable[..., Any]) -> dict[str, Any] | None:
    """Return the globals that `function` can reach, or None unless it is sure to do the same on every call.

    That holds for layers, constants, and functions of the script that use only those. It does not for NumPy or `print`.
    """
    if not isinstance(function, FunctionType):
        return None
    reached: dict[str, Any] = {}
    pending = [function]
    while pending:
        current = pending.pop()
        defaults = [*(current.__defaults__ or ()), *(current.__kwdefaults__ or {}).values()]
        if current.__closure__ or current.__globals__ is not function.__globals__ or not all(map(_is_fixed, defaults)):
            return None
        for code in _walk_code(current.__code__):
            if not _IMPURE_OPCODES.isdisjoint(code.co_code[::2]):
                return None
            for name in set(code.co_names) - reached.keys():  # attributes too, which errs on the safe side
                if name in function.__globals__:
                    value = reached[name] = function.__globals__[name]
                    if isinstance(value, FunctionType) and not _is_layer(value):
                        pending.append(value)
                    elif not _is_fixed(value):
                        return None
                elif name in vars(builtins) and name not in _PURE_BUILTINS:
                    return None
    return reached


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def is_nnlib(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__ == "nnlib"


def _is_layer(value: object) -> bool:
    return isinstance(value, FunctionType) and getattr(layers, value.__name__, None) is value


def _is_fixed(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    is_library = value is math or value is SimpleNamespace or is_nnlib(value) or _is_layer(value)
    return is_library or isinstance(value, int | float | str | None) or type(value).__name__ == "Vocabularies"
