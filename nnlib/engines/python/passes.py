"""Which of a script's functions `fit` and `evaluate` call, and how they reach the heads that losses judge."""

import inspect
import traceback
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from types import ModuleType
from typing import Any

from nnlib.common.arrays import Array, Generator
from nnlib.layers.moving_statistics import update_statistics
from nnlib.training.plan import Plan

TRAINING_PASSES = ("loss_forward", "train_forward", "forward")
VALIDATION_PASSES = ("test_loss_forward", "loss_forward", "forward")
BACKWARD_PASSES = ("loss_backward", "train_backward", "backward")


def choose_function(script: ModuleType, names: Sequence[str]) -> str:
    """Return the first of these functions that the script has, or else the last."""
    return next((name for name in names if hasattr(script, name)), names[-1])


def has_parameter(function: Callable[..., Any], keyword: str) -> bool:
    return keyword in inspect.signature(function).parameters


def find_script_line(error: BaseException, script: ModuleType) -> int | None:
    """Return the script's innermost line in the error's traceback."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script.__file__]
    return lines[-1] if lines else None


def bind_passes(script: ModuleType, plan: Plan) -> "TrainingPasses":
    return _Format1Passes(script, plan) if hasattr(script, "fit_forward") else TrainingPasses(script, plan)


class TrainingPasses:
    """For an output that ends in a softmax or sigmoid, the head is its logits."""

    _backward_names: Sequence[str] = BACKWARD_PASSES

    def __init__(self, script: ModuleType, plan: Plan) -> None:
        self._script = script
        self._plan = plan
        self._backward = getattr(script, choose_function(script, self._backward_names))
        self._options: dict[str, object] = {}
        if has_parameter(self._backward, "wanted"):  # it can then stop early
            self._options["wanted"] = set(plan.trained_params)
        if has_parameter(self._backward, "from_logits"):
            self._options["from_logits"] = any(head.activation for head in plan.fitting.heads.values())

    def forward(
        self, p: Mapping[str, Array], inputs: Sequence[Array], rng: Generator
    ) -> tuple[dict[str, Array], object]:
        """Return the heads in training, and `t`."""
        return self._run(TRAINING_PASSES, p, inputs, training=True, rng=rng, frozen=self._plan.frozen_layers)

    def evaluate(self, p: Mapping[str, Array], inputs: Sequence[Array]) -> dict[str, Array]:
        return self._run(VALIDATION_PASSES, p, inputs, training=False)[0]

    def _run(
        self, names: Sequence[str], p: Mapping[str, Array], inputs: Sequence[Array], **mode: object
    ) -> tuple[dict[str, Array], object]:
        name = choose_function(self._script, names)
        outputs, t = getattr(self._script, name)(p, *inputs, **mode)
        logits = {head: getattr(t, key) for head, key in self._plan.fitting.logits.get(name, {}).items()}
        return dict(zip(self._plan.fitting.heads, outputs, strict=True)) | logits, t

    def backward(self, p: Mapping[str, Array], t: object, dheads: Mapping[str, Array]) -> dict[str, Array]:
        """Return the parameters' gradients."""
        return self._backward(p, t, *(dheads[name] for name in self._plan.fitting.heads), **self._options)[1]

    def update_statistics(self, p: MutableMapping[str, Array], t: object, updates: int) -> None:
        update_statistics(p, t, updates)


class _Format1Passes(TrainingPasses):
    """For a script of the first folder format, which has functions of its own for `fit` and `evaluate`."""

    _backward_names = ("fit_backward",)

    def _run(
        self, names: Sequence[str], p: Mapping[str, Array], inputs: Sequence[Array], **mode: object
    ) -> tuple[dict[str, Array], object]:
        own_names = ["fit_forward"] if mode["training"] else ["evaluate_forward", "fit_forward"]
        return getattr(self._script, choose_function(self._script, own_names))(p, *inputs, **mode)

    def backward(self, p: Mapping[str, Array], t: object, dheads: Mapping[str, Array]) -> dict[str, Array]:
        return self._backward(p, t, dheads, **self._options)

    def update_statistics(self, p: MutableMapping[str, Array], t: object, updates: int) -> None:
        if hasattr(self._script, "update_statistics"):
            self._script.update_statistics(p, t, updates)
