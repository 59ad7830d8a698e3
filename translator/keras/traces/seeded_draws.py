"""Random draws whose seed is saved in the file, as the first call after loading makes them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlib.common import Array
from nnlib.graph import ops
from nnlib.layers.philox import first_draws
from translator.keras.bare.arguments import argument_error, as_axis, read_integers, read_sizes
from translator.keras.bare.folding import is_small
from translator.keras.bare.free_sizes import FreeSize
from translator.keras.bare.reshaping import reshape
from translator.keras.lowering.table import Call
from translator.keras.traces.table import trace_op
from translator.keras.traces.trace import VARIABLE, Output, Trace, TraceNode

SEEDED_DRAW = "SeededDraw"

_PHILOX = (1, 3)
"""Its number among TensorFlow's algorithms, and that of the automatic choice."""
_ARITHMETIC: dict[str, Callable[..., Array]] = {"AddV2": np.add, "Mul": np.multiply, "FloorMod": np.mod}


class SavedSeeds:
    """Computes seeds from the saved states of Keras's generators, which a trace advances with each draw."""

    def __init__(self, trace: Trace) -> None:
        self._changed_otherwise = {write.inputs[0].node for write in trace.writes if write.op != "AssignVariableOp"}
        self._values: dict[Output, Array] = {}
        for node in trace.nodes:
            value = self._evaluate(node)
            if value is not None and value.dtype.kind in "iu" and value.size <= 2:
                self._values[Output(node)] = value

    def _evaluate(self, node: TraceNode) -> Array | None:
        if node.op == VARIABLE:
            array = node.variable.array
            is_state = array.shape == (2,) and "int" in array.dtype and node not in self._changed_otherwise
            return array.read_exact().astype(array.dtype) if is_state else None
        if Output(node).constant is not None:
            return node.attributes["value"].read()
        if not node.inputs or not all(x in self._values for x in node.inputs):
            return None
        operands = [self._values[x] for x in node.inputs]
        if node.op == "Cast" and node.attribute("DstT") in ("int32", "int64", "uint32"):
            return operands[0].astype(node.attribute("DstT"))
        with np.errstate(all="ignore"):
            return _ARITHMETIC[node.op](*operands) if node.op in _ARITHMETIC and len(operands) == 2 else None

    def of_draw(self, node: TraceNode) -> list[int] | None:
        """Return the two seeds of a node that draws uniform floats, if the file settles them."""
        if node.op != "StatelessRandomUniformV2" or node.attribute("dtype", "float32") != "float32":
            return None
        _, key, counter, algorithm = node.inputs
        seed = key.made_by("StatelessRandomGetKeyCounter")
        if not seed or (key.position, counter) != (0, Output(key.node, 1)) or algorithm.number not in _PHILOX:
            return None
        value = self._values.get(seed[0])
        return value.tolist() if value is not None and value.shape == (2,) else None


@trace_op(SEEDED_DRAW)
def seeded_draw(call: Call, shape: Any, seeds: list[int]) -> Any:
    sizes = read_sizes("the shape", shape)
    if not any(isinstance(size, FreeSize) for size in sizes):
        fixed = tuple(read_integers("the shape", sizes))
        call.budget.spend("constant", fixed)
        draws = first_draws(seeds, math.prod(fixed)).reshape(fixed)
        return draws.tolist() if is_small(fixed) else call.builder.constant(call.name, draws)
    count = math.prod(read_integers("the shape of one sample's draws", sizes[1:]))
    assert isinstance(sizes[0], FreeSize)
    like, axis = as_axis(call, sizes[0])
    if axis:
        raise argument_error("the shape", shape, "one that starts with the batch")
    return reshape(call, call.apply(ops.StatelessUniform((seeds[0], seeds[1]), count), like), sizes)
