"""The table of bare ops, and how a saved call reaches the function that lowers it.

That function takes the Call and then the op's arguments, so its signature says which ones are read. An argument is a
Tensor or a constant, in which a size may be a FreeSize. It returns one of these too, or a tuple of them.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.keras.bare.folding import Lower, check_foldable
from translator.keras.bare.free_sizes import to_object_array
from translator.keras.config.nodes import find_leaves, map_leaves
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, StaticValue, lowers

AnyLower = TypeVar("AnyLower", bound=Lower)

# Types that follow from the operands, hints for speed, and what only matters for complex numbers or several devices.
_WITHOUT_EFFECT = {
    "name", "N", "T", "TI", "Index", "SrcT", "Taxis", "Tdim", "Tidx", "Tindices", "Tlen", "Tmultiples", "Tpaddings",
    "Tparams", "Tperm", "Tshape", "Tshift", "Tindex", "Tk", "Tlabels", "Ta", "Tb", "Treal", "Tcomplex", "index_type",
    "out_type", "a_is_sparse", "b_is_sparse", "conjugate", "grad_a", "grad_b", "grad_x", "grad_y",
    "incompatible_shape_error", "optimize", "synchronized", "validate_indices",
}  # fmt: skip


class Dialect(Enum):
    """The three ways in which files save a bare op."""

    FUNCTION = auto()
    """TFOpLambda and SlicingOpLambda name a function of TensorFlow. All its arguments but the first are keywords."""
    NODE = auto()
    """TensorFlowOpLayer names a graph op, with inputs by position and attributes."""
    KERAS = auto()
    """Keras 3 names a class, with settings in its config and operands in the call."""


@dataclass(frozen=True)
class BareOp:
    """An op's short name, its lowering, and the parameter that each saved argument name stands for."""

    op: str
    lower: Lower
    aliases: dict[str, str]

    def select_arguments(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Return the saved arguments that `lower` takes, and refuse any other that would have an effect."""
        known = list(inspect.signature(self.lower).parameters)[1:]
        taken = {}
        for key, value in saved.items():
            name = self.aliases.get(key, key)
            if name in known and value is not None:
                taken[name] = value
            elif _is_set(value) and key not in _WITHOUT_EFFECT:
                shown = "" if isinstance(value, Tensor) else f" = {value!r:.80}"
                raise TranslationError(f"the argument {key}{shown} of {self.op} is not implemented")
        return taken


def _is_set(value: Any) -> bool:
    return bool(value) if isinstance(value, bool | str) else value is not None


BARE_OPS: dict[tuple[Dialect, str], BareOp] = {}


def bare(
    op: str, function: str = "", node: str = "", keras: str = "", /, **aliases: str
) -> Callable[[AnyLower], AnyLower]:
    """Register a lowering under its names in each dialect. `aliases` lists what files call each of its parameters."""

    def register(lower: AnyLower) -> AnyLower:
        bare_op = BareOp(op, lower, {alias: name for name, names in aliases.items() for alias in names.split()})
        for dialect, names in zip(Dialect, (function, node, keras), strict=True):
            BARE_OPS.update({(dialect, name): bare_op for name in names.split()})
        lowers(f"op {op}")(_prepare)
        return lower

    return register


def apply_bare_op(call: Call, bare_op: BareOp, positional: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
    """Lower one call of a bare op, whose `keywords` have the names that the file gives them.

    Arguments and results are tensors, or numbers and FreeSizes in nested lists.
    """
    try:
        result = bare_op.lower(call, *positional, **bare_op.select_arguments(keywords))
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        raise TranslationError(f"{bare_op.op} with these arguments is not implemented ({error})") from error
    return result if isinstance(result, tuple) else (result,)


def _prepare(options: Options) -> Build:
    bare_op = BARE_OPS[options.raw("spelling")]
    settings = bare_op.select_arguments(options.raw("settings"))
    options.takes_anything()

    def build(call: Call) -> list[Tensor | StaticValue]:
        arguments = [call.positional, call.keywords]
        check_foldable(sum(to_object_array(static.value).size for static in find_leaves(StaticValue, arguments)))
        positional, keywords = map_leaves(StaticValue, lambda static: static.value, arguments)
        results = apply_bare_op(call, bare_op, positional, settings | bare_op.select_arguments(keywords))
        return [value if isinstance(value, Tensor) else StaticValue(value) for value in results]

    return build
