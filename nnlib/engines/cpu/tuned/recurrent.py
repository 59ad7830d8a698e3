"""An LSTM's gates in one pass."""

from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import split_into_tasks
from nnlib.reference import recurrent as reference


@implements(reference.lstm_gates, "cpu")
def lstm_gates(x: Array, product: Array, c_prev: Array) -> Any:
    rows, units = c_prev.shape
    if not x.shape == product.shape == (rows, 4 * units):
        return NotImplemented
    h, c = memory.empty(c_prev.shape), memory.empty(c_prev.shape)
    tasks, per_task = split_into_tasks(rows, 4 * units)
    run("lstm_gates", tasks, contiguous(x), contiguous(product), contiguous(c_prev), h, c, rows, units, per_task)
    return h, c
