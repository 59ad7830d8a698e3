"""The layers at which today's Keras is known to compute something else than the Keras that wrote a file."""

from collections.abc import Sequence

from nnlib.graph import Family, Node, Param, ops
from translator.keras.files.era import Era
from translator.keras.layers.convolution import ignores_dilation
from translator.model.core import SourceLayer

_CHANGED_IN_KERAS_3 = ("RandomCrop", "CenterCrop", "Resizing")


class KnownKerasBugs:
    def __init__(self, layers: Sequence[SourceLayer], era: Era) -> None:
        self._era = era
        self._after_sequence_layer: set[SourceLayer] = set()
        for layer in layers:
            if any(_runs_over_steps(earlier) or earlier in self._after_sequence_layer for earlier in layer.reads):
                self._after_sequence_layer.add(layer)

    def explain(self, layer: SourceLayer, loader: tuple[int, ...]) -> str | None:
        """Return the end of a sentence that starts with the loader's name, or None if no bug is known."""
        era = self._era
        convolves = any(node.op.family is Family.CONVOLUTION for node in layer.nodes)
        is_other_keras_3 = loader >= (3,) and loader[:2] != era.version[:2]
        on_theano = era.standalone and era.backend == "theano"
        if on_theano and convolves and "Depthwise" not in layer.kind:
            return "does not flip the kernels of a file from Theano"
        if on_theano and layer.origin.config.get("padding") == "same":
            return "pads 'same' as TensorFlow does, and this file is from Theano"
        if era.version < (3,) <= loader and any(map(_has_hard_sigmoid, layer.nodes)):
            return f"gives hard_sigmoid the slope 1/6, where {era.label} has 0.2"
        if ignores_dilation(layer.kind, era) and layer.origin.config.get("dilation_rate") not in (None, [1, 1]):
            return f"applies SeparableConv2D's dilation, which {era.label} saves but ignores"
        if era.standalone and any(isinstance(node.op, ops.UpsampleLinear) for node in layer.nodes):
            return f"interpolates between half-pixel centres, which {era.label} does not"
        if era.javascript and layer.kind == "Dot" and layer.origin.config.get("normalize"):
            return f"normalises tiny vectors by another epsilon than {era.label}"
        if _reads_mask(layer):
            if era.standalone and layer.kind == "Bidirectional":
                return f"gives zeros at Bidirectional's masked steps, where {era.label} repeats the last output"
            if loader >= (3, 16) and layer in self._after_sequence_layer:
                return "loses the mask behind a recurrent layer or TimeDistributed, and so reads padding"
            if is_other_keras_3:
                return f"has other rules for masks than {era.label}"
        if layer.kind in _CHANGED_IN_KERAS_3 and is_other_keras_3:
            return f"crops and resizes by other rules than {era.label}"
        return None


def _runs_over_steps(layer: SourceLayer) -> bool:
    return layer.kind == "TimeDistributed" or any(isinstance(node.op, ops.Stepwise) for node in layer.nodes)


def _has_hard_sigmoid(node: Node) -> bool:
    functions = getattr(node.op, "activation", None), getattr(node.op, "gate", None)
    return isinstance(node.op, ops.HardSigmoid) or "hard_sigmoid" in functions


def _reads_mask(layer: SourceLayer) -> bool:
    """Whether it reads a mask: the one tensor that reaches a layer without being a result of those that it reads."""
    known = {y for earlier in layer.reads for y in earlier.results} | {y for node in layer.nodes for y in node.results}
    return any(x not in known and not isinstance(x, Param) for node in layer.nodes for x in node.present)
