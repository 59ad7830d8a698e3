"""Applying a generated kernel to what a task has just computed, while that is still in the cache."""

from nnlib.engines.cpu.kernels.language import INT, Floats, Ints, address_of, call_kernel, inline, stack_allocator

_arguments = stack_allocator(INT, 4)
_table = stack_allocator(INT, 7)


@inline
def apply_formula(epilogue: Ints, y: Floats, rows: int, columns: int, stride: int) -> None:
    """Change rows of `y` in place. `epilogue` is the address of a formula's kernel, or 0, and then its constants.

    `nnlib.engines.cpu.formulas.codegen` describes the table.
    """
    if epilogue[0]:
        arguments, table = _arguments(), _table()
        size = rows * columns
        table[0], table[1], table[2], table[3] = size, size if columns == stride else columns, rows, rows
        table[4], table[5], table[6] = stride, 0, stride
        arguments[0] = arguments[1] = address_of(y)
        arguments[2], arguments[3] = address_of(epilogue + 1), address_of(table)
        call_kernel(epilogue[0], address_of(arguments), 0, 0)
