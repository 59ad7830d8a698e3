"""The page that `--report` writes."""

from nnlib.graph import Family
from translator.common.templating import render
from translator.model.core import Model
from translator.report import cost_table
from translator.report.costs import compute_costs
from translator.report.diagram import build_diagram
from translator.report.layer_entries import LayerEntry, build_entries, show_error
from translator.verify.findings import Findings


def render_page(model: Model, findings: Findings | None) -> str:
    costs = compute_costs(model)
    entries = build_entries(costs, findings)
    excused: dict[str, list[LayerEntry]] = {}
    for entry in entries.values():
        if entry.excuse:
            excused.setdefault(entry.excuse, []).append(entry)
    present = {entry.family for entry in entries.values()}
    return render(
        "report/page.html.j2",
        model=model,
        findings=findings,
        rows=entries,
        differing=[entry for entry in entries.values() if entry.state == "differs"],
        excused=excused,
        parts=build_diagram(model, entries),
        families=[family for family in Family if family in present],
        headings=cost_table.HEADINGS,
        totals=cost_table.format_totals(costs),
        about_unknowns=cost_table.explain_unknowns(model, costs),
        legend=cost_table.LEGEND,
        show_error=show_error,
    )
