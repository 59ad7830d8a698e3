"""The public classes that choose a loss, a metric, an optimizer, a schedule or a constraint.

Each holds a kind, which names a function, and that function's keyword options.
"""

import copy
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

from nnlib.layers import crossentropy, distances, focal, metrics, ratios, transcription
from nnlib.layers.loss_terms import REDUCTIONS
from nnlib.training.constraints import CONSTRAINTS
from nnlib.training.optimizers import RULES
from nnlib.training.schedules import SCHEDULES
from nnlib.training.tallies import TALLIES

_POSITIVE = ("every", "steps", "top_k", "delta", "clip_norm", "global_clip_norm", "clip_value", "thresholds")
_FRACTIONS = ("rho", "momentum", "smoothing")
_SIGNED_INTEGERS = ("axis", "ignore_label", "blank", "each of mean_axes", "each of axes")
_SIGNED = (*_SIGNED_INTEGERS, "threshold", "weight", "gamma", "linear", "power", "middle")
_INTEGERS = (*_SIGNED_INTEGERS, "top_k", "thresholds", "class_id", "each of classes")
_LISTS = ("starts", "factors", "mean_axes", "class_weights", "axes", "classes")
_CLIPPING = ("clip_norm", "global_clip_norm", "clip_value")
_REDUCTIONS = (*REDUCTIONS, "none")


@functools.lru_cache  # each step of training asks many times
def keywords(function: Callable[..., Any]) -> MappingProxyType[str, Any]:
    """Return the keyword-only parameters with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    return MappingProxyType({each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY})


def _validate_option(name: str, value: Any, default: Any) -> Any:
    """Check an option's value, and return it as plain data, which both Python and DML can spell."""

    def require(is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise ValueError(f"{name} is {value!r}, but must be {expected}")

    if name in _LISTS:
        items = value if isinstance(value, Sequence) else [value]
        return tuple(_validate_option(f"each of {name}", item, 0) for item in items)
    if name == "reduction":
        require(value in _REDUCTIONS, f"one of {list(_REDUCTIONS)}")
        return value
    if isinstance(default, bool):
        require(isinstance(value, bool), "True or False")
        return value

    require(isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value), "a finite number")
    value = int(value) if isinstance(value, numbers.Integral) else float(value)
    if name in _INTEGERS:
        require(isinstance(value, int), "a whole number")
    if name in _POSITIVE:
        require(value > 0, "above 0")
    elif name.startswith("beta_"):
        require(0 <= value < 1, "at least 0 and below 1")
    elif name in _FRACTIONS:
        require(0 <= value <= 1, "between 0 and 1")
    elif name not in _SIGNED:
        require(value >= 0, "at least 0")
    return value


class Choice:
    """A kind with its options, which are checked against the signature of the kind's function."""

    _FUNCTIONS: ClassVar[Mapping[str, Callable[..., Any]]]
    _ALIASES: ClassVar[Mapping[str, tuple[str, dict[str, Any]]]] = {}
    """Other names, each with the kind and the options that it stands for."""
    _COMMON: ClassVar[Mapping[str, Any]] = {}
    """The options of every kind, with their defaults."""
    _UNCHECKED: ClassVar[tuple[str, ...]] = ()

    def __init__(self, kind: str, /, **options: Any) -> None:
        self.kind, implied = self._ALIASES.get(str(kind).lower(), (str(kind).lower(), {}))
        if self.kind not in self._FUNCTIONS:
            raise ValueError(f"there is no {type(self).__name__.lower()} {kind!r}; choose from {self.kinds()}")
        self._set_options(kind, implied | options)

    def _set_options(self, kind: str, options: Mapping[str, Any]) -> None:
        what = type(self).__name__.lower()
        defaults = {**keywords(self.function), **self._COMMON}
        self.options = {name: value for name, value in options.items() if value is not None}
        for name, value in self.options.items():
            if name in defaults:
                self.options[name] = _validate_option(name, value, defaults[name])
            elif name not in self._UNCHECKED:
                raise ValueError(
                    f"the {what} {kind!r} has no option {name!r}; it takes {[*defaults, *self._UNCHECKED]}"
                )
        required = [name for name, default in defaults.items() if default is inspect.Parameter.empty]
        if missing := [name for name in required if name not in self.options]:
            raise ValueError(f"the {what} {kind!r} needs the options {missing}")

    @classmethod
    def kinds(cls) -> list[str]:
        return sorted([*cls._FUNCTIONS, *cls._ALIASES])

    @classmethod
    def of(cls, value: Self | str | Callable[..., Any]) -> Self:
        return value if isinstance(value, cls) else cls(value)  # type: ignore[arg-type]

    @property
    def function(self) -> Callable[..., Any]:
        return self._FUNCTIONS[self.kind]

    @property
    def own_options(self) -> dict[str, Any]:
        """The options that are set and that the kind's function takes."""
        accepted = keywords(self.function)
        return {name: value for name, value in self.options.items() if name in accepted}

    def get(self, name: str) -> Any:
        """Return an option's value or its default, or None if this kind has no such option."""
        if name in self.options:
            return self.options[name]
        return {**keywords(self.function), **self._COMMON}.get(name)

    def changed(self, **options: Any) -> Self:
        other = copy.copy(self)
        other._set_options(self.kind, self.options | options)
        return other

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in sorted(self.options.items()))
        return f"{type(self).__name__}({self.kind!r}{options})"


