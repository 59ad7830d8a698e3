"""The start of a plug-in, which a refusal prints."""

import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnlib.text import printable
from translator.emit.names import PYTHON_RESERVED, Namer
from translator.emit.text import python_string

MOST_STUBS = 3


@dataclass(frozen=True)
class Stub:
    name: str
    inputs: int
    weights: Sequence[tuple[str, tuple[int, ...]]]
    """What the file calls each stored array, and its shape."""
    config: Mapping[str, object]
    keywords: Sequence[str] = ()

    def lines(self, functions: Namer) -> list[str]:
        namer = Namer(())
        weights = {namer.fresh(name): shape for name, shape in self.weights}
        listed = f", weights=[{', '.join(map(python_string, weights))}]" if weights else ""
        inputs = ["x"] if self.inputs == 1 else [f"x{i + 1}" for i in range(self.inputs)]
        named = [key for key in self.keywords if key.isidentifier() and key not in (*keyword.kwlist, "layer", *inputs)]
        parameters = ["layer", *inputs, *named, *["**others"] * (len(named) < len(self.keywords))]
        notes = [f"layer.weights[{python_string(name)}] is {shape}" for name, shape in weights.items()]
        notes += [f"layer.config[{python_string(key)}] is {value!r:.60}" for key, value in self.config.items()]
        return [
            f"@plugin({python_string(self.name)}{listed})",
            f"def {functions.fresh(self.name.lower())}({', '.join(parameters)}):",
            *(f"    # {printable(note)}" for note in notes),
            "    return ...",
        ]


def advice(stubs: Sequence[Stub]) -> str:
    """Return the text for a refusal, or nothing if there are no stubs."""
    functions, distinct = Namer([*PYTHON_RESERVED, "plugin"]), list({stub.name: stub for stub in stubs}.values())
    lines = [line for stub in distinct[:MOST_STUBS] for line in ["", "", *stub.lines(functions)]]
    lines += ["", f"# And so on, for {len(distinct) - MOST_STUBS} more."] * (len(distinct) > MOST_STUBS)
    heading = ["Or say what they compute: complete this file, and pass it as --plugin FILE.", ""]
    return "\n".join([*heading, "from translator import plugin", *lines]) if stubs else ""
