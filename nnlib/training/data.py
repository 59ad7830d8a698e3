"""Samples and their targets, checked a piece at a time so that they may be larger than memory."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, as_input, move_to, namespace, on_host
from nnlib.common.dtypes import DType, is_text
from nnlib.common.shapes import Shape, show_shape
from nnlib.data import by_name
from nnlib.data.validation import as_real_array, validate_inputs
from nnlib.datasets.consumer import TargetForm
from nnlib.layers.loss_terms import class_indices, reshape_target
from nnlib.layers.transcription import read_transcripts
from nnlib.storage.manifest import Manifest
from nnlib.training.choices import Loss
from nnlib.training.criteria import BoundCriterion, target_shape
from nnlib.training.plan import Plan
from nnlib.training.sample_weights import match_sample_weights

_PIECE = 2**22
_TARGET_FORMS = {"categorical_crossentropy": "class numbers", "sparse_categorical_crossentropy": "one-hot rows"}


@dataclass(frozen=True)
class Samples:
    inputs: list[Array]
    targets: dict[str, Array]
    input_types: Sequence[DType]
    weights: dict[str, Array] = field(default_factory=dict)
    """The samples' weights, for those targets that have any."""

    def __len__(self) -> int:
        return len(self.inputs[0])

    def count_values(self) -> int:
        return sum(array.size for array in (*self.inputs, *self.targets.values()))

    def select(self, rows: Array | slice) -> "Samples":
        targets = {name: y[rows] for name, y in self.targets.items()}
        weights = {name: w[rows] for name, w in self.weights.items()}
        return Samples([x[rows] for x in self.inputs], targets, self.input_types, weights)

    def to_device(self, xp: Any) -> "Samples":
        """Return them as a script takes them."""
        inputs = [as_input(x, xp, dtype) for x, dtype in zip(self.inputs, self.input_types, strict=True)]
        targets = {name: move_to(y, xp) for name, y in self.targets.items()}
        weights = {name: move_to(w, xp) for name, w in self.weights.items()}
        return Samples(inputs, targets, self.input_types, weights)

    def checksum(self) -> int:
        total = 0
        for array in *self.inputs, *self.targets.values(), *self.weights.values():
            if is_text(array):
                total = zlib.crc32(json.dumps(array.tolist()).encode(), total)
                continue
            for _, chunk in _float32_chunks(array):
                total = zlib.crc32(chunk.data, total)
        return total


