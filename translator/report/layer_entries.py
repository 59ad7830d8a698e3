"""All that the page says of each layer, in the table and in the picture."""

from dataclasses import dataclass

from nnlib.common import Comparison, printable
from nnlib.graph import Family
from translator.model.core import SourceLayer
from translator.report import cost_table
from translator.report.costs import Costs, LayerCosts
from translator.report.families import family_of, label_of
from translator.verify.findings import Findings


@dataclass(frozen=True)
class Row:
    number: int
    costs: LayerCosts
    cells: tuple[str, ...]
    family: Family
    label: str
    comparison: Comparison | None
    excuse: str

    @property
    def name(self) -> str:
        return self.cells[0]

    @property
    def error(self) -> str:
        return show_error(self.comparison.error) if self.comparison else ""

    @property
    def state(self) -> str:
        if not self.comparison:
            return ""
        return "agrees" if self.comparison.agrees else "excused" if self.excuse else "differs"


def rows_of(costs: Costs, findings: Findings | None) -> dict[SourceLayer, Row]:
    comparisons, excuses = (findings.layers, findings.excuses) if findings else ({}, {})
    return {
        own.layer: Row(
            number,
            own,
            cost_table.cells(own),
            family_of(own.layer),
            printable(label_of(own.layer)),
            comparisons.get(own.layer),
            printable(excuses.get(own.layer, "")),
        )
        for number, own in enumerate(costs.layers, 1)
    }


def show_error(error: float) -> str:
    return f"{error:.1e}".replace("e-0", "e-") if 0 < error < 0.01 else f"{error:.2g}"
