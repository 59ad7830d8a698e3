"""Comparing our layers, outputs and gradients with a recording."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnlib.common import TOLERANCE, Array, Comparison, DType, Mode, relative_error, swap_neighbors_like
from nnlib.graph import Graph, Tensor, ops
from translator.model.core import Model, SourceLayer
from translator.verify.instrumented import InstrumentedRun, InstrumentedScript
from translator.verify.oracle import Recording

# A gradient has passed through all later layers, and no value of the framework's corrects it on its way.
_GRADIENT_FACTOR = 10
# Two float32 programs may differ by this many times what one of them differs from float64.
_ROUNDING_FACTOR = 20
ALWAYS_RANDOM = "It draws random numbers even in inference"


@dataclass
class Comparator:
    model: Model
    recording: Recording
    script: InstrumentedScript
    name_of: Callable[[SourceLayer], str]
    inputs: Sequence[Array]
    douts: Sequence[Array]

    def compare_layers(self) -> dict[SourceLayer, Comparison]:
        errors = self.script.run(self.inputs).errors
        comparisons = {
            layer: Comparison(layer.name, errors[layer], self._tolerance_for(layer.results))
            for layer in self.model.layers
            if layer in errors
        }
        doubtful = {layer for layer in comparisons if not comparisons[layer].agrees and not self.find_excuse(layer)}
        if doubtful:
            single, double = self._run_in_both_precisions(keep_results=doubtful)
            for layer in doubtful:
                roundings = map(relative_error, single.results[layer], double.results[layer])
                comparisons[layer] = widen_tolerance(comparisons[layer], roundings)
        return comparisons

    def find_excuse(self, layer: SourceLayer) -> str | None:
        """Return why a difference at this layer need not be the translation's fault."""
        if any(node.op.is_always_random for node in layer.nodes):
            return ALWAYS_RANDOM
        version = tuple(map(int, re.findall(r"\d+", self.recording.version)[:3]))
        bug = self.recording.oracle.explain_bug(layer, version)
        return bug and f"{self.recording.label} {bug}"

    def compare_outputs(self, predicted: Sequence[Array], expected: Sequence[Array]) -> list[Comparison]:
        errors = zip(self.model.graph.outputs.items(), map(relative_error, predicted, expected), strict=True)
        comparisons = [Comparison(name, error, self._tolerance_for([y])) for (name, y), error in errors]
        if all(comparison.agrees for comparison in comparisons):
            return comparisons
        single, double = self._run_in_both_precisions(use_recording=False)
        roundings = map(relative_error, single.outputs, double.outputs)
        return [
            widen_tolerance(comparison, [rounding]) for comparison, rounding in zip(comparisons, roundings, strict=True)
        ]

    def compare_gradients(self) -> list[Comparison]:
        """Compare the gradients of the layers' weights and of the inputs, in the order of the backward pass."""
        ours = self._collect_gradients(self.script.run(self.inputs, self.douts))
        tolerance = _GRADIENT_FACTOR * self._tolerance
        comparisons = {
            layer: Comparison(layer.name, self._gradient_error(layer, ours[layer]), tolerance) for layer in ours
        }
        if not all(comparison.agrees for comparison in comparisons.values()):
            single, double = map(self._collect_gradients, self._run_in_both_precisions(douts=self.douts))
            for layer, comparison in comparisons.items():
                comparisons[layer] = widen_tolerance(comparison, [relative_error(single[layer], double[layer])])
        return list(reversed(comparisons.values()))

    @property
    def _tolerance(self) -> float:
        # The source may compute in half precision.
        return max(TOLERANCE, _ROUNDING_FACTOR * self.recording.epsilon)

    def _tolerance_for(self, results: Iterable[Tensor | None]) -> float:
        return 0.0 if self._exact.issuperset(results) else self._tolerance

    @functools.cached_property
    def _exact(self) -> set[Tensor]:
        return exact_integers(self.model.graph)

    def _run_in_both_precisions(self, **options: object) -> list[InstrumentedRun]:
        """Run in float32 and in float64, whose difference is what rounding does.

        Both use the reference kernels, so that no fault of a tuned one hides in that difference.
        """
        run = functools.partial(self.script.run, self.inputs, mode=Mode.REFERENCE, **options)  # type: ignore[arg-type]
        return [run(precision=precision) for precision in ("float32", "float64")]

    def _collect_gradients(self, run: InstrumentedRun) -> dict[SourceLayer, Array]:
        """Return the gradient of each input, and of each layer's weights as one vector, if the framework has it too."""
        pairs = zip(self.model.layers, run.dinputs, self.recording.dinputs, strict=False)
        gradients = {layer: dx for layer, dx, theirs in pairs if dx is not None and theirs is not None}
        for layer in {layer.name: layer for layer in self.model.layers}.values():
            learned = [param for param in layer.params if param.learned]
            if learned and not layer.recasts_weights and self.name_of(layer) in self.recording.weights:
                gradients[layer] = _concatenate_flat(
                    run.grads.get(param.name, np.zeros(param.value.shape)) for param in learned
                )
        return gradients

    def _gradient_error(self, layer: SourceLayer, ours: Array) -> float:
        """Return the relative error of an input's gradient, or of a layer's weights' gradient.

        The two sides lay out weights differently, so compare sorted values: those of the gradient, and those of its
        product with the weights, which shows that each entry belongs to the right weight.
        """
        if not layer.params:
            theirs = self.recording.dinputs[self.model.layers.index(layer)]
            return relative_error(ours, np.asarray(theirs))
        weights = _concatenate_flat(param.value for param in layer.params if param.learned)
        return min(
            max(
                relative_error(np.sort(ours), np.sort(dw)),
                relative_error(np.sort(ours * weights), np.sort(dw * w), _max_abs(dw) * _max_abs(w)),
            )
            for w, dw in self.recording.weights[self.name_of(layer)]
        )