class Schedule(Choice):
    """A factor on the learning rate, as in Schedule("cosine", steps=1000)."""

    _FUNCTIONS = SCHEDULES

    def _set_options(self, kind: str, options: Mapping[str, Any]) -> None:
        super()._set_options(kind, options)
        if self.kind != "logistic" and self.options.get("gamma", 0) < 0:
            raise ValueError(f"in {self}, gamma must be at least 0")
        starts = self.options.get("starts")
        if starts is not None and (list(starts) != sorted(starts) or len(self.options["factors"]) != len(starts) + 1):
            raise ValueError(f"in {self}, the starts must rise, and there must be one factor more than starts")


class Optimizer(Choice):
    """An update rule, as in Optimizer("sgd", learning_rate=0.1, momentum=0.9, schedule=Schedule(...))."""

    _FUNCTIONS: ClassVar = {kind: rule.function for kind, rule in RULES.items()}
    _ALIASES: ClassVar = {
        "momentum": ("sgd", {"momentum": 0.9}),
        "nesterov": ("sgd", {"momentum": 0.9, "nesterov": True}),
        "adamw": ("adam", {"weight_decay": 0.004}),
    }
    _COMMON = dict.fromkeys(["learning_rate", "weight_decay", *_CLIPPING])
    _UNCHECKED = ("schedule",)

    def _set_options(self, kind: str, options: Mapping[str, Any]) -> None:
        super()._set_options(kind, options)
        self.options.setdefault("learning_rate", RULES[self.kind].learning_rate)
        if "schedule" in self.options:
            self.options["schedule"] = Schedule.of(self.options["schedule"])

    @property
    def clips(self) -> bool:
        return any(map(self.get, _CLIPPING))

    def rate_at(self, step: int) -> float:
        schedule = self.options.get("schedule")
        try:
            factor = schedule.function(step, **schedule.options) if schedule else 1
            return self.options["learning_rate"] * factor
        except ArithmeticError:  # the run then stops like any that diverges
            return math.inf


class Constraint(Choice):
    """Bounds on a parameter, as in Constraint("max_norm", high=3, axes=[1]). `name` is what `ignore` calls it."""

    _FUNCTIONS = CONSTRAINTS
    _UNCHECKED = ("name",)


_LOSSES = {
    name: function
    for module in (crossentropy, distances, focal, ratios, transcription)
    for name, function in vars(module).items()
    if hasattr(module, f"{name}_backward") and function.__module__ == module.__name__ and not name.startswith("_")
}
_LOSS_ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    "mse": ("mean_squared_error", {}),
    "mae": ("mean_absolute_error", {}),
    "mape": ("mean_absolute_percentage_error", {}),
    "msle": ("mean_squared_logarithmic_error", {}),
    "logcosh": ("log_cosh", {}),
    "squared_hinge": ("hinge", {"squared": True}),
}
ACCURACIES = ("accuracy", "overall_accuracy", "categorical_accuracy", "binary_accuracy")


class Criterion(Choice):
    """A loss or metric: a number computed from the tensor `of`, or a pair of them, and from `target`."""

    _UNCHECKED = ("of", "target", "name")


class Loss(Criterion):
    """A loss, as in Loss("huber", delta=2, of="price", weight=0.5). Without `of`, it judges every output.

    In place of a kind may stand a function (y_true, y_pred) of nnlib's layers, which gives the terms.
    With `before_activation`, it judges what goes into the output's final softmax or sigmoid.
    With `mean_axes`, the terms are averaged along those axes before a reduction sums them.
    The reduction "none" reports the mean of all terms, but differentiates their sum, as Keras does.
    With `over_weights`, a mean divides by the sum of the samples' weights.
    """

    _FUNCTIONS = _LOSSES
    _ALIASES = _LOSS_ALIASES
    _COMMON: ClassVar = {"weight": 1, "before_activation": False, "mean_axes": None, "over_weights": False}
    _traced: Any = None

    def __init__(self, kind: str | Callable[..., Any], /, **options: Any) -> None:
        if not callable(kind):
            super().__init__(kind, **options)
            return
        from nnlib.training.own_loss import TracedLoss  # the tracer takes long to import

        self._traced = TracedLoss(kind)
        self.kind = f"{kind.__name__}()"  # which no built-in kind is called
        self._set_options(self.kind, options)

    @property
    def is_own(self) -> bool:
        return self._traced is not None

    @property
    def function(self) -> Callable[..., Any]:
        return self._traced.forward if self.is_own else super().function

    @property
    def backward(self) -> Callable[..., Any]:
        if self.is_own:
            return self._traced.backward
        return getattr(inspect.getmodule(self.function), f"{self.kind}_backward")


class Metric(Criterion):
    """A number that is only reported, as in Metric("accuracy", of="prob", top_k=5).

    With `weighted`, it heeds the samples' weights. Without `masked`, it counts the steps that a mask leaves out too.
    """

    # Keras's metric of that name is the cosine, where its loss is minus that.
    _FUNCTIONS: ClassVar = (
        {kind: function for kind, function in _LOSSES.items() if kind not in ("cosine_similarity", "penalty")}
        | {kind: getattr(metrics, kind) for kind in (*ACCURACIES, "mean")}
        | {kind: tally.count for kind, tally in TALLIES.items()}
    )
    _ALIASES = _LOSS_ALIASES | {"rmse": ("root_mean_squared_error", {})}
    _COMMON: ClassVar = {"before_activation": False, "weighted": False, "masked": True}
