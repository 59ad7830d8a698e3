"""Matrix and tensor products, each lowered as an einsum."""

import string
from typing import Any

from nnlib.graph import Tensor
from translator.keras.bare.arguments import argument_error, as_list, as_tensor, read_axis, read_integer
from translator.keras.bare.axes import transpose
from translator.keras.bare.reductions import reduce_sum
from translator.keras.bare.table import bare
from translator.keras.lowering.einsum import build_einsum
from translator.keras.lowering.table import Call


@bare("matmul", "linalg.matmul", "MatMul BatchMatMul BatchMatMulV2", "Matmul", adjoint_a="adj_x", adjoint_b="adj_y")
def matmul(
    call: Call,
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    a, b = as_tensor(call, a), as_tensor(call, b)
    left = "...ki" if transpose_a or adjoint_a else "...ik"
    right = "...jk" if transpose_b or adjoint_b else "...kj"
    if a.rank == 1:
        left = "k"
    if b.rank == 1:
        right = "k"
    rows = "i" if a.rank > 1 else ""
    columns = "j" if b.rank > 1 else ""
    return build_einsum(call, f"{left},{right}->...{rows}{columns}", a, b)


@bare("tensordot", "tensordot", "", "Tensordot")
def tensordot(call: Call, a: Any, b: Any, axes: Any) -> Tensor:
    a, b = as_tensor(call, a), as_tensor(call, b)
    if not isinstance(axes, list):
        axes = [list(range(-read_integer("axes", axes), 0)), list(range(axes))]
    left = list(string.ascii_lowercase[: a.rank])
    right = list(string.ascii_uppercase[: b.rank])
    for i, j in zip(*map(as_list, axes), strict=True):
        right[read_axis(b.rank, j)] = left[read_axis(a.rank, i)]
    kept = [axis for axis in left + right if (axis in left) != (axis in right)]
    return build_einsum(call, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


@bare("tensordot", "", "", "Dot")
def dot(call: Call, a: Any, b: Any) -> Tensor:
    b = as_tensor(call, b)
    return tensordot(call, a, b, [-1, max(b.rank - 2, 0)])


@bare("einsum", "", "Einsum", "Einsum", equation="subscripts")
def einsum(call: Call, *operands: Any, equation: str) -> Tensor:
    xs = [as_tensor(call, operand) for operand in operands]
    if len(xs) not in (1, 2):
        raise argument_error("the number of operands", len(xs), "1 or 2")
    if len(xs) == 2:
        return build_einsum(call, equation, *xs)
    given, arrow, kept = equation.replace(" ", "").partition("->")
    if not (arrow and given.isalpha() and len(set(given)) == len(given) == xs[0].rank):
        raise argument_error(
            "the equation", equation, "for one operand a letter for each axis, an arrow, and the result"
        )
    y = reduce_sum(call, xs[0], [axis for axis, letter in enumerate(given) if letter not in kept])
    remaining = [letter for letter in given if letter in kept]
    order = [remaining.index(letter) for letter in kept]
    return y if order == sorted(order) else transpose(call, y, order)
