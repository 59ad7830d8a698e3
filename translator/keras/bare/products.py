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


@bare(
    "matmul",
    "linalg.matmul",
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3",
    "Matmul",
    adjoint_a="adj_x",
    adjoint_b="adj_y",
    output_type="Tout",
)
def matmul(
    call: Call,
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    output_type: Any = "float32",
) -> Tensor:
    a, b = as_tensor(call, a), as_tensor(call, b)
    if output_type != "float32":
        raise argument_error("output_type", output_type, "float32")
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
def einsum(call: Call, *operands: Any, equation: str) -> Any:
    xs = [as_tensor(call, operand) for operand in operands]
    if len(xs) > 2:
        return _contract_in_pairs(call, equation, xs)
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


@bare("einsum", "einsum")
def einsum_function(call: Call, equation: str, *operands: Any) -> Any:
    return einsum(call, *operands, equation=equation)


def _contract_in_pairs(call: Call, equation: str, xs: list[Tensor]) -> Tensor:
    """Multiply from left to right, and keep of each product the axes that a later operand or the result has."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow or len(terms) != len(xs):
        raise argument_error(
            "the equation", equation, f"a term for each of {len(xs)} operands, an arrow, and the result"
        )
    y = xs[0]
    axes = terms[0]
    for position in range(1, len(xs) - 1):
        both = axes + terms[position]
        later = "".join(terms[position + 1 :]) + result
        letters = "".join(axis for axis in dict.fromkeys(both) if axis.isalpha() and axis in later)
        kept = f"...{letters}" if "..." in both else letters
        y = build_einsum(call, f"{axes},{terms[position]}->{kept}", y, xs[position])
        axes = kept
    return build_einsum(call, f"{axes},{terms[-1]}->{result}", y, xs[-1])
