"""Running `--verify` on a folder that has just been written, and storing the data for `check`."""

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnlib.common import TOLERANCE, Array, EngineError, digest, relative_error
from nnlib.net import Net, load
from nnlib.storage import Manifest, folder, recorded_outputs
from translator.emit.folder import write_model
from translator.model.core import Model
from translator.request import Request
from translator.verify import samples, verdict
from translator.verify.comparator import Comparator, exact_integers, find_ranked_axes, settle_near_ties
from translator.verify.degenerate_data import DegenerateDataCheck, is_informative
from translator.verify.findings import MAX_TOLERANCE, Findings
from translator.verify.instrumented import InstrumentedScript
from translator.verify.oracle import NoOracleError, OracleModel, Recording, record_first_working

_STORED_SAMPLES = 2
# Other engines round differently, but not this many times worse.
_ENGINE_FACTOR = 10


@dataclass(frozen=True)
class Verification:
    model: Model
    request: Request
    framework: str
    files: Sequence[Path]
    python: str

    def run(self, directory: Path) -> Findings:
        """Compare the model in `directory` with its source. If they agree, add the data for `check`."""
        with tempfile.TemporaryDirectory(prefix="nn2dml-", ignore_cleanup_errors=True) as scratch:
            try:
                return self._compare(directory, Path(scratch))
            except (NoOracleError, EngineError, OSError) as reason:
                return verdict.report_nothing_compared(reason)

    def _open_source(self, model: Model) -> OracleModel:
        if self.framework == "caffe":
            from translator.verify.caffe.source import CaffeSource

            return CaffeSource(model)
        if model.origin:
            from translator.verify.saved_model.source import SavedModelSource

            return SavedModelSource(model, self.request)
        from translator.verify.keras.source import KerasSource

        return KerasSource(model, self.request)

    def _compare(self, directory: Path, scratch: Path) -> Findings:
        model = self.model.hide_states()
        samples.check_outputs_are_numbers(model)
        source = self._open_source(model)
        # Only a second call shows that states are carried. Caffe's oracle carries none.
        calls = 2 if self.model.graph.states and self.framework == "keras" else 1
        has_python = (directory / folder.SCRIPT).exists()
        python_directory = directory
        if not has_python:  # only the Python shows each layer
            python_directory = scratch / "python"
            python_directory.mkdir()
            write_model(self.model, python_directory, "python")
        net = load(python_directory)
        manifest = Manifest.read(directory / folder.MANIFEST)
        predict = functools.partial(samples.predict_all, net, calls=calls)
        if self.files:
            inputs, predicted = samples.read_samples(self.files, model, manifest, predict, [])
        else:
            inputs, predicted = samples.draw_samples(model, predict, source)
        oracles = [replace(oracle, job={**oracle.job, "calls": calls}) for oracle in source.oracles(inputs, scratch)]
        if not has_python:
            predicted = samples.predict_all(load(directory, "systemds"), inputs, calls)
        rng = np.random.default_rng(1)
        douts = [rng.standard_normal(y.shape, "float32") for y in predicted]
        recording = record_first_working(oracles, self.python, scratch, inputs=inputs, ours=predicted, douts=douts)
        expected = settle_near_ties(self.model.graph, _reshape_expected(recording, predicted), predicted)

        script = InstrumentedScript(python_directory / folder.SCRIPT, self.model, recording, source.name_of)
        for _ in range(calls - 1):
            script.advance_states(inputs)
        comparator = Comparator(model, recording, script, source.name_of, inputs, douts)
        layers = comparator.compare_layers()
        differing = [layer for layer in layers if not layers[layer].agrees]
        excuses = {layer: comparator.find_excuse(layer) for layer in differing}
        findings = Findings(
            passed=False,
            verdict="",
            method=self._describe_method(recording, inputs, "the CPU" if has_python else "SystemDS"),
            layers=layers,
            excuses={layer: excuse for layer, excuse in excuses.items() if excuse},
            outputs=comparator.compare_outputs(predicted, expected),
            gradients=comparator.compare_gradients() if recording.dinputs and not differing else [],
        )
        findings = verdict.add_verdict(findings, DegenerateDataCheck(model, recording, source.name_of))
        if findings.passed:
            store_check_data(directory, recording.label, self.model, net, inputs, expected, predicted, calls)
        return findings

    def _describe_method(self, recording: Recording, inputs: Sequence[Array], engine: str) -> str:
        data = ", ".join(file.name for file in self.files) or "seeded data"
        shapes = ", ".join(str(x.shape) for x in inputs)
        return (
            f"Compared with {recording.label} on {data} of shape {shapes}. Errors are relative to the largest value. "
            f"Each layer starts from {recording.oracle.name}'s values; outputs are those of predict on {engine}. "
            f"{recording.oracle.remark}"
        ).rstrip()


def store_check_data(
    directory: Path,
    oracle: str,
    model: Model,
    net: Net,
    inputs: Sequence[Array],
    expected: Sequence[Array],
    predicted: Sequence[Array],
    calls: int = 1,
) -> None:
    """Store what `oracle` gave for the inputs, with tolerances that follow from how far our outputs lie from it."""
    if model.graph.independent_samples and not model.graph.states:
        rows = _choose_stored_samples(expected)
        inputs, expected, predicted = ([x[rows] for x in xs] for xs in (inputs, expected, predicted))
    exact = exact_integers(model.graph)
    outputs = model.graph.hide_states().outputs.values()
    errors = map(relative_error, predicted, expected)
    tolerances = tuple(
        0.0 if y in exact else min(max(TOLERANCE, _ENGINE_FACTOR * error), MAX_TOLERANCE)
        for y, error in zip(outputs, errors, strict=True)
    )
    header = recorded_outputs.OutputsHeader(
        oracle, digest(net.params), tolerances, calls, find_ranked_axes(model.graph)
    )
    recorded_outputs.write(directory / folder.CHECK, header, inputs, expected)


def _choose_stored_samples(outputs: Sequence[Array]) -> list[int]:
    """Return the first of the samples with the fewest saturated outputs."""
    rows = sorted(range(len(outputs[0])), key=lambda row: -sum(is_informative(y[row]) for y in outputs))
    return rows[:_STORED_SAMPLES]


def _reshape_expected(recording: Recording, predicted: Sequence[Array]) -> list[Array]:
    """Return the framework's outputs in our shapes, since OpenCV adds and drops axes of size 1."""
    if len(recording.outputs) != len(predicted):
        raise NoOracleError(f"{recording.label} gives {len(recording.outputs)} outputs, not {len(predicted)}")
    return [
        theirs.reshape(ours.shape) if theirs.squeeze().shape == ours.squeeze().shape else theirs
        for theirs, ours in zip(recording.outputs, predicted, strict=True)
    ]
