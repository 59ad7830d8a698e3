"""Formatting a model's costs, for the report's page and for the plain table that `--summary` prints."""

import shlex
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from nnlib.common import printable
from translator.model.core import Model
from translator.report.costs import Costs, LayerCosts, compute_costs

HEADINGS = ("Layer", "Class", "Output", "Parameters", "Mult-adds", "Other ops", "Memory")
LEGEND = (
    "Figures are for a forward pass over one sample. Shared parameters count at the first layer that has them. "
    "Multiply-adds are those of matrix products and convolutions. Other operations count one for each value that is "
    "computed, pooled or reduced. Memory is that of the results, at 8 bytes for an integer and 4 for any other value; "
    "its totals include results inside a layer, but no weights, gradients or working space."
)
_TEXT_COLUMNS = 3
_MAX_COLUMN_WIDTH = 44
"""A longer cell ends its line, so that one long name does not widen every row."""


def format_table(model: Model) -> str:
    costs = compute_costs(model)
    rows = [HEADINGS, *map(format_cells, costs.layers)]
    widths = [max(n for n in map(cell_len, column) if n <= _MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    heading, *body = (_format_row(row, widths) for row in rows)
    rule = "-" * len(heading)
    sums = [f"{label:19}{value} {remark}".rstrip() for label, value, remark in format_totals(costs)]
    paragraphs = [
        printable(f"{model.name}, from {model.source}"),
        "\n".join([heading, rule, *body, rule, *sums]),
        explain_unknowns(model, costs),
        "\n".join(f"Note: {printable(note)}" for note in model.notes),
        textwrap.fill(LEGEND, len(rule)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def format_cells(row: LayerCosts) -> tuple[str, ...]:
    """Return a cell for each of the HEADINGS. Zeros are left blank."""
    parameters = [f"{row.parameters:,}"] if row.parameters else []
    if row.shares_params:
        parameters.append("shared")
    return (
        printable(row.layer.name),
        printable(row.layer.kind),
        " ".join(f"({', '.join(sizes)})" for sizes in row.shapes),
        " + ".join(parameters),
        *("" if n == 0 else format_amount(n) for n in (row.multiply_adds, row.other_operations)),
        "" if row.memory == 0 else format_amount(row.memory, "B"),
    )


def format_totals(costs: Costs) -> list[tuple[str, str, str]]:
    """Return a label, a value and a remark for each total."""
    return [
        ("Layers", f"{len(costs.layers):,}", "calls, with the inputs"),
        ("Parameters", f"{costs.parameters:,}", f"in {format_amount(costs.weights_memory, 'B')}"),
        ("Multiply-adds", format_amount(costs.multiply_adds), "a sample"),
        ("Other operations", format_amount(costs.other_operations), "a sample"),
        ("Memory to predict", format_amount(costs.peak_memory, "B"), "a sample, at the peak"),
        ("Memory to train", format_amount(costs.kept_memory, "B"), "a sample, all kept"),
    ]


def explain_unknowns(model: Model, costs: Costs) -> str:
    """Return a sentence on why some figures are a ?, or nothing if all are known."""
    flags = [
        f"--input-shape {shlex.quote(printable(name))}={','.join(str(size or 'SIZE') for size in x.shape[1:])}"
        for name, x in model.graph.inputs.items()
        if None in x.shape[1:]
    ]
    if flags:
        return f"A ? depends on a free size. Give it with {' '.join(flags)}"
    if None in (costs.multiply_adds, costs.other_operations, costs.kept_memory):
        return "A ? depends on the data, or needs a batch of several samples."
    return ""


def format_amount(number: int | None, unit: str = "") -> str:
    """Write three digits and a decimal prefix."""
    if number is None:
        return "?"
    rounded = round(number, 3 - len(str(number)))
    power = min((len(str(rounded)) - 1) // 3, 5)
    scaled = rounded / 1000**power
    decimals = max(3 - len(str(int(scaled))), 0) if power else 0
    return f"{scaled:,.{decimals}f} {' kMGTP'[power].strip()}{unit}".rstrip()


def _format_row(row: Sequence[str], widths: Sequence[int]) -> str:
    line = ""
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        room = width - cell_len(cell)
        if room < 0:
            line += cell + "\n" + " " * sum(n + 2 for n in widths[: column + 1])
        else:
            line += (cell + " " * room if column < _TEXT_COLUMNS else " " * room + cell) + "  "
    return line.rstrip()
