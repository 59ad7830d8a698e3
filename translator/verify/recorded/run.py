"""Running `--verify-output`: comparing a folder's outputs with results that were recorded elsewhere."""

import functools
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnlib.common import TOLERANCE, Array, Comparison, EngineError, is_integer, relative_error
from nnlib.graph import pruned
from nnlib.net import load
from nnlib.storage import Manifest, folder
from translator.emit.folder import write_model
from translator.model.core import Model, SourceLayer
from translator.verify import samples, verdict
from translator.verify.comparator import ALWAYS_RANDOM, exact_integers, settle_near_ties, widen_tolerance
from translator.verify.degenerate_data import is_saturated
from translator.verify.findings import MAX_TOLERANCE, Findings
from translator.verify.instrumented import measure_rounding
from translator.verify.recorded.files import read_outputs, rounding_bounds
from translator.verify.run import store_check_data

# Values that a file has rounded by more than this share of the largest show too little.
_MAX_ROUNDING = 0.01
# What half precision, or a GPU's TensorFloat-32, can do to an output.
_LOW_PRECISION = 0.02
_ADVICE = "Record the outputs of typical samples, with trained weights"


@dataclass(frozen=True)
class _Output:
    name: str
    ours: Array
    theirs: Array
    is_exact: bool

    @functools.cached_property
    def error(self) -> float:
        return relative_error(self.ours, self.theirs)

    @functools.cached_property
    def precision(self) -> float:
        if self.is_exact:
            return 0.0
        return _LOW_PRECISION if self.theirs.dtype == "float16" else TOLERANCE

    @functools.cached_property
    def file_rounding(self) -> float:
        """The share of the largest value by which the file is rounded, if that explains the error. Otherwise 0."""
        if self.error <= self.precision or math.isinf(self.error) or is_integer(self.ours):
            return 0.0
        finite = np.isfinite(self.theirs)
        ours = self.ours[finite]
        theirs = self.theirs[finite]
        bounds = rounding_bounds(theirs)
        scale = float(abs(theirs).max())
        if (abs(ours - theirs) > bounds + self.precision * scale).any():
            return 0.0
        return float(bounds[abs(ours - theirs) > self.precision * scale].max()) / scale

    def compare(self) -> Comparison:
        rounding = self.file_rounding if self.file_rounding <= _MAX_ROUNDING else 0.0
        return Comparison(self.name, self.error, self.precision + rounding)


