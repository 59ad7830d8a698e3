"""`predict`: a script's `forward`, traced once and then run in its rewritten form."""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.forking import postponing_forks
from nnlib.common.start_up import postponing_collection


def predict(forward: Callable[..., Any], p: Mapping[str, Array], *inputs: Array, fuse: bool = True) -> Any:
    """Return the output of a script's `forward` in inference mode, or a tuple of several.

    The first call traces `forward`. All calls then run its layers fused, unless `fuse` is False, and free each result
    after its last use. A `forward` that does more than call layers, as with NumPy or `print`, runs as written.
    """
    program = _import_programs().find_program(forward, p, inputs, fuse)
    outputs = program.run(p, inputs) if program else forward(p, *inputs)[0]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@functools.cache
def _import_programs() -> ModuleType:
    """Import the graph, which would slow down importing nnlib."""
    with postponing_forks(), postponing_collection():
        from nnlib.engines.python import programs

    return programs
