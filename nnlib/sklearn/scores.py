"""Reading a network's output as the probabilities of classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import special

from nnlib.common.arrays import Array
from nnlib.graph_reading import ends_in_activation, trace_forward
from nnlib.net import Net
from nnlib.storage.manifest import Manifest
from nnlib.training.choices import Loss
from nnlib.training.plan import Plan

_ROUNDING = 1e-4
_FROM_LOGITS = "For logits, give a cross-entropy as in loss=nnlib.Loss('categorical_crossentropy', from_logits=True)"


def gives_probabilities(script: Path, net: Net, manifest: Manifest) -> bool | None:
    """Whether the only output comes from a softmax or sigmoid. None if an edit hides that."""
    (output,) = manifest.outputs
    if manifest.fitting and manifest.fitting.heads[output].activation:
        return True
    graph = trace_forward(script, net, manifest)
    return None if graph is None else ends_in_activation(graph, graph.outputs[output])


def choose_crossentropy(plan: Plan, width: int, is_probability: bool | None) -> Loss:
    """Return the loss for a classifier whose source has none."""
    ((output, shape),) = plan.manifest.outputs.items()
    if is_probability is None:
        raise ValueError(f"`forward` cannot be traced, so what {output!r} holds is unknown. Give loss=. {_FROM_LOGITS}")
    options = {} if is_probability else {"from_logits": True}
    if width == 1 or plan.fitting.heads[output].activation == "sigmoid":
        return Loss("binary_crossentropy", **options)
    return Loss("sparse_categorical_crossentropy", axis=shape.index(width, 1), **options)


@dataclass(frozen=True)
class ClassScores:
    """What an output's rows hold: a score for each class, or that of the second of two."""

    output: str
    activation: str | None
    """The "softmax" or "sigmoid" that is still to be applied. None if they are probabilities."""

    @classmethod
    def of(cls, plan: Plan, is_probability: bool | None) -> Self:
        """Unless the output plainly ends in an activation, read it as its loss does."""
        (output,) = plan.manifest.outputs
        head = plan.fitting.heads[output]
        if head.activation == "softmax" and head.shape[head.axis] == 1:
            raise ValueError(f"output {output!r} is a softmax of a single score, which is always 1. Make it a sigmoid")
        losses = [loss.criterion for loss in plan.losses if loss.external_target and loss.operands[0].name == output]
        crossentropy = next((loss for loss in losses if loss.kind.endswith("crossentropy")), None)
        if crossentropy and crossentropy.get("from_logits") and not head.activation:
            return cls(output, "sigmoid" if crossentropy.kind.startswith("binary") else "softmax")
        if not crossentropy and not is_probability:
            raise ValueError(
                f"output {output!r} has no softmax or sigmoid, and its loss is no cross-entropy, so it gives no "
                f"probabilities. {_FROM_LOGITS}"
            )
        return cls(output, None)

    def check(self, scores: Array) -> None:
        if not np.isfinite(scores).all():
            raise ValueError(f"output {self.output!r} holds NaN or infinity. Check the inputs' scale")
        if not self.activation and (scores.min() < -_ROUNDING or scores.max() > 1 + _ROUNDING):
            raise ValueError(
                f"output {self.output!r} is taken for probabilities, but runs from {scores.min():.3g} to "
                f"{scores.max():.3g}. {_FROM_LOGITS}"
            )

    def to_columns(self, scores: Array) -> Array:
        """Return a score for each class. They rank as the probabilities do, and still differ where those saturate."""
        self.check(scores)
        if scores.shape[1] > 1:
            return scores
        return np.hstack([-scores if self.activation else 1 - scores, scores])

    def to_probabilities(self, scores: Array) -> Array:
        """Return rows that sum to 1. A sigmoid for each class is divided by their sum, as in one-vs-rest."""
        columns = self.to_columns(scores)
        if self.activation:
            return special.softmax(special.log_expit(columns) if self.activation == "sigmoid" else columns, axis=1)
        columns = columns.clip(np.finfo(columns.dtype).tiny, 1)
        return columns / columns.sum(axis=1, keepdims=True)
