"""Formats the skeleton of a plug-in, which a refusal or a warning offers to the user."""

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnlib.common import Shape, printable, show_shape
from translator.common.naming import PYTHON_RESERVED, Namer, to_snake_case
from translator.common.quoting import python_string

MAX_STUBS = 50


@dataclass(frozen=True)
class Stub:
    name: str
    inputs: int | Sequence[str]
    """How many there are, or their names."""
    weights: Sequence[tuple[str, tuple[int, ...]]]
    """What the file calls each stored array, and its shape."""
    config: Mapping[str, object]
    keywords: Sequence[str] = ()
    input_shapes: Sequence[Shape | None] = ()
    """None is one that is not known."""
    body: Sequence[str] = ()
    """The lines before its `return`."""

    def lines(self, functions: Namer) -> list[str]:
        namer = Namer(())
        weights = {_name_weight(name, namer): shape for name, shape in self.weights}
        listed = f", weights=[{', '.join(map(python_string, weights))}]" if weights else ""
        inputs = self._input_names()
        named = [key for key in self.keywords if key.isidentifier() and key not in (*keyword.kwlist, "layer", *inputs)]
        parameters = ["layer", *inputs, *named]
        if len(named) < len(self.keywords):
            parameters.append("**others")
        notes = [
            f"{name} is {show_shape(shape)}" if shape else f"{name} has no known shape until earlier layers translate"
            for name, shape in zip(inputs, self.input_shapes, strict=False)
        ]
        notes += [f"layer.weights[{python_string(name)}] is {shape}" for name, shape in weights.items()]
        notes += [f"layer.config[{python_string(key)}] is {value!r:.60}" for key, value in self.config.items()]
        return [
            f"@plugin({python_string(self.name)}{listed})",
            f"def {functions.fresh(to_snake_case(self.name))}({', '.join(parameters)}):",
            *(f"    # {printable(note)}" for note in notes),
            *(f"    {line}" for line in self.body),
            "    return ...",
        ]

    def _input_names(self) -> Sequence[str]:
        if not isinstance(self.inputs, int):
            return self.inputs
        return ["x"] if self.inputs == 1 else [f"x{i + 1}" for i in range(self.inputs)]


def _name_weight(path: str, namer: Namer) -> str:
    """Keep a plain path as it is, since the weight binds by it."""
    return path if re.fullmatch(r"[\w/.-]{1,200}", path, re.ASCII) else namer.fresh(path)


def _function_namer() -> Namer:
    return Namer([*PYTHON_RESERVED, "plugin"])


def hint(stub: Stub) -> str:
    """Return the stub as a sentence, for a warning."""
    decorator, heading, *_ = stub.lines(_function_namer())
    return f"To define it, pass --plugin FILE with `{decorator} {heading} ...`"


def advice(stubs: Sequence[Stub]) -> str:
    """Return the text for a refusal, or nothing if there are no stubs."""
    if not stubs:
        return ""
    functions = _function_namer()
    by_name: dict[str, Stub] = {}
    for stub in stubs:
        by_name.setdefault(stub.name, stub)
    distinct = list(by_name.values())
    lines = ["Or say what they compute: complete this file, and pass it as --plugin FILE.", ""]
    lines.append("from translator import plugin")
    for stub in distinct[:MAX_STUBS]:
        lines += ["", "", *stub.lines(functions)]
    if len(distinct) > MAX_STUBS:
        lines += ["", f"# And so on, for {len(distinct) - MAX_STUBS} more."]
    return "\n".join(lines)
