"""A traced formula as a CUDA kernel. It takes the inputs, the result, the constants and a `Layout`.

A column is a pack of values. Without reductions a thread computes one. With them a warp takes a row, and each lane
every 32nd of its columns.
"""

from collections.abc import Sequence

from nnlib.reference.formula_tracing import CONDITIONS, REDUCTIONS, VectorInstruction

WARP = 32
_EXPRESSIONS = {
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negative": "-{}",
    "less": "{} < {}", "less_equal": "{} <= {}", "greater": "{} > {}", "greater_equal": "{} >= {}",
    "equal": "{} == {}", "not_equal": "{} != {}", "bitwise_and": "{} && {}",
    "where": "{} ? {} : {}", "to_number": "{}", "absolute": "fabs({})",
    "maximum": "larger({}, {})", "minimum": "smaller({}, {})", "sign": "sign({})",
    **{name: name + "({})" for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "erfc")},
}  # fmt: skip


def write_kernel(instructions: Sequence[VectorInstruction], inputs: int, constants: int, axes: int) -> str:
    arrays = "".join(f"const Real* __restrict__ x{number}, " for number in range(inputs))
    signature = f"{arrays}Pack* y, Constants<{constants}> constants, Layout<{inputs}, {axes}> layout"
    last = len(instructions) - 1
    reductions = [place for place, (operation, _) in enumerate(instructions) if operation in REDUCTIONS]
    results = ["Pack result;", *_compute(instructions, last, f"result[k] = v{last};")]
    if reductions:
        lines = [
            f"Index row = thread_index() / {WARP};",
            "if (row >= threads) return;",
            "auto at = layout.locate(row);",
        ]
        for place in reductions:
            lines += _reduce(instructions, place)
        lines += _along_row([*results, "y[row * layout.columns() + column] = result;"])
    else:
        lines = ["Index i = thread_index(), row = i;", "if (i >= threads) return;"]
        lines += [f"Index column = pop_digit(row, layout.sizes[{axes - 1}]);", "auto at = layout.locate(row);"]
        lines += [*results, "y[i] = result;"]
    body = "".join(f"    {line}\n" for line in lines)
    return f"KERNEL formula(Size threads, {signature}) {{\n{body}}}\n"


def _along_row(body: Sequence[str]) -> list[str]:
    head = f"for (Index column = threadIdx.x % {WARP}; column < layout.columns(); column += {WARP}) {{"
    return [head, *(f"    {line}" for line in body), "}"]


def _reduce(instructions: Sequence[VectorInstruction], place: int) -> list[str]:
    operation, (operand,) = instructions[place]
    start = "RowSum" if operation == "row_sum" else "RowMax"
    return [
        f"{start} total{place};",
        *_along_row(_compute(instructions, operand, f"total{place}.add(v{operand});")),
        f"Real v{place} = total{place}.join_lanes();",
    ]


def _compute(instructions: Sequence[VectorInstruction], result: int, use: str) -> list[str]:
    """Return the statements that `use` an instruction's values in one column. The reductions are known by then."""
    needed = {result}
    loads, lines = [], []
    for place in range(result, -1, -1):
        operation, operands = instructions[place]
        if place not in needed or operation in REDUCTIONS:
            continue
        if operation == "input":
            loads.append(f"Pack pack{place} = at.load(x{operands[0]}, {operands[0]}, column);")
            value = f"pack{place}[k]"
        elif operation == "constant":
            value = f"constants.values[{operands[0]}]"
        else:
            value = _EXPRESSIONS[operation].format(*(f"v{operand}" for operand in operands))
            needed.update(operands)
        lines.append(f"{'bool' if operation in CONDITIONS else 'Real'} v{place} = {value};")
    return [*loads[::-1], "EACH(k) {", *(f"    {line}" for line in [*lines[::-1], use]), "}"]
