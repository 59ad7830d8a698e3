"""The page that `--report` writes."""

from translator.emit.text import render
from translator.graph.core import Model
from translator.report import table
from translator.verify.findings import Findings


def html(model: Model, findings: Findings | None) -> str:
    return render("report/page.html.j2", model=model, findings=findings, table=table.text(model))
