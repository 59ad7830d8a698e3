"""The element-wise part of a recurrent step."""

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable


@tunable
def lstm_gates(x: Array, product: Array, c_prev: Array) -> tuple[Array, Array]:
    """Return h and c of an LSTM with tanh and sigmoid. x + product holds the sums of i, f, g and o, side by side."""
    xp = namespace(x)
    units = c_prev.shape[1]
    sums = x + product
    i, f, g, o = (sums[:, gate * units : (gate + 1) * units] for gate in range(4))
    with np.errstate(over="ignore"):  # infinity gives 0, which is right
        i, f, o = (1 / (1 + xp.exp(-gate)) for gate in (i, f, o))
    c = f * c_prev + i * xp.tanh(g)
    return o * xp.tanh(c), c