def _float32_chunks(array: Array) -> Iterator[tuple[int, Array]]:
    rows = max(1, _PIECE // max(array[0].size, 1))
    for start in range(0, len(array), rows):
        with np.errstate(over="ignore"):
            chunk = np.ascontiguousarray(on_host(array[start : start + rows]), "float32")
        yield start, chunk


def _as_list(what: str, value: Any, names: Sequence[str]) -> list[Any]:
    """Return one value for each of `names`, from a list or a single array."""
    if value is None:
        values = []
    elif isinstance(value, list | tuple) and (len(names) != 1 or (len(value) == 1 and hasattr(value[0], "shape"))):
        values = list(value)
    else:
        values = [value]
    if not names and values:
        raise ValueError("this network makes its own targets, so give it none")
    if len(values) != len(names):
        raise ValueError(f"{what} must hold one array for each of {list(names)}, but holds {len(values)}")
    return values


def _match_inputs(manifest: Manifest, x: Any) -> list[Any]:
    values = by_name.select_inputs(manifest, x)
    if values is None:
        values = _as_list("x", x, list(manifest.inputs))
        by_name.warn_of_input_order(manifest, "Pass x as a dict by name")
    return values


def _match_targets(plan: Plan, y: Any) -> list[Any]:
    keys = plan.manifest.output_keys
    if isinstance(y, Mapping):
        return by_name.select_keys("y", y, plan.targets, keys, strict=True)
    shapes = target_shapes(plan)
    if by_name.is_frame(y) and by_name.goes_by_columns(y, shapes, keys):
        return by_name.select_columns("y", y, shapes, keys)
    values = _as_list("y", y, plan.targets)
    by_name.warn_of_order("The targets", shapes, keys, "Pass them by name, in a dict or a table")
    return values


def make_samples(plan: Plan, x: Any, y: Any = None, sample_weight: Any = None) -> Samples:
    """Validate a caller's inputs, targets and weights against the plan, and return them together."""
    inputs = validate_inputs(plan.manifest, _match_inputs(plan.manifest, x))
    if y is None and plan.targets:
        raise ValueError(f"no targets were given. After the inputs, give one for each of {list(plan.targets)}")
    values = zip(plan.targets, _match_targets(plan, y), strict=True)
    given = {name: as_real_array(f"target {name!r}", value) for name, value in values}
    targets = {name: namespace(target).atleast_1d(target) for name, target in given.items()}
    arrays = {f"input {name!r}": array for name, array in zip(plan.manifest.inputs, inputs, strict=True)}
    arrays |= {f"target {name!r}": array for name, array in targets.items()}
    weights = match_sample_weights(plan, sample_weight)
    arrays |= {f"sample_weight of {name!r}": array for name, array in weights.items()}
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{what} holds {len(array)}" for what, array in arrays.items())
        raise ValueError(f"all arrays must hold equally many samples, but {counts}")
    for name, shape in plan.fitting.targets.items():
        targets[name] = _reshape_target(name, targets[name], shape, "")
    for what, array in arrays.items():
        if not is_text(array):
            _check_values(what, array, np.isfinite, "a finite number")
    check_targets(plan, targets)
    return Samples(inputs, targets, [spec.dtype for spec in plan.manifest.inputs.values()], weights)


def check_targets(plan: Plan, targets: Mapping[str, Array]) -> None:
    """Check those of the plan's targets that are given."""
    for term in plan.losses + plan.validation_losses + plan.metrics:
        if term.external_target and term.external_target.name in targets:
            _check_target(term, term.external_target.name, targets[term.external_target.name])


def _check_values(what: str, array: Array, is_valid: Callable[[Array], Array], wanted: str) -> None:
    for start, chunk in _float32_chunks(array):
        valid = is_valid(chunk)
        if not valid.all():
            place = tuple(np.argwhere(~valid)[0])
            raise ValueError(f"{what} holds {chunk[place]:g} in sample {start + place[0]}, but must hold {wanted}")


def _reshape_target(name: str, target: Array, shape: Shape, advice: str) -> Array:
    """Return `target` in `shape`. Free sizes are left to the loss itself, which meets them before the first update."""
    if None in shape[1:]:
        return target[..., None] if shape[-1] == 1 and target.ndim == len(shape) - 1 else target
    try:
        return reshape_target(target, (len(target), *filter(None, shape[1:])))
    except ValueError:
        raise ValueError(f"target {name!r} must have shape {show_shape(shape)}, not {target.shape}{advice}") from None


def target_shapes(plan: Plan) -> dict[str, Shape]:
    """Return the shape of each target that the plan needs, in their order."""
    terms = plan.validation_losses + plan.losses
    shapes = {term.external_target.name: target_shape(term)[0] for term in terms if term.external_target}
    return {name: plan.fitting.targets.get(name) or shapes[name] for name in plan.targets}


def describe_targets(plan: Plan) -> dict[str, TargetForm]:
    """Return for each target in which form a data set must give its labels."""
    forms = {name: TargetForm(shape, is_sparse=len(shape) == 1) for name, shape in target_shapes(plan).items()}
    for term in plan.validation_losses + plan.losses:
        if term.external_target:
            activation = plan.fitting.heads[term.operands[0].name].activation
            kind = term.criterion.kind
            forms[term.external_target.name] = TargetForm(
                forms[term.external_target.name].shape,
                is_sparse=term.argument_names[-1] != "target",
                classes=target_shape(term)[1],
                ignored=term.criterion.get("ignore_label"),
                is_fraction=activation == "sigmoid" or kind.startswith(("binary", "dice", "tversky")),
                is_distribution=activation == "softmax" or kind.startswith("categorical"),
            )
    return forms


def _check_transcripts(term: BoundCriterion, name: str, target: Array) -> None:
    assert term.operands[0].head
    _, *steps, classes = shape = term.operands[0].head.shape
    if len(steps) != 1 or not classes:
        raise ValueError(f"ctc judges an output of (N, steps, classes), not of {show_shape(shape)}")
    for _, chunk in _float32_chunks(target):
        try:
            read_transcripts(chunk, steps[0], classes, term.criterion.get("blank"))
        except ValueError as error:
            raise ValueError(f"in target {name!r}, {error}") from None


def _check_target(term: BoundCriterion, name: str, target: Array) -> None:
    kind = term.criterion.kind
    if kind == "ctc":
        _check_transcripts(term, name, target)
        return
    if isinstance(term.criterion, Loss) and term.criterion.is_own:  # only tracing can tell what it takes
        return
    ignored = term.criterion.get("ignore_label")
    shape, classes = target_shape(term)
    other = next(sibling for sibling in _TARGET_FORMS if sibling != kind)
    _reshape_target(
        name, target, shape, f". For {_TARGET_FORMS[kind]}, the loss is {other!r}" if kind in _TARGET_FORMS else ""
    )
    is_loss = isinstance(term.criterion, Loss)
    if term.mean_axes(backward=True) and shape[-1] == 1 and 1 < target.ndim == len(shape) - 1:
        raise ValueError(
            f"target {name!r} must have all the axes of {show_shape(shape)}, not the shape {target.shape}. "
            "With this reduction, Keras averages along another axis if one is left out"
        )
    if classes:
        for _, chunk in _float32_chunks(target):
            try:
                class_indices(chunk, classes, ignored)
            except ValueError as error:
                raise ValueError(f"in target {name!r}, {error}") from None
    elif is_loss and kind in ("binary_crossentropy", "binary_focal_crossentropy"):
        _check_values(
            f"target {name!r}", target, lambda y: ((y >= 0) & (y <= 1)) | (y == ignored), "values from 0 to 1"
        )
    elif is_loss and kind in ("categorical_crossentropy", "categorical_focal_crossentropy"):
        _check_values(f"target {name!r}", target, lambda y: y >= 0, "no negative value")
