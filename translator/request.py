"""The options that a reader is given."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from translator.common.errors import TranslationError
from translator.plugins import Plugin


@dataclass(frozen=True)
class Request:
    path: Path
    weights: Path | None = None
    input_shapes: Mapping[str | None, Sequence[int]] = field(default_factory=dict)
    """Without the batch axis; the key None stands for the first input."""
    outputs: Sequence[str] = ()
    backend: str | None = None
    stages: Sequence[str] = ()
    level: int | None = None
    solver: Path | None = None
    skip_weights: Mapping[str, int | None] = field(default_factory=dict)
    """The layers that start afresh, each with its new width if it gets one."""
    plugins: Mapping[str, Plugin] = field(default_factory=dict)
    align_crops: bool = False
    stateful: bool = False
    signature: str | None = None
    custom_objects: Path | Mapping[str, Any] | None = None
    """The user's Python file, or the objects themselves."""
    optimizer_state: bool = False
    solver_state: Path | None = None
    keeps_origins: bool = False
    """The model is to say where each parameter is stored. That keeps parts of the file in memory."""

    def __post_init__(self) -> None:
        if self.skip_weights and (self.optimizer_state or self.solver_state):
            raise TranslationError(
                "the optimizer's state belongs to all the weights as saved. Leave out --skip-weights"
            )
        if len(set(self.outputs)) < len(self.outputs):
            raise TranslationError(f"--outputs lists a name twice: {list(self.outputs)}")
        for name, width in self.skip_weights.items():
            if width is not None and width < 1:
                raise TranslationError(f"--skip-weights gives {name!r} a width below 1")
        for shape in self.input_shapes.values():
            if min(shape, default=1) < 1:
                raise TranslationError(f"--input-shape is {tuple(shape)}, but sizes must be at least 1")

    def shapes_for(self, inputs: Sequence[str], dropped: Collection[str]) -> dict[str, tuple[int, ...]]:
        """Return the shapes given for `inputs`. Naming an input that the cut `dropped` is no mistake."""
        shapes = {}
        for name, shape in self.input_shapes.items():
            name = inputs[0] if name is None else name
            if name in shapes:
                raise TranslationError(f"--input-shape is given twice for the input {name!r}")
            if name not in inputs and name not in dropped:
                raise TranslationError(f"--input-shape names {name!r}, but the inputs are {list(inputs)}")
            shapes[name] = tuple(shape)
        return shapes

    def unused_plugin_warnings(self, used: Iterable[str]) -> list[str]:
        """Return a warning for each plug-in that is not among those `used`."""
        return [f"The plug-in {name!r} names no layer and no class here" for name in sorted(self.plugins.keys() - used)]

    def check_skipped(self, known: Sequence[str]) -> None:
        """Refuse a name in --skip-weights that is not `known`: a layer with weights, in the network or in the file."""
        for name in self.skip_weights:
            if name not in known:
                raise unknown_name_error("--skip-weights", name, known)


def unknown_name_error(option: str, name: str, known: Sequence[str]) -> TranslationError:
    close = difflib.get_close_matches(name, known)
    hint = f"The nearest names are {close}" if close else f"Its last names are {list(known[-5:])}"
    return TranslationError(f"{option} names {name!r}, which is not in the network. {hint}")
