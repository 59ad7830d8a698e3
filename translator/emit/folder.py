"""Writing a model's folder."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from nnlib.common import DType
from nnlib.graph import Graph, rewrites
from nnlib.graph.rewrites import Event
from nnlib.graph.tracing import ScriptTrace, digest_backward, digest_forward, find_differences
from nnlib.storage import Generated, Input, Manifest, dml_files, edits, folder, vocabularies_to_json
from nnlib.training import write_source_state
from translator.common.errors import TranslationError
from translator.common.templating import render
from translator.emit.dml.scripts import generate_scripts
from translator.emit.manifest import build_manifest, locate_logits
from translator.emit.passes import add_blocks, plan_passes
from translator.emit.python.script import Derived, generate_script, write_predict
from translator.model.core import Model, show_shape_and_type
from translator.model.host import find_vocabularies, split_off_preprocessing
from translator.model.optimizer_state import OptimizerState
from translator.model.phases import merge_phases

Rewrites = dict[str, list[Event]]
"""By the path of the script whose `predict` they serve."""


def write_model(source: Model, directory: Path, target: str = "all", fuse: bool = True) -> Rewrites:
    """Write the scripts, weights and manifest into an empty `directory`, and return each script's rewrites.

    If the target is "all" and the model has no DML form, a note that says why is added to the model.
    """
    source = merge_phases(source)
    model = add_blocks(source)
    contents = Contents(model, target, fuse)
    if target != "dml" or contents.preprocessing:
        passes = plan_passes(source, model)
        contents.add_script(*generate_script(model, passes, contents.preprocessing, fuse), passes)
    if model.mean_images:
        folder.write_weights(directory / folder.MEANS, model.mean_images)
    if vocabularies := find_vocabularies(model):
        write_text(directory / folder.VOCABULARIES, vocabularies_to_json(vocabularies))
    contents.write(directory)
    if model.optimizer_state:
        _write_optimizer_state(model, model.optimizer_state, directory, has_dml=not contents.manifest.no_dml)
    return contents.rewrites


def _write_optimizer_state(model: Model, state: OptimizerState, directory: Path, has_dml: bool) -> None:
    params = {param.name: param.value for param in model.params}
    slots = {param.name: state.slots[param] for param in model.params if param in state.slots}
    write_source_state(directory, params, state.optimizer, state.step, slots)
    note = f"Training these weights goes on from step {state.step:,}, with the state of {state.optimizer.kind}"
    model.notes.append(f"{note}. Only dml/{dml_files.TRAIN} run by hand starts at step 0" if has_dml else note)


class Contents:
    """A model's manifest and scripts. It starts with the DML, since model.py must know where that begins."""

    def __init__(self, model: Model, target: str, fuse: bool) -> None:
        self._model = model
        self._target = target
        self._fuse = fuse
        self.manifest = replace(build_manifest(model), no_dml="it was translated with --target python")
        self.texts: dict[str, str] = {}
        self.rewrites: Rewrites = {}
        self.preprocessing: Graph | None = None
        if self.manifest.padded_together:
            model.notes.append(
                f"As in Keras's predict, each {self.manifest.padded_together} texts are padded to their longest. "
                "Unless the padding is masked, a text's result depends on the others"
            )
        try:
            if target != "python":
                self._add_dml()
        except TranslationError as error:
            if target == "dml":
                raise
            self.manifest = replace(self.manifest, no_dml=str(error))
            model.notes.append(f"No DML is written: {error}")

    def _add_dml(self) -> None:
        preprocessing, network = split_off_preprocessing(self._model)
        graph, events = rewrites.for_inference(network.graph, rewrites.DML if self._fuse else rewrites.UNFUSED)
        dml = generate_scripts(network, graph, self.manifest)
        fitting = self.manifest.fitting and replace(self.manifest.fitting, dml_setup=dml.setup_digest)
        self.manifest = replace(self.manifest, dml_weights=dml.weight_files, no_dml=None, fitting=fitting)
        if preprocessing:
            self.preprocessing = preprocessing
            self.manifest = replace(self.manifest, dml_inputs=network.inputs)
            self._model.notes.append("DML starts behind the preprocessing layers, which preprocess() in model.py runs")
        self.texts |= {f"{folder.DML}/{name}": text for name, text in dml.texts.items()}
        self.rewrites[f"{folder.DML}/{dml_files.PREDICT}"] = events

    def add_script(
        self, text: str, derived: Derived, passes: Mapping[str, ScriptTrace], earlier: Generated | None = None
    ) -> None:
        """Add model.py, and to the manifest what the engines must know of it. A sync gives the `earlier` record."""
        model = self._model
        self.texts[folder.SCRIPT] = text
        _, events = rewrites.for_python(model.graph, self._fuse)
        self.rewrites = {folder.SCRIPT: events} | self.rewrites
        generated = Generated(
            files={name: edits.digest_text(text.encode()) for name, text in self.texts.items()},
            functions={function.name: edits.digest_text(function.text.encode()) for _, function in derived},
            forward=digest_forward(passes.values()),
            backward=digest_backward(passes.values()),
            predict=earlier.predict if earlier else edits.digest_text(write_predict(passes, self._fuse).text.encode()),
            outputs={name: each.output_keys for name, each in passes.items()},
            differences=tuple(find_differences(passes.values())),
            constants=tuple(param.name for param in model.params if not param.learned),
            is_synced=bool(earlier and earlier.is_synced),
            target=self._target,
            fuse=self._fuse,
        )
        fitting = self.manifest.fitting
        fitting = fitting and replace(fitting, logits=locate_logits(passes, fitting.heads))
        self.manifest = replace(self.manifest, fitting=fitting, generated=generated)

    def write(self, directory: Path) -> None:
        """Write the parameters, the manifest and the scripts."""
        folder.write_params(directory, self.manifest, {param.name: param.value for param in self._model.params})
        for name, text in (self.texts | {folder.MANIFEST: self.manifest.to_json()}).items():
            write_text(directory / name, text)


def write_readme(model: Model, directory: Path, verdict: str | None = None) -> None:
    """Add the README to a directory that `write_model` has written."""
    manifest = Manifest.read(directory / folder.MANIFEST)
    text = render(
        "README.md.j2",
        model=model,
        manifest=manifest,
        verdict=verdict,
        arrays=number_variables("x", len(manifest.inputs)),
        dml_arrays=number_variables("x", len(manifest.dml_inputs or manifest.inputs)),
        is_reordered=manifest.input_keys.is_reordered or manifest.output_keys.is_reordered,
        takes_table=takes_table(manifest.inputs.values()),
        results=number_variables("y", len(manifest.outputs)),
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


def number_variables(letter: str, count: int) -> list[str]:
    return [f"{letter}{i + 1}" for i in range(count)] if count > 1 else [letter]
