"""Writing a model's folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nnlib.common import DType
from nnlib.graph import rewrites
from nnlib.graph.rewrites import Event
from nnlib.storage import Input, Manifest, dml_files, folder, vocabularies_to_json
from translator.common.errors import TranslationError
from translator.common.templating import render
from translator.emit.dml.scripts import generate_scripts
from translator.emit.manifest import build_manifest
from translator.emit.python.script import generate_script
from translator.model.core import Model, show_shape_and_type
from translator.model.host import find_vocabularies, split_off_preprocessing


def write_model(model: Model, directory: Path, target: str = "all", fuse: bool = True) -> dict[str, list[Event]]:
    """Write the scripts, weights and manifest into an empty `directory`, and return each script's rewrites.

    If the target is "all" and the model has no DML form, a note that says why is added to the model.
    """
    events: dict[str, list[Event]] = {}
    texts: dict[str, str] = {}
    manifest = replace(build_manifest(model), no_dml="it was translated with --target python")
    if manifest.padded_together:
        model.notes.append(
            f"As in Keras's predict, each {manifest.padded_together} texts are padded to their longest. Unless the "
            "padding is masked, a text's result depends on the others"
        )
    preprocessing = None
    if target != "python":
        try:
            host_graph, network = split_off_preprocessing(model)
            graph, dml_events = rewrites.for_inference(network.graph, rewrites.DML if fuse else rewrites.UNFUSED)
            dml = generate_scripts(network, graph, manifest)
        except TranslationError as error:
            if target == "dml":
                raise
            manifest = replace(manifest, no_dml=str(error))
            model.notes.append(f"No DML is written: {error}")
        else:
            fitting = manifest.fitting and replace(manifest.fitting, dml_setup=dml.setup_digest)
            manifest = replace(manifest, dml_weights=dml.weight_files, no_dml=None, fitting=fitting)
            if preprocessing := host_graph:
                manifest = replace(manifest, dml_inputs=network.inputs)
                model.notes.append("DML starts behind the preprocessing layers, which preprocess() in model.py runs")
            texts = {f"{folder.DML}/{name}": text for name, text in dml.texts.items()}
            events[f"{folder.DML}/{dml_files.PREDICT}"] = dml_events
    if target != "dml" or preprocessing:
        graph, python_events = rewrites.for_inference(model.graph, rewrites.PYTHON if fuse else rewrites.UNFUSED)
        texts[folder.SCRIPT] = generate_script(model, graph, preprocessing)
        events = {folder.SCRIPT: python_events} | events
    folder.write_params(directory, manifest, {param.name: param.value for param in model.params})
    if model.mean_images:
        folder.write_weights(directory / folder.MEANS, model.mean_images)
    if vocabularies := find_vocabularies(model):
        texts[folder.VOCABULARIES] = vocabularies_to_json(vocabularies)
    texts[folder.MANIFEST] = manifest.to_json()
    for name, text in texts.items():
        write_text(directory / name, text)
    return events


def write_readme(model: Model, directory: Path, verdict: str | None = None) -> None:
    """Add the README to a directory that `write_model` has written."""
    manifest = Manifest.read(directory / folder.MANIFEST)
    text = render(
        "README.md.j2",
        model=model,
        manifest=manifest,
        verdict=verdict,
        arrays=_number_variables("x", len(manifest.inputs)),
        dml_arrays=_number_variables("x", len(manifest.dml_inputs or manifest.inputs)),
        is_reordered=manifest.input_keys.is_reordered or manifest.output_keys.is_reordered,
        takes_table=takes_table(manifest.inputs.values()),
        results=_number_variables("y", len(manifest.outputs)),
        has_python=(directory / folder.SCRIPT).exists(),
        has_check=(directory / folder.CHECK).exists(),
        argument=dml_files.argument,
        show_shape_and_type=show_shape_and_type,
    )
    write_text(directory / folder.README, text)


def takes_table(specs: Collection[Input]) -> bool:
    """Whether the model's samples would usually come as a CSV file with a column for each input."""
    is_tabular = len(specs) > 1 or any(spec.dtype is DType.STRING for spec in specs)
    return is_tabular and all(set(spec.shape[1:]) <= {1} for spec in specs)


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", newline="\n")


def _number_variables(letter: str, count: int) -> list[str]:
    return [f"{letter}{i + 1}" for i in range(count)] if count > 1 else [letter]
