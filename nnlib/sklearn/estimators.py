"""Classifier and Regressor, which train a copy of a folder's model."""

import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import show_shape
from nnlib.data.batching import find_dependence
from nnlib.data.by_name import list_names, sample_size
from nnlib.data.sources import StrPath
from nnlib.net import Net, is_edited_to_mix_samples, load, make_plan, review_edits, set_classes
from nnlib.sklearn.scores import ClassScores, choose_crossentropy, gives_probabilities
from nnlib.storage.folder import SCRIPT
from nnlib.storage.manifest import Manifest
from nnlib.training.choices import Optimizer
from nnlib.training.data import target_shapes
from nnlib.training.plan import Plan
from nnlib.training.setup import Losses, check_count

_PROBED_SAMPLES = 8
_DEPENDENT = "a result can depend on the other samples, and an estimator's must not"


class NetEstimator(BaseEstimator):  # type: ignore[misc]
    """What both estimators share: their parameters, checking the samples, and training."""

    net_: Net

    def __init__(
        self,
        folder: StrPath,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        loss: Losses | None = None,
        optimizer: Optimizer | str | None = None,
        learning_rate: float | None = None,
        freeze: Sequence[str] = (),
        engine: str = "cpu",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.folder = folder
        self.epochs = epochs
        self.batch_size = batch_size
        self.loss = loss
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.freeze = freeze
        self.engine = engine
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def _load(self) -> tuple[Net, Plan, int]:
        """Return the folder's net, its plan with this estimator's loss, and its output's values per sample."""
        if hasattr(self, "net_"):
            del self.net_  # a fit that fails must not leave the earlier net beside new features
        if self.epochs is not None:
            check_count("epochs", self.epochs, least=0)
        net = load(self.folder, self.engine)
        plan = make_plan(net, loss=self.loss, metrics=[])
        _check_suitable(plan.manifest)
        ((output, shape),) = net.outputs.items()
        width = sample_size(shape)
        if not width:
            raise ValueError(f"output {output!r} is {show_shape(shape)}, but an estimator needs fixed sizes")
        specs = list(plan.manifest.inputs.values())
        self._takes_array = len(specs) == 1 and specs[0].dtype is not DType.STRING
        return net, plan, width

    def _check_samples(self, X: Any, reset: bool) -> Any:
        """Text, and the columns of several inputs, are left for the net to check."""
        if isinstance(X, Mapping) and not self._takes_array:
            raise TypeError("scikit-learn cannot split a dict into samples. Give the inputs as a DataFrame's columns")
        return validate_data(self, X, reset=reset, allow_nd=True, skip_check_array=not self._takes_array)

    def _check_training_data(self, net: Net, X: Any, y: Any) -> tuple[Any, Array]:
        """Return the samples, and the untrained net's output for the first few, which shows that they fit."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X = self._check_samples(X, reset=True)
        check_consistent_length(X, y)
        _check_edits(net, X[:_PROBED_SAMPLES])
        return X, net.predict(X[:_PROBED_SAMPLES])

    def _train(self, net: Net, X: Any, targets: Array, sample_weight: Any, loss: Losses | None) -> None:
        weights = None if sample_weight is None else _check_weights(sample_weight, len(targets))
        self.history_: dict[str, list[float]] = {}
        if self.epochs != 0:
            setup = make_plan(net, loss=loss, metrics=[]).setup
            has_optimizer = self.optimizer or setup.optimizer or "optimizer" in setup.unsupported
            self.history_ = net.fit(
                X,
                targets,
                sample_weight=weights,
                epochs=self.epochs,
                batch_size=self.batch_size,
                loss=loss,
                metrics=[],
                optimizer=self.optimizer if has_optimizer else "adam",
                learning_rate=self.learning_rate,
                freeze=self.freeze,
                seed=_choose_seed(self.random_state),
                verbose=False,
            )
        self.net_ = net

    def _predict_rows(self, X: Any) -> Array:
        check_is_fitted(self)
        y = self.net_.predict(self._check_samples(X, reset=False))
        return y.reshape(len(y), -1)


class Classifier(ClassifierMixin, NetEstimator):  # type: ignore[misc]
    """Trains a copy of the model in `folder` on labels. Each `fit` starts from the folder's weights, which stay.

    The output has a score for each class in the order of `classes_`, or one for the second of two.
    A parameter that is None is the source's. Where that has none, the loss is the cross-entropy and the optimizer Adam.
    With `epochs=0`, `fit` trains nothing. It sets `classes_`, `history_`, and `net_`, the trained `nnlib.Net`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        net, plan, width = self._load()
        X, first_scores = self._check_training_data(net, X, y)
        classes, indices = _encode_labels(y)
        _check_class_count(net, width, classes)
        units = _assign_units(net, classes, must_be_known=self.epochs == 0)

        is_probability = gives_probabilities(Path(self.folder) / SCRIPT, net, plan.manifest)
        loss = self.loss if _has_loss(plan) else choose_crossentropy(plan, width, is_probability)
        plan = make_plan(net, loss=loss, metrics=[])
        shape = _target_shape(plan)
        scores = ClassScores.of(plan, is_probability)
        scores.check(first_scores)
        targets = units[indices]
        if np.prod(shape) > 1:
            targets = (targets[:, None] == np.arange(width)).astype("float32")
        self._train(net, X, targets.reshape(len(targets), *shape), sample_weight, loss)

        if self.epochs != 0 or not net.classes:
            set_classes(net, _name_labels(classes[np.argsort(units)]))
        self.classes_ = classes
        self._units = units
        self._scores = scores
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return (samples, classes), in the order of `classes_`."""
        rows = self._predict_rows(X)
        return self._scores.to_probabilities(rows)[:, self._units]

    def predict(self, X: Any) -> Array:
        rows = self._predict_rows(X)
        return self.classes_[self._scores.to_columns(rows)[:, self._units].argmax(axis=1)]


class Regressor(RegressorMixin, NetEstimator):  # type: ignore[misc]
    """Trains a copy of the model in `folder` on numbers. Each `fit` starts from the folder's weights, which stay.

    A parameter that is None is the source's. Where that has none, the loss is the squared error and the optimizer Adam.
    With `epochs=0`, `fit` trains nothing. It sets `history_`, and `net_`, the trained `nnlib.Net`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        net, plan, width = self._load()
        X, _ = self._check_training_data(net, X, y)
        y = check_array(y, ensure_2d=False, allow_nd=True, input_name="y")
        loss = self.loss if _has_loss(plan) else "mse"
        shape = _target_shape(make_plan(net, loss=loss, metrics=[]))
        ((output, declared),) = net.outputs.items()
        if np.prod(shape) != width:
            raise ValueError(f"the loss of {output!r} takes classes. Use Classifier, or give loss='mse'")
        if y.size != len(y) * width or (y.ndim > 2 and y.shape[1:] != declared[1:]):
            raise ValueError(f"y has the shape {y.shape}, but output {output!r} is {show_shape(declared)}")
        self._train(net, X, y.reshape(len(y), *shape), sample_weight, loss)
        if self.epochs != 0:
            set_classes(net, [])
        self._sample_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> Array:
        """Return the output as float64, with each sample shaped as in the `y` of `fit`."""
        rows = self._predict_rows(X)
        return rows.reshape(len(rows), *self._sample_shape).astype("float64")


def _check_suitable(manifest: Manifest) -> None:
    """scikit-learn splits and shuffles the samples freely."""
    if reason := find_dependence(manifest):
        raise ValueError(f"in this model {_DEPENDENT}: {reason}")
    if len(manifest.outputs) > 1:
        raise ValueError(f"an estimator has one output. Choose among {list_names(manifest.outputs)} with --outputs")


def _check_edits(net: Net, samples: Any) -> None:
    """The manifest knows nothing of an edit that is not synced."""
    review = review_edits(net)
    if review and review.is_predict_edited:
        raise ValueError("`predict` in model.py was edited, but an estimator trains `forward`. Put the edit there")
    if is_edited_to_mix_samples(net, [samples]):
        raise ValueError(f"as model.py is edited, {_DEPENDENT}")


def _has_loss(plan: Plan) -> bool:
    """One that is unsupported counts too, since no default may stand in for it unasked."""
    is_stated = any(loss.criterion.kind != "penalty" for loss in plan.losses)
    return is_stated or bool(plan.targets) or "loss" in plan.setup.unsupported


def _target_shape(plan: Plan) -> tuple[int, ...]:
    """Return the shape of one sample's target."""
    plan.check_evaluates()
    shapes = target_shapes(plan)
    if len(shapes) != 1:
        raise ValueError(f"the losses take the targets {list(shapes)}, but an estimator has one. Give loss=")
    (shape,) = shapes.values()
    return tuple(size or -1 for size in shape[1:])


def _check_weights(sample_weight: Any, count: int) -> Array:
    weights = check_array(sample_weight, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight")
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but must have ({count},)")
    if not weights.any():
        raise ValueError("every sample's weight is zero, so there is nothing to learn from")
    return weights


def _choose_seed(random_state: Any) -> int:
    """An integer is the seed itself, so that the result is that of `Net.fit` with this seed."""
    generator = check_random_state(random_state)
    return int(random_state) if isinstance(random_state, numbers.Integral) else int(generator.randint(2**31 - 1))


def _encode_labels(y: Any) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's index among them."""
    labels = column_or_1d(y, warn=True)
    given = np.asarray(y)
    if given.dtype == bool:  # scikit-learn makes floats of pandas's nullable booleans
        labels = given.ravel()
    if labels.dtype.kind == "f":
        check_classification_targets(check_array(labels, ensure_2d=False, input_name="y"))
    try:
        if (labels != labels).any():
            raise ValueError("y has a missing label")
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"y has a missing label, or labels that cannot be sorted: {error}") from error


def _check_class_count(net: Net, width: int, classes: Array) -> None:
    ((output, shape),) = net.outputs.items()
    if width not in (1, *shape[1:]):
        raise ValueError(f"output {output!r} is {show_shape(shape)}, which is not one score for each class")
    if len(classes) != max(width, 2):
        found = f"{len(classes):,} {'class' if len(classes) == 1 else 'classes'} ({list_names(classes.tolist())})"
        raise ValueError(
            f"y has {found}, but output {output!r} scores {max(width, 2):,}. Give samples of each, or translate with "
            "a last layer of another size, as in --skip-weights LAYER=CLASSES"
        )


def _name_labels(labels: Array) -> list[str]:
    """A class is the same whether it was read as 2, 2.0, "2" or b"2"."""
    if labels.dtype.kind == "f":
        return [f"{label:.0f}" for label in labels + 0]  # which turns -0.0 into 0.0
    return [label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label) for label in labels]


def _assign_units(net: Net, classes: Array, must_be_known: bool) -> Array:
    """Return each class's place in the output: that of its name if the folder knows all the names, else its rank."""
    names = _name_labels(classes)
    if sorted(names) == sorted(net.classes):
        return np.array([net.classes.index(name) for name in names])
    ranks = np.arange(len(classes))
    if must_be_known and classes.tolist() != ranks.tolist():
        known = f", or its names {list_names(net.classes)}" if net.classes else ""
        raise ValueError(f"with epochs=0, the labels must be the model's classes 0 to {ranks[-1]}{known}")
    return ranks
