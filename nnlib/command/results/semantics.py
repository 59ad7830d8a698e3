"""What a model's outputs mean, as far as its manifest and their shapes tell."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_integer
from nnlib.layers.activations import sigmoid
from nnlib.storage.manifest import Manifest


@dataclass(frozen=True)
class OutputSemantics:
    """How to read one output as scores or as images."""

    name: str
    activation: str | None
    """The softmax or sigmoid that it is known to end in."""
    channel_axis: int
    score: str | None = None
    """What a single channel is known to hold: a "logit" or a "probability"."""
    argmax_classes: int | None = None
    """If it holds the number of the best class, how many there are."""

    def to_channels_last(self, y: Array) -> Array:
        """Return a view of `y` as (samples, height, width, channels)."""
        return y[..., None] if y.ndim == 3 else np.moveaxis(y, self.channel_axis, -1)

    def to_probability(self, y: Array) -> Array:
        """Return the probability of the second of two classes, from a single channel."""
        return sigmoid(y) if self.score == "logit" else y

    def is_image(self, y: Array) -> bool:
        return y.ndim in (3, 4) and min(self.to_channels_last(y).shape[1:3]) > 1


def infer_semantics(manifest: Manifest, argmax_classes: Mapping[str, int] | None = None) -> list[OutputSemantics]:
    """Describe each output. Its channels lie along its softmax, or else as in the input with the most axes."""
    heads = manifest.fitting.heads if manifest.fitting else {}
    main_input = max(manifest.inputs.values(), key=lambda spec: len(spec.shape))
    outputs = []
    for name in manifest.outputs:
        activation = heads[name].activation if name in heads else None
        channel_axis = 3 if main_input.channels_last else 1
        if activation == "softmax" and heads[name].axis % 4 in (1, 3):
            channel_axis = heads[name].axis % 4
        score = "probability" if activation == "sigmoid" else manifest.single_scores.get(name)
        outputs.append(OutputSemantics(name, activation, channel_axis, score, (argmax_classes or {}).get(name)))
    return outputs


def has_scores_for(manifest: Manifest, classes: int) -> bool:
    """Whether an output may score so many classes. An edit may have changed them since they were named."""
    has_single_score = any(output.score for output in infer_semantics(manifest))
    return any(classes in shape[1:] for shape in manifest.outputs.values()) or (classes == 2 and has_single_score)


def classes_of(scores: Array) -> Array:
    """Return each pixel's best channel. Of a single channel, return its rounded values, for a sigmoid 0 and 1."""
    if scores.shape[-1] > 1:
        return scores.argmax(axis=-1)
    return scores[..., 0] if is_integer(scores) else np.rint(scores[..., 0]).astype(int)
