"""Comparing our layers, outputs and gradients with a recording."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnlib.common import TOLERANCE, Array, Comparison, Mode, relative_error
from translator.model.core import Model, SourceLayer
from translator.verify.instrumented import Probe, ProbeRun
from translator.verify.oracle import Recording

# A gradient has passed through all later layers, and no value of the framework's corrects it on its way.
_GRADIENT_SPREAD = 10
# Two float32 programs may differ by this many times what one of them differs from float64.
_SPREAD = 20


@dataclass
class Judge:
    model: Model
    recording: Recording
    probe: Probe
    name_of: Callable[[SourceLayer], str]
    inputs: Sequence[Array]
    douts: Sequence[Array]

    def layers(self) -> dict[SourceLayer, Comparison]:
        errors, tolerance = self.probe.run(self.inputs).errors, self._tolerance
        found = {x: Comparison(x.name, errors[x], tolerance) for x in self.model.layers if x in errors}
        if doubtful := {layer for layer in found if not found[layer].agrees and not self.excuse(layer)}:
            single, double = self._in_both_precisions(keeping=doubtful)
            for layer in doubtful:
                found[layer] = _allowing(
                    found[layer], map(relative_error, single.results[layer], double.results[layer])
                )
        return found

    def excuse(self, layer: SourceLayer) -> str | None:
        """Return why a difference at this layer need not be the translation's fault."""
        if any(node.op.is_always_random for node in layer.nodes):
            return "It draws random numbers even in inference"
        version = tuple(map(int, re.findall(r"\d+", self.recording.version)[:3]))
        fault = self.recording.oracle.misreads(layer, version)
        return fault and f"{self.recording.label} {fault}"

    def outputs(self, predicted: Sequence[Array], expected: Sequence[Array]) -> list[Comparison]:
        errors = map(relative_error, predicted, expected)
        found = [Comparison(*entry, self._tolerance) for entry in zip(self.model.graph.outputs, errors, strict=True)]
        if all(output.agrees for output in found):
            return found
        single, double = self._in_both_precisions(guided=False)
        return [
            _allowing(c, [relative_error(a, b)]) for c, a, b in zip(found, single.outputs, double.outputs, strict=True)
        ]

    def gradients(self) -> list[Comparison]:
        """In the order of the backward pass."""
        ours, tolerance = (
            self._gradients_of(self.probe.run(self.inputs, self.douts)),
            _GRADIENT_SPREAD * self._tolerance,
        )
        found = {layer: Comparison(layer.name, self._gradient_error(layer, ours[layer]), tolerance) for layer in ours}
        if not all(gradient.agrees for gradient in found.values()):
            single, double = map(self._gradients_of, self._in_both_precisions(douts=self.douts))
            found = {x: _allowing(found[x], [relative_error(single[x], double[x])]) for x in found}
        return list(reversed(found.values()))

    @property
    def _tolerance(self) -> float:
        """The source may compute in half precision."""
        return max(TOLERANCE, _SPREAD * self.recording.epsilon)

    def _in_both_precisions(self, **options: object) -> list[ProbeRun]:
        """Their difference is what rounding does. Both use plain kernels, so no fault of a tuned one hides in it."""
        run = functools.partial(self.probe.run, self.inputs, mode=Mode.REFERENCE, **options)  # type: ignore[arg-type]
        return [run(precision=precision) for precision in ("float32", "float64")]

    def _gradients_of(self, run: ProbeRun) -> dict[SourceLayer, Array]:
        """Return that of each input, and of each layer's weights in one vector, where the framework has one too."""
        pairs = zip(self.model.layers, run.dinputs, self.recording.dinputs, strict=False)
        found = {layer: dx for layer, dx, theirs in pairs if dx is not None and theirs is not None}
        for layer in {layer.name: layer for layer in self.model.layers}.values():
            if (learned := [param for param in layer.params if param.learned]) and self.name_of(
                layer
            ) in self.recording.weights:
                found[layer] = _joined(run.grads.get(param.name, np.zeros(param.value.shape)) for param in learned)
        return found

    def _gradient_error(self, layer: SourceLayer, ours: Array) -> float:
        """The two sides lay out weights differently, so compare sorted values: those of the gradient, and those of its
        product with the weights, which shows that each entry belongs to the right weight."""
        if not layer.params:
            theirs = self.recording.dinputs[self.model.layers.index(layer)]
            return relative_error(ours, np.asarray(theirs))
        weights = _joined(param.value for param in layer.params if param.learned)
        return min(
            max(
                relative_error(np.sort(ours), np.sort(dw)),
                relative_error(np.sort(ours * weights), np.sort(dw * w), _peak(dw) * _peak(w)),
            )
            for w, dw in self.recording.weights[self.name_of(layer)]
        )


def _joined(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays])


def _peak(x: Array) -> float:
    return float(np.abs(x).max(initial=0))


def _allowing(comparison: Comparison, roundings: Iterable[float]) -> Comparison:
    """Widen the tolerance of a result that differs, as far as rounding alone can move it."""
    if comparison.agrees or math.isinf(comparison.error):
        return comparison
    return replace(comparison, tolerance=max(comparison.tolerance, _SPREAD * max(roundings, default=0)))
