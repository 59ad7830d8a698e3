"""The page that `--report` writes."""

from nnlib.graph import Family
from translator.common.templating import render
from translator.model.core import Model
from translator.report import cost_table
from translator.report.costs import costs_of
from translator.report.diagram import picture
from translator.report.layer_entries import Row, rows_of, show_error
from translator.verify.findings import Findings


def html(model: Model, findings: Findings | None) -> str:
    costs = costs_of(model)
    rows = rows_of(costs, findings)
    excused: dict[str, list[Row]] = {}
    for row in (row for row in rows.values() if row.excuse):
        excused.setdefault(row.excuse, []).append(row)
    present = {row.family for row in rows.values()}
    return render(
        "report/page.html.j2",
        model=model,
        findings=findings,
        rows=rows,
        differing=[row for row in rows.values() if row.state == "differs"],
        excused=excused,
        parts=picture(model, rows),
        families=[family for family in Family if family in present],
        headings=cost_table.HEADINGS,
        totals=cost_table.totals(costs),
        about_unknowns=cost_table.about_unknowns(model, costs),
        legend=cost_table.LEGEND,
        show_error=show_error,
    )
