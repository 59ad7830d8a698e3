"""Whether agreeing on some data shows anything."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnlib.common import Array
from nnlib.graph import Tensor
from translator.model.core import Model, SourceLayer
from translator.verify.oracle import Recording

_ADVICE = "Give trained weights, or typical samples with --verify-input"


def tells_something(y: Array) -> bool:
    """A softmax or sigmoid that is saturated hides what came before it."""
    return bool(np.isfinite(y).all() and np.minimum(abs(y), abs(y - 1)).max(initial=0) > 1e-3)


def is_saturated(y: Array) -> bool:
    """Errors are relative, so an output that is merely small does show them."""
    return bool(np.isfinite(y).all() and not tells_something(y) and y.max(initial=0) > 0.5)


@dataclass(frozen=True)
class Evidence:
    model: Model
    recording: Recording
    name_of: Callable[[SourceLayer], str]

    def lack(self) -> str | None:
        """Return why an output would agree with almost any program."""
        silenced = self._silenced()
        for (name, tensor), y in zip(self.model.graph.outputs.items(), self.recording.outputs, strict=True):
            if not y[np.isfinite(y)].any():
                return (
                    f"the output {name!r} holds only zeros or values that are not finite, "
                    f"which shows nothing. {_ADVICE}"
                )
            if layer := silenced.get(tensor):
                return f"no input reaches the output {name!r}, since {layer.name!r} gives only zeros. {_ADVICE}"
        return None

    def overflow(self, last: SourceLayer) -> str:
        """Return a remark if the framework's values up to the layer `last` are not all finite."""
        for layer in self.model.layers[: self.model.layers.index(last) + 1]:
            values = [y for index in range(len(layer.results)) for y in self._values(layer, index)]
            if not all(np.isfinite(y).all() for y in values):
                return (
                    f". On this data its own values reach infinity or NaN at {layer.name!r}, "
                    f"and programs differ in what they make of those. {_ADVICE}"
                )
        return ""

    def _silenced(self) -> dict[Tensor, SourceLayer]:
        """For each tensor that results of zeros cut off from all inputs, return a layer that gives such a result."""
        zeros = {
            y: layer
            for layer in self.model.layers
            for index, y in enumerate(layer.results)
            if (values := self._values(layer, index)) and not any(value.any() for value in values)
        }
        reached, silenced = set[Tensor](self.model.graph.inputs.values()), dict[Tensor, SourceLayer]()
        for node in self.model.graph.nodes:
            if reached.isdisjoint(node.present):
                if cause := next(filter(None, map(silenced.get, node.present)), None):
                    silenced |= dict.fromkeys(node.results, cause)
            else:
                silenced |= {y: zeros[y] for y in node.results if y in zeros}
                reached.update(y for y in node.results if y not in zeros)
        return silenced

    def _values(self, layer: SourceLayer, index: int) -> list[Array]:
        return self.recording.values(self.name_of(layer), index)
