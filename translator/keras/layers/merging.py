"""The merge layers."""

from translator.errors import TranslationError
from translator.graph import ops
from translator.graph.core import Op, Tensor
from translator.graph.shapes import axis_of
from translator.keras.lowering import Build, Call, lowers
from translator.keras.options import Options

_OPS: dict[str, Op] = {
    "add": ops.Add(),
    "multiply": ops.Multiply(),
    "maximum": ops.Maximum(),
    "minimum": ops.Minimum(),
}


def _of_equal_rank(call: Call, xs: tuple[Tensor, ...]) -> list[Tensor]:
    """Merge layers insert missing axes after the batch, where NumPy would put them before it."""
    rank = max(x.rank for x in xs)
    return [call.apply(ops.Reshape((1,) * (rank - x.rank), stop=1), x) if 0 < x.rank < rank else x for x in xs]


@lowers("Add", "Multiply", "Maximum", "Minimum", "Average")
def elementwise(options: Options) -> Build:
    def build(call: Call, first: Tensor, *rest: Tensor) -> Tensor:
        xs = _of_equal_rank(call, (first, *rest))
        op = ops.Add((1 / len(xs),) * len(xs)) if options.kind == "Average" else _OPS[options.kind.lower()]
        return call.apply(op, *xs) if rest else first

    return build


@lowers("Subtract")
def subtract(options: Options) -> Build:
    return lambda call, a, b: call.apply(ops.Subtract(), *_of_equal_rank(call, (a, b)))


@lowers("Concatenate")
def concatenate(options: Options) -> Build:
    (axis,) = options.sizes("axis", 1, -1, least=-32)
    return lambda call, first, *rest: call.apply(ops.Concat(axis), first, *rest) if rest else first


@lowers("Dot")
def dot(options: Options) -> Build:
    axes, normalize, era = options.sizes("axes", 2, least=-32), options.flag("normalize", False), options.era

    def build(call: Call, a: Tensor, b: Tensor) -> Tensor:
        i, j = axis_of(a.shape, axes[0]), axis_of(b.shape, axes[1])
        if era.version < (2, 3) and max(a.rank, b.rank) > 3:
            raise TranslationError(f"{era.label} gives it another meaning beyond three axes, which is not implemented")
        if normalize:
            epsilon = 1e-14 if era.version >= (3,) else 1e-7 if era.theano else 1e-12
            a, b = call.apply(ops.L2Normalize(i, epsilon), a), call.apply(ops.L2Normalize(j, epsilon), b)
        return call.apply(ops.Dot((i, j)), a, b)

    return build
