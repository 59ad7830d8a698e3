"""What kernels are written with: pointers, and the decorators that compile them."""

import inspect
import operator
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from nnlib.engines.cpu.limits import ARRAY_ARGUMENT, FLOAT_ARGUMENT, INT_ARGUMENT, MAX_ARGUMENTS
from nnlib.engines.cpu.vector_ir import I32, I64, call_intrinsic

INT, FLOAT = types.int64, types.float32
INTS, FLOATS, DOUBLES = types.CPointer(INT), types.CPointer(FLOAT), types.CPointer(types.float64)
Ints: TypeAlias = Annotated[Any, INTS]
Floats: TypeAlias = Annotated[Any, FLOATS]
Doubles: TypeAlias = Annotated[Any, DOUBLES]
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Function: TypeAlias = Callable[..., Any]

ENTRIES: dict[str, tuple[Function, Any]] = {}
"""The functions that the library exports, with their signatures."""

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}


def inline(function: Function) -> Function:
    """Compile a function for kernels to call, always inlined."""
    return numba.njit(**_OPTIONS)(function)


def primitive(*signatures: Any, operators: tuple[Function, ...] = ()) -> Callable[[Function], Function]:
    """Make a function that emits LLVM, from a builder and the arguments, callable in kernels or through `operators`."""

    def define(emit: Function) -> Function:
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
            result = emit(builder, *arguments)
            return context.get_dummy_value() if signature.return_type == types.void else result

        for key in operators or [emit]:
            template = type(emit.__name__, (ConcreteTemplate,), {"key": key, "cases": list(signatures)})
            infer_global(key, types.Function(template))
            for signature in signatures:
                lower_builtin(key, *signature.args)(lower)
        return emit

    return define


@primitive(FLOATS(FLOATS, INT), INTS(INTS, INT), DOUBLES(DOUBLES, INT), operators=(operator.add, operator.iadd))
def advance(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value) -> ir.Value:
    return builder.gep(pointer, [count])


@primitive(types.UniTuple(INT, 2)(INT, INT))
def unsigned_divmod(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return `divmod` of positive numbers. A kernel must not raise, as `divmod` can, or `range` with a step of 0."""
    return cgutils.pack_array(builder, [builder.udiv(a, b), builder.urem(a, b)])


@primitive(types.boolean(FLOATS))
def is_not_null(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Whether the caller passed an array, and not None."""
    return cgutils.is_not_null(builder, pointer)


@primitive(types.void(FLOATS))
def prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Ask for a line in the second-level cache. Any address will do."""
    call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


@primitive(INT(INTS), INT(FLOATS))
def address_of(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    return builder.ptrtoint(pointer, I64)


@primitive(FLOATS(INT))
def floats_at(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@primitive(INT(INT, INT, INT, INT))
def call_kernel(builder: ir.IRBuilder, entry: ir.Value, *arguments: ir.Value) -> ir.Value:
    """Call a kernel with the address of its arguments, a task and a worker."""
    return builder.call(builder.inttoptr(entry, ir.FunctionType(I64, [I64] * 3).as_pointer()), arguments)


@primitive(FLOATS())
def null_pointer(builder: ir.IRBuilder) -> ir.Value:
    return ir.FloatType().as_pointer()(None)


@inline
def offset_unless_null(pointer: Floats, offset: int) -> Floats:
    return pointer + offset if is_not_null(pointer) else pointer


def stack_allocator(kind: Any, count: int) -> Function:
    """Return a primitive that gives a pointer to `count` values, which last until the kernel returns."""

    @primitive(types.CPointer(kind)())
    def allocate(builder: ir.IRBuilder) -> ir.Value:
        pointer = cgutils.alloca_once(builder, I64 if kind == INT else ir.FloatType(), count)
        pointer.align = 64
        return pointer

    return allocate


def export(signature: Any) -> Callable[[Function], None]:
    return lambda function: ENTRIES.update({function.__name__: (function, signature)})


def kernel(function: Function, name: str = "") -> None:
    """Export `function(task, worker, ...)` as `entry(arguments, task, worker)`, where each argument fills 64 bits.

    Asked for task -1, the entry returns the kinds of its arguments as the digits of a number in base 4.
    """
    annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()][2:]
    scalar_types = {int: INT, float: FLOAT}
    argument_types = [scalar_types.get(annotation) or annotation.__metadata__[0] for annotation in annotations]
    digits = {INT: INT_ARGUMENT, FLOAT: FLOAT_ARGUMENT}
    kinds = sum(digits.get(kind, ARRAY_ARGUMENT) << 2 * i for i, kind in enumerate(argument_types))
    assert len(argument_types) <= MAX_ARGUMENTS
    body = inline(function)
    tuple_type = types.Tuple(argument_types)

    @intrinsic
    def unpack_arguments(_: Any, block: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
            values = []
            for i, kind in enumerate(argument_types):
                slot = builder.gep(arguments[0], [I64(i)])
                values.append(builder.load(builder.bitcast(slot, context.get_value_type(kind).as_pointer())))
            return context.make_tuple(builder, tuple_type, values)

        return tuple_type(block), emit

    def entry(arguments: Ints, task: int, worker: int) -> int:
        if task >= 0:
            body(task, worker, *unpack_arguments(arguments))
        return kinds

    ENTRIES[name or function.__name__] = entry, INT(INTS, INT, INT)
