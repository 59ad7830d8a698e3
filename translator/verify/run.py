"""`--verify`: from a folder that has just been filled to the findings, and to the data for `check`."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnlib.common import TOLERANCE, Array, EngineError, digest, relative_error
from nnlib.net import Net, load
from nnlib.storage import Manifest, folder, recorded_outputs
from translator.emit.folder import fill
from translator.model.core import Model
from translator.request import Request
from translator.verify import samples, verdict
from translator.verify.comparator import Judge
from translator.verify.degenerate_data import Evidence, tells_something
from translator.verify.findings import LOOSEST, Findings
from translator.verify.instrumented import Probe
from translator.verify.oracle import NoOracleError, OracleModel, Recording, first_recording

_STORED_SAMPLES = 2
# Other engines round differently, but not this many times worse.
_ENGINE_SPREAD = 10


@dataclass(frozen=True)
class Verification:
    model: Model
    request: Request
    framework: str
    files: Sequence[Path]
    python: str

    def findings(self, filled: Path) -> Findings:
        """If they pass, the folder gets the data for `check`."""
        with tempfile.TemporaryDirectory(prefix="nn2dml-", ignore_cleanup_errors=True) as scratch:
            try:
                return self._compared(filled, Path(scratch))
            except (NoOracleError, EngineError, OSError) as reason:
                return verdict.unverified(reason)

    def _source(self) -> OracleModel:
        if self.framework == "caffe":
            from translator.verify.caffe.source import CaffeSource

            return CaffeSource(self.model)
        from translator.verify.keras.source import KerasSource

        return KerasSource(self.model, self.request)

    def _compared(self, filled: Path, scratch: Path) -> Findings:
        model, source, in_python = self.model, self._source(), filled
        if not (filled / folder.SCRIPT).exists():  # only the Python shows each layer
            (in_python := scratch / "python").mkdir()
            fill(model, in_python, "python")
        net, manifest = load(in_python), Manifest.read(filled / folder.MANIFEST)
        if self.files:
            inputs, predicted = samples.given(self.files, model, manifest, lambda x: _predicted(net, x))
        else:
            inputs, predicted = samples.seeded(model.graph, source, lambda x: _predicted(net, x))
        oracles = source.oracles(inputs, scratch)
        if in_python != filled:
            predicted = _predicted(load(filled, "systemds"), inputs)
        rng = np.random.default_rng(1)
        douts = [rng.standard_normal(y.shape, "float32") for y in predicted]
        recording = first_recording(oracles, self.python, scratch, inputs=inputs, ours=predicted, douts=douts)
        expected = _expected(recording, predicted)

        probe = Probe(in_python / folder.SCRIPT, model, recording, source.name_of)
        judge = Judge(model, recording, probe, source.name_of, inputs, douts)
        layers = judge.layers()
        differing = [layer for layer in layers if not layers[layer].agrees]
        findings = Findings(
            passed=False,
            verdict="",
            method=self._method(recording, inputs, "SystemDS" if in_python != filled else "the CPU"),
            layers=layers,
            excuses={layer: excuse for layer in differing if (excuse := judge.excuse(layer))},
            outputs=judge.outputs(predicted, expected),
            gradients=judge.gradients() if recording.dinputs and not differing else [],
        )
        findings = verdict.concluded(findings, Evidence(model, recording, source.name_of))
        if findings.passed:
            if manifest.independent_samples:
                rows = _most_telling(expected)
                inputs, expected, predicted = ([x[rows] for x in xs] for xs in (inputs, expected, predicted))
            errors = map(relative_error, predicted, expected)
            tolerances = tuple(min(max(TOLERANCE, _ENGINE_SPREAD * error), LOOSEST) for error in errors)
            header = recorded_outputs.OutputsHeader(recording.label, digest(net.params), tolerances)
            recorded_outputs.write(filled / folder.CHECK, header, inputs, expected)
        return findings

    def _method(self, recording: Recording, inputs: Sequence[Array], engine: str) -> str:
        data = ", ".join(file.name for file in self.files) or "seeded data"
        shapes = ", ".join(str(x.shape) for x in inputs)
        return (
            f"Compared with {recording.label} on {data} of shape {shapes}. Errors are relative to the largest value. "
            f"Each layer starts from {recording.oracle.name}'s values; outputs are those of predict on {engine}. "
            f"{recording.oracle.remark}"
        ).rstrip()


def _predicted(net: Net, inputs: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        result = net.predict(*inputs)
    return list(result) if isinstance(result, tuple) else [result]


def _most_telling(outputs: Sequence[Array]) -> list[int]:
    """Return the samples to store: the first of those with the fewest saturated outputs."""
    rows = sorted(range(len(outputs[0])), key=lambda row: -sum(tells_something(y[row]) for y in outputs))
    return rows[:_STORED_SAMPLES]


def _expected(recording: Recording, predicted: Sequence[Array]) -> list[Array]:
    """OpenCV adds and drops axes of size 1."""
    if len(recording.outputs) != len(predicted):
        raise NoOracleError(f"{recording.label} gives {len(recording.outputs)} outputs, not {len(predicted)}")
    return [
        theirs.reshape(ours.shape) if theirs.squeeze().shape == ours.squeeze().shape else theirs
        for theirs, ours in zip(recording.outputs, predicted, strict=True)
    ]
