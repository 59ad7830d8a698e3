"""Turns the arguments `sample_weight` and `class_weight` into an array of weights for each target that has any."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, on_host
from nnlib.data import by_name
from nnlib.data.validation import as_real_array
from nnlib.layers.loss_terms import align_weights
from nnlib.training.criteria import target_shape
from nnlib.training.plan import Plan


def match_sample_weights(plan: Plan, sample_weight: Any) -> dict[str, Array]:
    """Take one array for all targets, or a list or a dict that has an array or None for each."""
    if sample_weight is None:
        return {}
    if not plan.targets:
        raise ValueError("sample_weight is for the targets that you give, and this network makes its own")
    if isinstance(sample_weight, Mapping):
        keys = plan.manifest.output_keys
        present = [name for name in plan.targets if any(key in sample_weight for key in keys.spellings(name))]
        present = present or plan.targets  # of which the error then speaks
        values = by_name.select_keys("sample_weight", sample_weight, present, keys, strict=True)
        given = dict(zip(present, values, strict=True))
    elif isinstance(sample_weight, list | tuple) and _is_one_for_each(sample_weight, len(plan.targets)):
        given = dict(zip(plan.targets, sample_weight, strict=True))
    else:
        given = dict.fromkeys(plan.targets, sample_weight)
    arrays = {name: as_real_array("sample_weight", value) for name, value in given.items() if value is not None}
    if any(not weights.ndim for weights in arrays.values()):
        raise ValueError("sample_weight must hold a weight for each sample, not a single number")
    return arrays


def _is_one_for_each(items: list[Any] | tuple[Any, ...], count: int) -> bool:
    return len(items) == count and all(item is None or np.ndim(item) for item in items)


def add_class_weights(
    plan: Plan, targets: Mapping[str, Array], weights: Mapping[str, Array], class_weight: Any
) -> dict[str, Array]:
    """Return `weights` times the weight of each label's class. A class that is left out has the weight 1."""
    losses = [loss for loss in plan.losses if loss.subject in targets]
    if len(targets) != 1 or not losses:
        raise ValueError(f"class_weight needs a single target, not {list(targets)}. Give sample_weight instead")
    name = losses[0].subject
    target = on_host(targets[name])
    shape, classes = target_shape(losses[0]) if losses[0].external_target else (target.shape, None)
    axis = losses[0].criterion.get("axis") or -1
    if not classes and target.ndim > 1 and target.ndim == len(shape) and target.shape[axis] > 1:
        labels = target.argmax(axis)
        classes = target.shape[axis]
    else:
        labels = np.rint(target)
        classes = classes or (2 if "binary" in losses[0].criterion.kind else None)
    _check_class_weight(class_weight, classes)
    by_label = np.ones(labels.shape, "float32")
    for label, weight in class_weight.items():
        by_label[labels == label] = weight
    if name in weights:
        by_label *= align_weights("sample_weight", on_host(weights[name]), by_label.shape)
    return {name: by_label}


def _check_class_weight(class_weight: Any, classes: int | None) -> None:
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight is {class_weight!r:.80}, but must be a dict, as in {{0: 1.0, 1: 3.0}}")
    for label, weight in class_weight.items():
        if not isinstance(label, numbers.Real) or label % 1 or not 0 <= float(label) < (classes or math.inf):
            expected = f"a class from 0 to {classes - 1}" if classes else "a class's number"
            raise ValueError(f"class_weight has the key {label!r}, which is not {expected}")
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(f"class_weight gives the class {label} the weight {weight!r}, not a number of at least 0")
