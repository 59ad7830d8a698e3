"""A product's activation as the kernels' arguments from `low` to `epilogue`."""

from typing import NamedTuple

import numpy as np

from nnlib.common.arrays import Array
from nnlib.engines.cpu.tuned.formulas import as_epilogue
from nnlib.reference.formulas import BoundFormula
from nnlib.reference.pointwise import NO_RELU, Activation

_NO_FORMULA = np.zeros(1, "int64")


class Epilogue(NamedTuple):
    low: float
    high: float
    slope: float
    formula: Array


NO_EPILOGUE = Epilogue(*NO_RELU, _NO_FORMULA)


def plan_epilogue(activation: Activation) -> Epilogue | None:
    """Return None for a formula that has no kernel."""
    if not isinstance(activation, BoundFormula):
        return Epilogue(*activation, _NO_FORMULA)
    formula = as_epilogue(activation)
    return None if formula is None else Epilogue(*NO_RELU, formula)
