"""The few lines that a command prints on success."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from nnlib.common import printable
from nnlib.storage import folder
from translator.emit.folder import takes_table
from translator.model.core import Model, show_shape_and_type
from translator.verify.findings import Findings


def summarize(
    model: Model, destination: Path, target: str, report: bool, findings: Findings | None, copies: Sequence[str]
) -> str:
    graph = model.graph.hide_states()
    layers = len({node.layer for node in graph.nodes})
    values = sum(param.value.size for param in model.params)
    rows = [
        ("input", f"{name} {show_shape_and_type(tensor.shape, tensor.dtype)}") for name, tensor in graph.inputs.items()
    ]
    rows += [
        ("output", f"{name} {show_shape_and_type(tensor.shape, tensor.dtype)}")
        for name, tensor in graph.outputs.items()
    ]
    rows += [("state", f"{name} {show_shape_and_type(x.shape, x.dtype)}") for name, x in model.graph.states.items()]
    rows += [("layers", f"{layers}, with {values:,} parameters"), ("weights", model.weights_origin)]
    rows += [("note", note) for note in model.notes]
    rows += [("copy", f"{path}, of the script that was there") for path in copies]
    if report:
        rows.append(("report", str(destination / folder.REPORT)))
    files = "x.npy" if len(graph.inputs) == 1 else " ".join(f"x{i + 1}.npy" for i in range(len(graph.inputs)))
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


def format_rows(heading: str, rows: Sequence[tuple[str, str]], *ending: str) -> str:
    lines = [heading, *(f"  {label:8}{text}" for label, text in rows), *ending]
    return "\n".join(map(printable, lines))
