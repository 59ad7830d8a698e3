"""Kernels that are generated from a layer's own NumPy code, each when it is first needed.

`nnlib.reference.formula_tracing` traces the code, `codegen` turns the trace into one loop over its rows, and
`functions` has the vector forms of exp, log and their relatives. It needs only LLVM, and a few hundredths of a second.
"""

from typing import NamedTuple


class ShortRows(NamedTuple):
    """Rows so short that a vector holds several, as with a few classes. They lie along one axis, without gaps."""

    columns: int
    varies: tuple[bool, ...]
    """For each input, whether it has values for each row."""