def exact_integers(graph: Graph) -> set[Tensor]:
    """Return the integer tensors that no float has led to. They must agree to the last digit."""
    exact = {x for x in (*graph.inputs.values(), *graph.params) if x.dtype is not DType.FLOAT}
    for node in graph.nodes:
        if exact.issuperset(node.present):
            exact.update(y for y in node.results if y.dtype is not DType.FLOAT)
    return {x for x in exact if x.dtype is DType.INTEGER}


def find_ranked_axes(graph: Graph) -> dict[str, int]:
    """Return, for each output that lists detections or has a row for each proposed region, the axis of those."""
    axes: dict[Tensor, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Detect):
            axes[node.results[0]] = 2
        elif isinstance(node.op, ops.ProposeRegions) or any(axes.get(x) == 0 for x in node.present):
            axes |= {y: 0 for y in node.results if y.batched}
    return {name: axes[y] for name, y in graph.outputs.items() if y in axes}


def settle_near_ties(graph: Graph, expected: Sequence[Array], predicted: Sequence[Array]) -> list[Array]:
    """Return the expected outputs, with a detector's rows in our order where two neighbours have changed places."""
    axes = find_ranked_axes(graph)
    outputs = zip(graph.hide_states().outputs, expected, predicted, strict=True)
    return [swap_neighbors_like(theirs, ours, axes.get(name)) for name, theirs, ours in outputs]


def _concatenate_flat(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays])


def _max_abs(x: Array) -> float:
    return float(np.abs(x).max(initial=0))


def widen_tolerance(comparison: Comparison, roundings: Iterable[float]) -> Comparison:
    """Widen the tolerance of a result that differs, as far as rounding alone can move it."""
    if comparison.agrees or math.isinf(comparison.error):
        return comparison
    return replace(comparison, tolerance=max(comparison.tolerance, _ROUNDING_FACTOR * max(roundings, default=0)))
