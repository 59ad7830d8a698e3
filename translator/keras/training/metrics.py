"""Keras's accuracies, and the metrics that plug-ins define. Any other gets a warning."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.common.shapes import Shape
from nnlib.training.choices import Metric
from translator.common.errors import TranslationError
from translator.keras.config.nodes import plain
from translator.keras.config.origins import name_of, without_package
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import settings_of, stub_for
from translator.keras.training import DAMAGE, PluginError
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import config_of, is_wrapper, namesake_warnings, options_of, unwrapped
from translator.keras.training.losses import Judged
from translator.plugins.stubs import hint

_KINDS = {
    "binaryaccuracy": "binary_accuracy",
    "categoricalaccuracy": "categorical_accuracy",
    "topkcategoricalaccuracy": "categorical_accuracy",
    "sparsecategoricalaccuracy": "accuracy",
    "sparsetopkcategoricalaccuracy": "accuracy",
}
# For each meaning of the word "accuracy", the functions that tf.keras may save for it. A model that is saved before it
# has seen any targets is taken to have one-hot ones.
_SAVED_PICKS = {
    "binary_accuracy": ("binary_accuracy",),
    "categorical_accuracy": ("categorical_accuracy",),
    "accuracy": ("sparse_categorical_accuracy", "categorical_accuracy"),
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
    requests = _asked(compiled, outputs, context.era) if judged else []
    metrics: list[Metric] = []
    left_out = []
    uses: Counter[str] = Counter()
    computed: Counter[str] = Counter()
    for asked, name in zip(requests, _names(requests, judged, context.era), strict=True):
        if asked.weighted and name in uses:  # without sample weights, only the name differs
            name = re.sub(f"^({re.escape(asked.output)}_)?", r"\g<0>weighted_", name)
        repeats = uses[name]
        uses[name] += 1
        numbered = f"{name}_{repeats}" if repeats else name
        try:
            metric = _metric(asked.entry, judged[asked.output], context)
        except PluginError:
            raise
        except _UNREADABLE:
            left_out.append(name)
            continue
        metrics.append(metric.changed(name=numbered))
        # The first release told repeated names apart by underscores, and programs may read those keys.
        if computed[name] and len(judged) == 1 and not asked.weighted:
            metrics.append(metric.changed(name=name + "_" * computed[name]))
        computed[name] += 1
    if left_out:
        context.warnings.append(not_computed(left_out))
    if metrics:
        return metrics
    # The usual accuracy must not pass for one that is left out.
    return () if any(name.lower().endswith(("acc", "accuracy")) for name in left_out) else None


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


def _names(requests: Sequence[_Asked], judged: Mapping[str, Judged], era: Era) -> list[str]:
    """Name each metric as Keras does, but for "acc", which becomes "accuracy" unless another metric has that name."""
    has_prefix = len(judged) > 1
    saved_names = [_saved_name(asked, has_prefix) for asked in requests]
    names = list(saved_names)
    for i, asked in enumerate(requests):
        with contextlib.suppress(*_UNREADABLE):
            usual = _with_prefix("accuracy", asked.output) if has_prefix else "accuracy"
            if usual not in saved_names and _is_left_to_keras(asked.entry, judged[asked.output], era):
                names[i] = usual
    return names


def _saved_name(asked: _Asked, has_prefix: bool) -> str:
    try:
        name = str(settings_of(asked.entry).get("name") or without_package(name_of(asked.entry)))
    except _UNREADABLE:
        return "a damaged one"
    return _with_prefix(name, asked.output) if has_prefix else name


def _with_prefix(name: str, output: str) -> str:
    """tf.keras's HDF5 has the names as they are reported, with the output's already in front."""
    return name if name.startswith(f"{output}_") else f"{output}_{name}"


def _is_left_to_keras(entry: Any, judged: Judged, era: Era) -> bool:
    """Whether it is the word "accuracy". tf.keras saves that as a wrapper around the function that it picked."""
    if not is_wrapper(entry):
        return isinstance(entry, str) and entry.lower() in ("acc", "accuracy")
    name, function = str(settings_of(entry).get("name")), str(unwrapped(entry))
    is_the_word = re.search(r"(^|_)acc(uracy)?$", name.lower()) and not name.endswith(function)
    if not is_the_word or not set(settings_of(entry)) <= {"name", "dtype", "fn"}:
        return False
    return function in _SAVED_PICKS[_picked(judged, era)]


def _metric(entry: Any, judged: Judged, context: TrainingContext) -> Metric:
    output, era = judged.output, context.era
    is_word = _is_left_to_keras(entry, judged, era)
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
