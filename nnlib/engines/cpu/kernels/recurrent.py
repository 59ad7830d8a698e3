"""A whole recurrent layer in one call. A task takes a few samples through all their steps, so it waits for no other.

Sequences are (N, T, ...), and states (N, H). The forward kernel can keep these records of each step:

- `gates`: the activated gates.
- `dropped`: the state h as the kernel met it.
- `previous`: an LSTM's c before the step, or a GRU's h.
- `extra`: an LSTM's activated c. For a GRU the candidate's product, or if it resets first, that product's input.

The kernel comes in panels of `width` columns. That of a GRU which resets before is split: the gates', the candidate's.
"""

import math

from nnlib.engines.cpu.kernels import cells
from nnlib.engines.cpu.kernels.copying import clear
from nnlib.engines.cpu.kernels.gemm import fill_row_offsets, multiply_panel, one_run, row_table
from nnlib.engines.cpu.kernels.language import (
    Floats,
    Ints,
    inline,
    is_not_null,
    kernel,
    null_pointer,
    offset_unless_null,
    prefetch,
)
from nnlib.engines.cpu.kernels.vectors import WIDTH, load, splat, store
from nnlib.engines.cpu.limits import CACHE_LINE, GRU_RESET_AFTER, GRU_RESET_BEFORE, LSTM, SIMPLE


@inline
def _multiply(
    rows: int, a: Floats, a_rows: Ints, depth: int, panels: Floats, columns: int, width: int, height: int,
    out: Floats, out_rows: Ints, bias: Floats, addend: Floats,
) -> None:  # fmt: skip
    run = one_run()
    run[0], run[1] = 0, depth
    for column in range(0, columns, max(width, 1)):
        panel = panels + column * depth
        multiply_panel(
            rows, height, min(width, columns - column), a, a_rows, run, 1, 1,
            panel, width, depth, panel + width * depth,
            out + column, out_rows, offset_unless_null(bias, column), offset_unless_null(addend, column),
            -math.inf, math.inf, 0.0,
        )  # fmt: skip


@inline
def _combine(out: Floats, x: Floats, factors: Floats, addend: Floats, scale: float, count: int) -> None:
    """Set out to (x * factors + addend) * scale. `factors` and `addend` may be null."""
    for i in range(0, count, WIDTH):
        value = load(x + i, count - i)
        if is_not_null(factors):
            value *= load(factors + i, count - i)
        if is_not_null(addend):
            value += load(addend + i, count - i)
        store(out + i, value * splat(scale), count - i)


@inline
def _copy(out: Floats, x: Floats, scale: float, count: int) -> None:
    _combine(out, x, null_pointer(), null_pointer(), scale, count)


@inline
def _start_state(state: Floats, given: Floats, start: int, count: int) -> None:
    if is_not_null(given):
        _copy(state + start, given + start, 1.0, count)
    else:
        clear(state + start, count)


@inline
def _flag(flags: Floats, step: int) -> float:
    return flags[step] if is_not_null(flags) else 1.0


@kernel
def recurrent_forward(
    task: int, worker: int, x: Floats, mask: Floats, carry: Floats, dropout_mask: Floats,
    gates: Floats, dropped: Floats, previous: Floats, extra: Floats,
    kind: int, slope: float, is_relu: int, backwards: int, samples: int, steps: int, units: int, columns: int,
    per_task: int, panels: Floats, candidate_panels: Floats, width: int, height: int,
    bias: Floats, keeps_records: int, first_h: Floats, first_c: Floats, h: Floats, c: Floats, y: Floats,
) -> None:  # fmt: skip
    """`h` and `c` leave with the last states. Without records or dropout, `dropped` is `h` itself."""
    first = task * per_task
    kept = steps if keeps_records else 1
    rows = min(per_task, samples - first)
    none = null_pointer()
    gated = 2 * units
    state_rows = fill_row_offsets(row_table(), rows, kept * units)
    gate_rows = fill_row_offsets(row_table(), rows, kept * columns)
    _start_state(h, first_h, first * units, rows * units)
    if kind == LSTM:
        _start_state(c, first_c, first * units, rows * units)
    for turn in range(steps):
        t = steps - 1 - turn if backwards else turn
        start = first * kept + min(t, kept - 1)
        for row in range(rows):
            state = (first + row) * units
            record = (start + row * kept) * units
            if is_not_null(carry):
                _copy(h + state, h + state, carry[(first + row) * steps + t], units)
                if kind == LSTM:
                    _copy(c + state, c + state, carry[(first + row) * steps + t], units)
            if keeps_records or is_not_null(dropout_mask):
                _combine(dropped + record, h + state, offset_unless_null(dropout_mask, state), none, 1.0, units)
            if keeps_records and kind != SIMPLE:
                _copy(previous + record, (c if kind == LSTM else h) + state, 1.0, units)
        _multiply(
            rows, dropped + start * units, state_rows, units, panels, gated if kind == GRU_RESET_BEFORE else columns,
            width, height, gates + start * columns, gate_rows, bias, none,
        )  # fmt: skip
        if kind == GRU_RESET_BEFORE:
            for row in range(rows):
                inputs = x + ((first + row) * steps + t) * columns
                record = start + row * kept
                at = record * units
                cells.reset_forward(inputs, gates + record * columns, dropped + at, extra + at, units, slope)
            _multiply(
                rows, extra + start * units, state_rows, units, candidate_panels, units, width, height,
                gates + start * columns + gated, gate_rows, offset_unless_null(bias, gated), none,
            )  # fmt: skip
        for row in range(rows):
            step = (first + row) * steps + t
            record = start + row * kept
            state = (first + row) * units
            inputs = x + step * columns
            sums = gates + record * columns
            out = y + step * units
            kept_extra = extra + record * units if keeps_records else none
            for i in range(0, columns, CACHE_LINE):
                prefetch(inputs + (i - columns if backwards else i + columns))
            for i in range(0, units, CACHE_LINE):
                prefetch(out + (i - units if backwards else i + units))
            if not _flag(mask, step):
                _copy(out, h + state, 1.0, units)
                if keeps_records and kind == GRU_RESET_AFTER:  # the gradient multiplies it by zero
                    clear(kept_extra, units)
            elif kind == LSTM:
                cells.lstm_forward(
                    inputs, sums, c + state, kept_extra, h + state, c + state, out, units, slope, is_relu
                )
            elif kind == SIMPLE:
                cells.simple_forward(inputs, sums, h + state, out, units, is_relu)
            else:
                cells.gru_forward(
                    inputs, sums, kept_extra, h + state, out,
                    units, slope, is_relu, kind == GRU_RESET_AFTER, keeps_records != 0,
                )  # fmt: skip


