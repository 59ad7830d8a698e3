"""Writing a model's folder."""

from dataclasses import replace
from pathlib import Path

from nnlib.common import show_shape
from nnlib.graph import rewrites
from nnlib.graph.rewrites import Event
from nnlib.storage import Manifest, dml_files, folder
from translator.common.errors import TranslationError
from translator.common.templating import render
from translator.emit.dml.scripts import scripts
from translator.emit.manifest import manifest_of
from translator.emit.python import script
from translator.model.core import Model


def _numbered(letter: str, how_many: int) -> list[str]:
    return [f"{letter}{i + 1}" for i in range(how_many)] if how_many > 1 else [letter]


def describe(model: Model, filled: Path, verdict: str | None = None) -> None:
    """Add the README."""
    manifest, has_python = Manifest.read(filled / folder.MANIFEST), (filled / folder.SCRIPT).exists()
    arrays, results = _numbered("x", len(manifest.inputs)), _numbered("y", len(manifest.outputs))
    values = {"arrays": arrays, "results": results, "has_python": has_python, "argument": dml_files.argument}
    values |= {"verdict": verdict, "has_check": (filled / folder.CHECK).exists()}
    text = render("README.md.j2", model=model, manifest=manifest, show_shape=show_shape, **values)
    write_text(filled / folder.README, text)


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", newline="\n")


def fill(model: Model, empty: Path, target: str = "all", fuse: bool = True) -> dict[str, list[Event]]:
    """Return the rewrites in each script. Where "all" lacks DML, add a note to the model that says why."""
    events: dict[str, list[Event]] = {}
    manifest, texts = replace(manifest_of(model), no_dml="it was translated with --target python"), {}
    if target != "python":
        graph, found = rewrites.for_inference(model.graph, rewrites.DML if fuse else rewrites.UNFUSED)
        try:
            dml = scripts(model, graph, manifest)
        except TranslationError as error:
            if target == "dml":
                raise
            manifest = replace(manifest, no_dml=str(error))
            model.notes.append(f"No DML is written: {error}")
        else:
            fitting = manifest.fitting and replace(manifest.fitting, dml_setup=dml.setup_digest)
            manifest = replace(manifest, dml_weights=dml.weight_files, no_dml=None, fitting=fitting)
            texts = {f"{folder.DML}/{name}": text for name, text in dml.texts.items()}
            events[f"{folder.DML}/{dml_files.PREDICT}"] = found
    if target != "dml":
        graph, found = rewrites.for_inference(model.graph, rewrites.PYTHON if fuse else rewrites.UNFUSED)
        texts[folder.SCRIPT], events = script.script(model, graph), {folder.SCRIPT: found} | events
    folder.write_params(empty, manifest, {param.name: param.value for param in model.params})
    if model.mean_images:
        folder.write_weights(empty / folder.MEANS, model.mean_images)
    for name, text in (texts | {folder.MANIFEST: manifest.to_json()}).items():
        write_text(empty / name, text)
    return events
