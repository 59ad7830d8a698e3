"""What the report's page shows of each layer, in the table and in the diagram."""

from dataclasses import dataclass

from nnlib.common import Comparison, printable
from nnlib.graph import Family
from translator.model.core import SourceLayer
from translator.report import cost_table
from translator.report.costs import Costs, LayerCosts
from translator.report.families import family_of, label_of
from translator.verify.findings import Findings


@dataclass(frozen=True)
class LayerEntry:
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
        if self.comparison.agrees:
            return "agrees"
        return "excused" if self.excuse else "differs"


def build_entries(costs: Costs, findings: Findings | None) -> dict[SourceLayer, LayerEntry]:
    comparisons = findings.layers if findings else {}
    excuses = findings.excuses if findings else {}
    return {
        layer_costs.layer: LayerEntry(
            number,
            layer_costs,
            cost_table.format_cells(layer_costs),
            family_of(layer_costs.layer),
            printable(label_of(layer_costs.layer)),
            comparisons.get(layer_costs.layer),
            printable(excuses.get(layer_costs.layer, "")),
        )
        for number, layer_costs in enumerate(costs.layers, 1)
    }


def show_error(error: float) -> str:
    return f"{error:.1e}".replace("e-0", "e-") if 0 < error < 0.01 else f"{error:.2g}"
