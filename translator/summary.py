"""The few lines that a command prints on success."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib.common import printable
from nnlib.graph import Tensor
from nnlib.storage import folder
from translator.emit.folder import number_variables, takes_table
from translator.model.core import Model, show_shape_and_type
from translator.verify.findings import Findings


def summarize(
    model: Model, destination: Path, target: str, report: bool, findings: Findings | None, copies: Sequence[str]
) -> str:
    graph = model.graph.hide_states()
    layers = len({node.layer for node in graph.nodes})
    values = sum(param.value.size for param in model.params)
    rows = _list_tensors("input", graph.inputs) + _list_tensors("output", graph.outputs)
    rows += _list_tensors("state", model.graph.states)
    rows += [("layers", f"{layers}, with {values:,} parameters"), ("weights", model.weights_origin)]
    rows += [("note", note) for note in model.notes]
    rows += [("copy", f"{path}, of the script that was there") for path in copies]
    if report:
        rows.append(("report", str(destination / folder.REPORT)))
    files = " ".join(f"{name}.npy" for name in number_variables("x", len(graph.inputs)))
    if takes_table([model.inputs[name] for name in graph.inputs]):
        files = "table.csv"
    script = f"python {shlex.quote(str(destination / folder.SCRIPT))}"
    command = f"{script} predict {files}"
    setup = model.objective.setup if model.objective else None
    if setup and setup.data_layers and setup.optimizer and not model.weights_file:
        command = f"{script} train"
    if findings and findings.passed and target != "dml":
        rows.append(("check", f"{script} check --engine ENGINE, on any machine"))
    if target == "dml":
        command = f"run it on SystemDS, as {destination / folder.README} shows"
    return format_rows(f"Translated {model.source} into {destination}", rows, f"Next: {command}")


def _list_tensors(label: str, tensors: Mapping[str, Tensor]) -> list[tuple[str, str]]:
    return [(label, f"{name} {show_shape_and_type(x.shape, x.dtype)}") for name, x in tensors.items()]


def format_rows(heading: str, rows: Sequence[tuple[str, str]], *ending: str) -> str:
    lines = [heading, *(f"  {label:8}{text}" for label, text in rows), *ending]
    return "\n".join(map(printable, lines))
