"""A model's layers and totals in words and figures, and the plain text that `--summary` prints."""

import shlex
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from nnlib.common import printable
from translator.model.core import Model
from translator.report.costs import Costs, LayerCosts, costs_of

HEADINGS = ("Layer", "Class", "Output", "Parameters", "Mult-adds", "Other ops", "Memory")
LEGEND = (
    "Figures are for a forward pass over one sample. Shared parameters count at the first layer that has them. "
    "Multiply-adds are those of matrix products and convolutions. Other operations count one for each value that is "
    "computed, pooled or reduced. Memory is that of the results in float32; its totals include results inside a layer, "
    "but no weights, gradients or working space."
)
_TEXT_COLUMNS = 3
_WIDEST = 44
"""A longer cell ends its line, so that one long name does not widen every row."""


def text(model: Model) -> str:
    costs = costs_of(model)
    rows = [HEADINGS, *map(cells, costs.layers)]
    widths = [max(n for n in map(cell_len, column) if n <= _WIDEST) for column in zip(*rows, strict=True)]
    heading, *body = (_line(row, widths) for row in rows)
    rule = "-" * len(heading)
    sums = [f"{label:19}{value} {remark}".rstrip() for label, value, remark in totals(costs)]
    paragraphs = [
        printable(f"{model.name}, from {model.source}"),
        "\n".join([heading, rule, *body, rule, *sums]),
        about_unknowns(model, costs),
        "\n".join(f"Note: {printable(note)}" for note in model.notes),
        textwrap.fill(LEGEND, len(rule)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def cells(row: LayerCosts) -> tuple[str, ...]:
    """Return a cell for each of the HEADINGS. Zeros are left blank."""
    parameters = [f"{row.parameters:,}"] * bool(row.parameters) + ["shared"] * row.shares
    return (
        printable(row.layer.name),
        printable(row.layer.kind),
        " ".join(f"({', '.join(sizes)})" for sizes in row.shapes),
        " + ".join(parameters),
        *("" if n == 0 else amount(n) for n in (row.multiply_adds, row.other_operations)),
        "" if row.memory == 0 else amount(row.memory, "B"),
    )


def totals(costs: Costs) -> list[tuple[str, str, str]]:
    """Return a label, a value and a remark for each."""
    return [
        ("Layers", f"{len(costs.layers):,}", "calls, with the inputs"),
        ("Parameters", f"{costs.parameters:,}", f"in {amount(costs.weights_memory, 'B')}"),
        ("Multiply-adds", amount(costs.multiply_adds), "a sample"),
        ("Other operations", amount(costs.other_operations), "a sample"),
        ("Memory to predict", amount(costs.peak_memory, "B"), "a sample, at the peak"),
        ("Memory to train", amount(costs.kept_memory, "B"), "a sample, all kept"),
    ]


def about_unknowns(model: Model, costs: Costs) -> str:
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


def amount(number: int | None, unit: str = "") -> str:
    """Write three digits and a decimal prefix."""
    if number is None:
        return "?"
    rounded = round(number, 3 - len(str(number)))
    power = min((len(str(rounded)) - 1) // 3, 5)
    scaled = rounded / 1000**power
    decimals = (scaled < 100) + (scaled < 10) if power else 0
    return f"{scaled:,.{decimals}f} {' kMGTP'[power].strip()}{unit}".rstrip()


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    line = ""
    for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
        room = width - cell_len(cell)
        if room < 0:
            line += cell + "\n" + " " * sum(n + 2 for n in widths[: column + 1])
        else:
            line += (cell + " " * room if column < _TEXT_COLUMNS else " " * room + cell) + "  "
    return line.rstrip()
