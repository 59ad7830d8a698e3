"""Keras's accuracies, and the metrics that plug-ins define. Any other gets a warning."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.common.shapes import Shape
from nnlib.training.choices import Metric
from translator.common.errors import TranslationError
from translator.keras.config.nodes import plain
from translator.keras.config.origins import name_of, without_package
from translator.keras.files.era import Era
from translator.keras.lowering.definitions import settings_of, stub_for
from translator.keras.training import DAMAGE, PluginError
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import config_of, folded, is_wrapper, namesake_warnings, options_of, unwrapped
from translator.keras.training.losses import Judged
from translator.plugins.stubs import hint

_KINDS = {
    "binaryaccuracy": "binary_accuracy",
    "categoricalaccuracy": "categorical_accuracy",
    "topkcategoricalaccuracy": "categorical_accuracy",
    "sparsecategoricalaccuracy": "accuracy",
    "sparsetopkcategoricalaccuracy": "accuracy",
}
_UNREADABLE = TranslationError, ValueError, *DAMAGE


@dataclass(frozen=True)
class _Asked:
    output: str
    entry: Any
    weighted: bool


def _is_structure(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and "class_name" not in value)


def _entries(value: Any) -> Iterator[Any]:
    if _is_structure(value := plain(value)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _entries(item)
    elif value:
        yield value


def _per_output(value: Any, outputs: Sequence[str], era: Era) -> dict[str, Any]:
    """Before Keras 3, a flat list is for every output. In Keras 3 it has an item for each."""
    value = plain(value)
    if isinstance(value, dict) and _is_structure(value) and set(value) <= set(outputs):
        return value
    is_one_each = isinstance(value, list) and len(value) == len(outputs)
    if is_one_each and (era.version >= (3,) or any(_is_structure(plain(item)) for item in value)):
        return dict(zip(outputs, value, strict=True))
    return dict.fromkeys(outputs, value)


def read(
    compiled: Mapping[str, Any], outputs: Sequence[str], judged: Mapping[str, Judged], context: TrainingContext
) -> Sequence[Metric] | None:
    """`judged` has those of the source's `outputs` that have a loss. Return None for the usual metrics."""
    metrics: dict[str, Metric] = {}
    left_out = []
    for asked in _asked(compiled, outputs, context.era) if judged else ():
        name = "a damaged one"
        try:
            name = _name(asked, len(judged) > 1)
            metric = _metric(asked.entry, judged[asked.output], context)
        except PluginError:
            raise
        except _UNREADABLE:
            left_out.append(name)
            continue
        if asked.weighted and name in metrics:  # without sample weights, only the name differs
            name = re.sub(f"^({re.escape(asked.output)}_)?", r"\g<0>weighted_", name)
        metrics.setdefault(name, metric.changed(name=name))
    if left_out:
        context.warnings.append(not_computed(left_out))
    # The usual accuracy must not pass for one that is left out.
    return list(metrics.values()) or (() if any(name.endswith("accuracy") for name in left_out) else None)


def not_computed(names: Sequence[str]) -> str:
    listed = ", ".join(f"{name!r:.80}" for name in dict.fromkeys(names))
    return f"Training and evaluation do not compute these of the file's metrics: {listed}"


def _asked(compiled: Mapping[str, Any], outputs: Sequence[str], era: Era) -> list[_Asked]:
    try:
        return [
            _Asked(output, entry, key == "weighted_metrics")
            for key in ("metrics", "weighted_metrics")
            for output, value in _per_output(compiled.get(key), outputs, era).items()
            for entry in _entries(value)
        ]
    except DAMAGE:
        return [_Asked("", {}, False)]


def _name(asked: _Asked, has_prefix: bool) -> str:
    """tf.keras's HDF5 has the names as they are reported, with the output's in front."""
    name = str(settings_of(asked.entry).get("name") or without_package(name_of(asked.entry)))
    if _is_left_to_keras(asked.entry):
        name = "accuracy"
    return f"{asked.output}_{name}" if has_prefix and not name.startswith(f"{asked.output}_") else name


def _is_left_to_keras(entry: Any) -> bool:
    """Whether it is the word "accuracy", which tf.keras wraps in a class when it saves."""
    if is_wrapper(entry):
        name, function = str(settings_of(entry).get("name")), str(unwrapped(entry))
        is_the_word = re.search(r"(^|_)acc(uracy)?$", name.lower()) and not name.endswith(function)
        return folded(function) in _KINDS and bool(is_the_word) and set(settings_of(entry)) <= {"name", "dtype", "fn"}
    return isinstance(entry, str) and entry.lower() in ("acc", "accuracy")


def _metric(entry: Any, judged: Judged, context: TrainingContext) -> Metric:
    output, era = judged.output, context.era
    is_word = _is_left_to_keras(entry)
    if plugin := context.definitions.find("accuracy" if is_word else unwrapped(entry)):
        shape = judged.target_shape if plugin.target_shape is None else (None, *plugin.target_shape)
        return Metric("mean", of=context.heads.trace_metric(plugin, config_of(entry), output, shape))
    if is_word:
        return _accuracy(_picked(judged, era), judged)
    options = options_of(entry, era)
    kind = _KINDS[options.kind]
    if kind == "binary_accuracy":
        metric = _accuracy(kind, judged).changed(threshold=options.number("threshold", 0.5))
    else:
        metric = _accuracy(kind, judged).changed(top_k=options.size("k", 5) if "topk" in options.kind else 1)
    options.ignore("fn")
    options.check_all_read()
    context.warnings += namesake_warnings(entry, "metric", hint(stub_for(unwrapped(entry), "y_true", "y_pred")))
    return metric


def _picked(judged: Judged, era: Era) -> str:
    """Return what "accuracy" means. TensorFlow 2.2 began to go by the shapes alone, and no longer by the loss."""
    by_loss = era.standalone or era.version < (2, 3)
    if judged.head.shape[-1] == 1 or (by_loss and judged.loss.kind == "binary_crossentropy"):
        return "binary_accuracy"
    return "categorical_accuracy" if _fits(judged.target_shape, judged.head.shape) else "accuracy"


def _fits(target: Shape, wanted: Shape) -> bool:
    return [size for size in target if size != 1] == [size for size in wanted if size != 1]


def _accuracy(kind: str, judged: Judged) -> Metric:
    """Keras's accuracies look along the last axis and count every position, whatever the loss's options are."""
    shape = judged.head.shape
    if not _fits(judged.target_shape, shape[:-1] if kind == "accuracy" else shape):
        raise ValueError("it takes other targets than the loss")
    if kind == "binary_accuracy":
        return Metric(kind, of=judged.output)
    if not shape[1:]:
        raise ValueError("it would look along the batch")
    metric = Metric(kind, of=judged.output, axis=None if judged.head.axis == -1 else -1)
    ignored = judged.loss.options.get("ignore_label")
    if kind == "accuracy" and ignored is not None and not 0 <= ignored < (shape[-1] or ignored + 1):
        return Metric("overall_accuracy", **metric.options, ignore_label=ignored)  # which no answer can match
    return metric
