"""Detecting data on which a comparison shows nothing: zeros, saturated outputs, infinities and NaN."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnlib.common import Array
from nnlib.graph import Graph, Tensor, ops
from translator.model.core import Model, SourceLayer
from translator.verify.oracle import Recording

_ADVICE = "Give trained weights, or typical samples with --verify-input"


def is_informative(y: Array) -> bool:
    """Whether `y` is finite and not all near 0 or 1. A saturated softmax or sigmoid hides what came before it."""
    return bool(np.isfinite(y).all() and np.minimum(abs(y), abs(y - 1)).max(initial=0) > 1e-3)


def is_saturated(y: Array) -> bool:
    """Whether `y` holds nearly only 0 and 1. One that is merely small does not count, since errors are relative."""
    return bool(np.isfinite(y).all() and not is_informative(y) and y.max(initial=0) > 0.5)


def find_empty_detections(graph: Graph, outputs: Sequence[Array]) -> list[str]:
    """Return the outputs that list detections and have none, but only rows of the class -1."""
    detections = {node.results[0] for node in graph.nodes if isinstance(node.op, ops.Detect)}
    pairs = zip(graph.outputs.items(), outputs, strict=True)
    return [name for (name, tensor), y in pairs if tensor in detections and (y[..., 1] < 0).all()]


@dataclass(frozen=True)
class DegenerateDataCheck:
    model: Model
    recording: Recording
    name_of: Callable[[SourceLayer], str]

    def explain_uninformative_output(self) -> str | None:
        """Return why an output would agree with almost any program."""
        if empty := find_empty_detections(self.model.graph, self.recording.outputs):
            return f"the output {empty[0]!r} holds no detection on this data, which shows nothing. {_ADVICE}"
        disconnected = self._find_disconnected()
        for (name, tensor), y in zip(self.model.graph.outputs.items(), self.recording.outputs, strict=True):
            if not y[np.isfinite(y)].any():
                return (
                    f"the output {name!r} holds only zeros or values that are not finite, "
                    f"which shows nothing. {_ADVICE}"
                )
            if layer := disconnected.get(tensor):
                return f"no input reaches the output {name!r}, since {layer.name!r} gives only zeros. {_ADVICE}"
        return None

    def explain_overflow(self, last: SourceLayer) -> str:
        """Return a remark if the framework's values up to the layer `last` are not all finite."""
        for layer in self.model.layers[: self.model.layers.index(last) + 1]:
            values = [y for index in range(len(layer.results)) for y in self._recorded_values(layer, index)]
            if not all(np.isfinite(y).all() for y in values):
                return (
                    f". On this data its own values reach infinity or NaN at {layer.name!r}, "
                    f"and programs differ in what they make of those. {_ADVICE}"
                )
        return ""

    def _find_disconnected(self) -> dict[Tensor, SourceLayer]:
        """For each tensor that results of zeros cut off from all inputs, return a layer that gives such a result."""
        zeros = {
            y: layer
            for layer in self.model.layers
            for index, y in enumerate(layer.results)
            if self._is_all_zeros(layer, index)
        }
        reached: set[Tensor] = set(self.model.graph.inputs.values())
        disconnected: dict[Tensor, SourceLayer] = {}
        for node in self.model.graph.nodes:
            if reached.isdisjoint(node.present):
                causes = [disconnected[x] for x in node.present if x in disconnected]
                if causes:
                    disconnected |= dict.fromkeys(node.results, causes[0])
            else:
                disconnected |= {y: zeros[y] for y in node.results if y in zeros}
                reached.update(y for y in node.results if y not in zeros)
        return disconnected

    def _is_all_zeros(self, layer: SourceLayer, index: int) -> bool:
        values = self._recorded_values(layer, index)
        return bool(values) and not any(value.any() for value in values)

    def _recorded_values(self, layer: SourceLayer, index: int) -> list[Array]:
        return self.recording.values(self.name_of(layer), index)
