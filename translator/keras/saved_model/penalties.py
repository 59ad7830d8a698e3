"""Reads the regularisers of traced layers' weights, each of which is a small function of its own."""

from collections.abc import Iterator

from translator.common.errors import TranslationError
from translator.keras.traces.scalars import ADDS, scalar_of, split_scalar
from translator.keras.traces.trace import VARIABLE, Output
from translator.keras.traces.variables import SavedVariable

_KINDS = {"Abs": "l1", "Square": "l2"}
_MAX_DEPTH = 8
_NO_PENALTY = "it is no L1 or L2 penalty"


def read_penalties(loss: Output, factor: float = 1.0, depth: int = 0) -> Iterator[tuple[str, SavedVariable, float]]:
    """Yield the terms of a sum of L1 and L2 penalties, each as its kind, its variable and its factor."""
    if depth > _MAX_DEPTH:
        raise TranslationError(_NO_PENALTY)
    if terms := loss.made_by(*ADDS):
        for term in terms:
            yield from read_penalties(term, factor, depth + 1)
    elif product := split_scalar(loss, "Mul"):
        yield from read_penalties(product[0], factor * product[1], depth + 1)
    elif halved := loss.made_by("L2Loss"):
        yield "l2", _variable_of(halved[0]), factor / 2
    elif len(summed := loss.made_by("Sum")) == 2 and len(operands := summed[0].made_by(*_KINDS)) == 1:
        variable = _variable_of(operands[0])
        if summed[1].constant != list(range(len(variable.array.shape))):
            raise TranslationError(_NO_PENALTY)
        yield _KINDS[summed[0].node.op], variable, factor
    elif scalar_of(loss) != 0:
        raise TranslationError(_NO_PENALTY)


def _variable_of(x: Output) -> SavedVariable:
    if x.node.op != VARIABLE:
        raise TranslationError(_NO_PENALTY)
    return x.node.variable
