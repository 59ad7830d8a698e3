"""The LLVM helpers and constants that the Numba kernels share with those generated from formulas."""

import math

from llvmlite import ir

I32, I64 = ir.IntType(32), ir.IntType(64)

# log(2) in two parts. The first has so few digits that its product with an exponent is exact.
LOG_2_HIGH = 0.693359375
LOG_2_LOW = math.log(2) - LOG_2_HIGH
ROUNDER = 1.5 * 2**23
"""A float32 of this size has no digits behind the point, so adding and subtracting it rounds."""


def call_intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result, [each.type for each in arguments]), name)
    return builder.call(function, arguments)


def emit_splat(builder: ir.IRBuilder, value: ir.Value, count: int) -> ir.Value:
    blank = ir.VectorType(value.type, count)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, value, I32(0)), blank, ir.VectorType(I32, count)(None))
