"""What a model's outputs mean, as far as its manifest and their shapes tell."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nnlib.common.arrays import Array
from nnlib.layers.activations import sigmoid
from nnlib.storage.manifest import Manifest


@dataclass(frozen=True)
class Output:
    name: str
    activation: str | None
    """The softmax or sigmoid that it is known to end in."""
    channel_axis: int
    score: str | None = None
    """What a single channel is known to hold: a "logit" or a "probability"."""

    @classmethod
    def all_of(cls, manifest: Manifest) -> list[Self]:
        heads = manifest.fitting.heads if manifest.fitting else {}
        spec = max(manifest.inputs.values(), key=lambda spec: len(spec.shape))
        outputs = []
        for name in manifest.outputs:
            activation = heads[name].activation if name in heads else None
            axis = heads[name].axis % 4 if activation == "softmax" else None
            score = "probability" if activation == "sigmoid" else manifest.single_scores.get(name)
            outputs.append(cls(name, activation, axis if axis in (1, 3) else 3 if spec.channels_last else 1, score))
        return outputs

    def channels_last(self, y: Array) -> Array:
        """View it as (samples, height, width, channels)."""
        return y[..., None] if y.ndim == 3 else np.moveaxis(y, self.channel_axis, -1)

    def probability(self, y: Array) -> Array:
        """Return that of the second of two classes, from a single channel."""
        return sigmoid(y) if self.score == "logit" else y

    def is_image(self, y: Array) -> bool:
        return y.ndim in (3, 4) and min(self.channels_last(y).shape[1:3]) > 1


def classes_of(scores: Array) -> Array:
    """Return each pixel's best channel. Of a single channel, return its numbers, which for a sigmoid are 0 and 1."""
    return scores.argmax(axis=-1) if scores.shape[-1] > 1 else np.rint(scores[..., 0]).astype(int)