@kernel
def recurrent_backward(
    task: int, worker: int, dy: Floats, mask: Floats, carry: Floats, dropout_mask: Floats,
    gates: Floats, dropped: Floats, previous: Floats, extra: Floats,
    kind: int, slope: float, is_relu: int, backwards: int, samples: int, steps: int, units: int, columns: int,
    per_task: int, panels: Floats, candidate_panels: Floats, width: int, height: int,
    dh: Floats, dc: Floats, ddropped: Floats, dx: Floats, dproducts: Floats,
) -> None:  # fmt: skip
    """`dh` and `dc` come for the last states, and leave for the first. `ddropped` is scratch of their size.

    `dproducts`, for the recurrent products, is `dx` itself except where a GRU resets after them.
    """
    first = task * per_task
    rows = min(per_task, samples - first)
    none = null_pointer()
    gated = 2 * units
    state_rows = fill_row_offsets(row_table(), rows, units)
    gate_rows = fill_row_offsets(row_table(), rows, steps * columns)
    scratch = ddropped + first * units
    for turn in range(steps):
        t = turn if backwards else steps - 1 - turn
        start = (first * steps + t) * columns
        for row in range(rows):
            step = (first + row) * steps + t
            state = (first + row) * units
            sums = gates + step * columns
            at = step * units
            dsums = dx + step * columns
            if is_not_null(dy):
                _combine(dh + state, dh + state, none, dy + at, 1.0, units)
            if not _flag(mask, step):
                clear(dsums, columns)
            elif kind == LSTM:
                cells.lstm_backward(
                    sums, previous + at, extra + at, dh + state, dc + state, dsums, units, slope, is_relu
                )
            elif kind == SIMPLE:
                cells.simple_backward(sums, dh + state, dsums, units, is_relu)
            else:
                cells.gru_backward(sums, previous + at, dh + state, dsums, units, slope, is_relu)
            if kind == GRU_RESET_AFTER:
                own = dproducts + step * columns
                cells.reset_backward(sums + units, extra + at, dsums + gated, dsums + units, own + gated, units, slope)
                _copy(own, dsums, 1.0, gated)
        if kind == GRU_RESET_BEFORE:
            _multiply(
                rows, dx + start + gated, gate_rows, units, candidate_panels, units, width, height,
                scratch, state_rows, none, none,
            )  # fmt: skip
            for row in range(rows):
                step = (first + row) * steps + t
                own = scratch + row * units
                r = step * columns + units
                cells.reset_backward(gates + r, dropped + step * units, own, dx + r, own, units, slope)
        _multiply(
            rows, dproducts + start, gate_rows, gated if kind == GRU_RESET_BEFORE else columns, panels, units,
            width, height, scratch, state_rows, none, scratch if kind == GRU_RESET_BEFORE else none,
        )  # fmt: skip
        for row in range(rows):
            state = (first + row) * units
            carried = _flag(carry, (first + row) * steps + t)
            _combine(dh + state, ddropped + state, offset_unless_null(dropout_mask, state), dh + state, carried, units)
            if kind == LSTM and is_not_null(carry):
                _copy(dc + state, dc + state, carried, units)