@dataclass(frozen=True)
class RecordedVerification:
    model: Model
    input_files: Sequence[Path]
    output_files: Sequence[Path]

    def run(self, directory: Path) -> Findings:
        """Compare the model in `directory` with the recorded outputs. If they agree, add the data for `check`."""
        try:
            return self._compare(directory)
        except (EngineError, OSError) as reason:
            return verdict.report_nothing_compared(reason)

    @property
    def _oracle(self) -> str:
        return ", ".join(file.name for file in self.output_files)

    def _compare(self, directory: Path) -> Findings:
        has_python = (directory / folder.SCRIPT).exists()
        net = load(directory) if has_python else load(directory, "systemds")
        manifest = Manifest.read(directory / folder.MANIFEST)
        notes: list[str] = []
        inputs, predicted = samples.read_samples(
            self.input_files, self.model, manifest, functools.partial(samples.predict_all, net), notes, everything=True
        )
        tensors = self.model.graph.hide_states().outputs
        names = list(tensors)
        expected = read_outputs(self.output_files, dict(zip(names, predicted, strict=True)), notes)
        expected = settle_near_ties(self.model.graph, expected, predicted)
        exact = exact_integers(self.model.graph)
        outputs = list(map(_Output, names, predicted, expected, (y in exact for y in tensors.values())))
        comparisons = self._allow_for_float32([output.compare() for output in outputs], inputs)

        data = ", ".join(file.name for file in self.input_files)
        shapes = ", ".join(str(x.shape) for x in inputs)
        method = (
            f"Compared with the results in {self._oracle}, on {data} of shape {shapes}. Errors are relative to the "
            f"largest value. Outputs are those of predict on {'the CPU' if has_python else 'SystemDS'}."
        )
        findings = Findings(False, "", " ".join([method, *notes]), outputs=comparisons)
        findings = self._add_verdict(findings, inputs, outputs)
        if findings.passed:
            store_check_data(directory, self._oracle, self.model, net, inputs, expected, predicted)
        return findings

    def _allow_for_float32(self, comparisons: list[Comparison], inputs: Sequence[Array]) -> list[Comparison]:
        """Widen the tolerance of an output that differs, as far as rounding moves it in any program."""
        if all(each.agrees or math.isinf(each.error) or self._random_layers(each.name) for each in comparisons):
            return comparisons
        with tempfile.TemporaryDirectory(prefix="nn2dml-", ignore_cleanup_errors=True) as scratch:
            write_model(self.model, Path(scratch), "python")
            few = samples.first_samples(self.model.graph, inputs)
            roundings = measure_rounding(Path(scratch, folder.SCRIPT), self.model, few)
        return [widen_tolerance(each, [rounding]) for each, rounding in zip(comparisons, roundings, strict=True)]

    def _random_layers(self, output: str) -> list[SourceLayer]:
        """Return the layers behind an output that draw random numbers even in inference."""
        graph = self.model.graph
        needed = pruned(graph.inputs, {output: graph.outputs[output]}, graph.nodes).nodes
        random = {node for node in needed if node.op.is_always_random}
        return [layer for layer in self.model.layers if not random.isdisjoint(layer.nodes)]

    def _add_verdict(self, findings: Findings, inputs: Sequence[Array], outputs: Sequence[_Output]) -> Findings:
        differing = [pair for pair in zip(outputs, findings.outputs, strict=True) if not pair[1].agrees]
        for output, comparison in differing:
            if output.ours.shape != output.theirs.shape or not self._random_layers(output.name):
                return _fail(findings, self._describe_difference(output, comparison, outputs))
        if differing:
            random = [layer for output, _ in differing for layer in self._random_layers(output.name)]
            return _fail(
                replace(findings, excuses=dict.fromkeys(random, ALWAYS_RANDOM)),
                f"the output {differing[0][0].name!r} cannot be judged, since layer {random[0].name!r} draws random "
                "numbers even in inference. Record what that layer reads, and cut the network there with --outputs",
            )
        for comparison in findings.outputs:
            if comparison.tolerance > MAX_TOLERANCE:
                return _fail(findings, f"on this data, rounding swamps {comparison.name!r}. {_ADVICE}")
        if reason := _explain_uninformative(inputs, outputs, self.model.graph.independent_samples):
            return _fail(findings, f"{reason}. {_ADVICE}")
        subject = "1 output agrees" if len(outputs) == 1 else f"{len(outputs)} outputs agree"
        sentences = [
            f"Verified: {subject} with the results in {self._oracle}. Layers and gradients were not compared.",
            *_list_caveats(dict(zip(self.model.inputs, inputs, strict=True)), outputs),
        ]
        return replace(findings, passed=True, verdict=" ".join(sentences))

    def _describe_difference(self, output: _Output, comparison: Comparison, outputs: Sequence[_Output]) -> str:
        """Say how an output differs, and what the likeliest cause is."""
        subject = f"the output {output.name!r}"
        for other in outputs:
            if other is not output and replace(other, theirs=output.theirs).compare().agrees:
                order = [each.name for each in outputs]
                return f"what is recorded for {subject} is the output {other.name!r}. Give them in the order {order}"
        if output.ours.shape != output.theirs.shape:
            advice = "Record that output for exactly these samples, in the source's layout"
            return f"{subject} is {output.ours.shape}, but what is recorded for it is {output.theirs.shape}. {advice}"
        difference = f"{subject} differs from {self._oracle} {verdict.describe_difference(comparison)}"
        if output.file_rounding:
            return f"{difference}. The file has too few digits to show more. Save all of them, as np.save does"
        suffixes = {file.suffix.lower() for file in self.input_files}
        if suffixes - {".npy", ".npz", ".csv", ".tsv", ".txt"}:
            return f"{difference}. If the source got the images prepared in another way, give its input as a .npy"
        if output.error > _LOW_PRECISION or is_integer(output.ours):
            return f"{difference}. To find the layer, record an earlier one, and cut the network there with --outputs"
        causes = "Rounded inputs, half precision or a GPU" if ".csv" in suffixes else "Half precision or a GPU"
        return f"{difference}. {causes} can explain that much: record on a CPU in float32, and save as .npy"


def _fail(findings: Findings, reason: str) -> Findings:
    return replace(findings, verdict=f"NOT verified: {reason}.")


def _explain_uninformative(inputs: Sequence[Array], outputs: Sequence[_Output], has_samples: bool) -> str | None:
    """Return why almost any program would agree on this data."""
    if not any(np.count_nonzero(x) for x in inputs):
        return "the samples hold only zeros, which hides the first weights"
    for output in outputs:
        if not output.theirs[np.isfinite(output.theirs)].any():
            return f"the output {output.name!r} holds only zeros or values that are not finite, which shows nothing"
    if has_samples and not all(map(_repeats_a_row, inputs)) and all(_repeats_a_row(y.theirs) for y in outputs):
        return "different samples all give the same result, which shows nothing of what the input does"
    return None


def _repeats_a_row(x: Array) -> bool:
    return bool((x == x[:1]).all())


def _list_caveats(inputs: dict[str, Array], outputs: Sequence[_Output]) -> Iterator[str]:
    for name, x in inputs.items():
        if np.size(x[0]) > 1 and _repeats_a_row(x.ravel()):
            yield f"The input {name!r} holds one value throughout, so a mix-up of its cells would not show."
    for output in outputs:
        if 0 < output.file_rounding <= _MAX_ROUNDING:
            yield (
                f"The file rounds {output.name!r} by up to {output.file_rounding:.0e} of its largest value, so "
                "smaller faults do not show."
            )
        elif output.error > TOLERANCE and output.precision > TOLERANCE:
            yield f"{output.name!r} was recorded in float16, so faults below {output.precision:.0e} do not show."
        if is_saturated(output.theirs):
            yield verdict.describe_saturation(output.name)
