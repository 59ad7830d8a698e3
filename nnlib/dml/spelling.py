"""Formatting values and library calls as DML, for the translator and for a set-up that `fit` has changed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from nnlib.common.line_filling import fill_lines
from nnlib.common.shapes import Shape


def operand_name(python_name: str) -> str:
    """Return what the DML functions call an operand of a Python one."""
    return python_name.upper() if python_name in ("x", "a", "b") else python_name


def scalar(value: object) -> str:
    """Return a DML literal. A string is not escaped: it must be the library's own word, never a name from a model."""
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, bool):
        return str(value).upper()
    return {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}.get(repr(value), repr(value).removesuffix(".0"))


def column(values: Sequence[float]) -> str:
    """Return a DML expression for a column vector."""
    cells = f'"{" ".join(map(scalar, values))}"' if values else "0"
    return f"matrix({cells}, rows={len(values)}, cols=1)"


def dml_lines(pieces: Sequence[str], width: int) -> list[str]:
    """Wrap `pieces` into lines, and indent all but the first."""
    return fill_lines(pieces, width, indent="  ")


def call_pieces(function: str, items: Sequence[str]) -> list[str]:
    """Return a call as the pieces between which a line may break."""
    if not items:
        return [f"{function}()"]
    pieces = [*(f"{item}," for item in items[:-1]), f"{items[-1]})"]
    return [f"{function}({pieces[0]}", *pieces[1:]]


def measure_arguments(operands: Mapping[str, Any], options: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    """Turn the arguments of a Python loss or metric, whose first operand has `shape`, into those of the DML one."""
    arguments = {operand_name(role): value for role, value in operands.items()}
    arguments |= {name: math.nan if value is None else value for name, value in options.items() if name != "axis"}
    if "axis" in options:
        axis = options["axis"] % len(shape)
        arguments |= {"size": shape[axis], "inner": math.prod(cast(tuple[int, ...], shape[axis + 1 :]))}
    return arguments
