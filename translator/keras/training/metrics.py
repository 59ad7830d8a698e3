"""Keras's accuracies. Its other metrics are not computed."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnlib.manifest import Head
from nnlib.training.choices import Loss, Metric
from translator.errors import TranslationError
from translator.keras.era import Era
from translator.keras.nodes import plain
from translator.keras.training import DAMAGE
from translator.keras.training.entries import name_of, options_of

_KINDS = {
    "binaryaccuracy": "binary_accuracy",
    "categoricalaccuracy": "categorical_accuracy",
    "topkcategoricalaccuracy": "categorical_accuracy",
    "sparsecategoricalaccuracy": "accuracy",
    "sparsetopkcategoricalaccuracy": "accuracy",
}


def _entries(value: Any) -> Iterator[Any]:
    value = plain(value)
    if isinstance(value, list) or (isinstance(value, dict) and "class_name" not in value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _entries(item)
    elif value:
        yield value


def _is_left_to_keras(entry: Any) -> bool:
    """tf.keras wraps the word in a class when it saves."""
    if isinstance(entry, dict) and entry["class_name"] == "MeanMetricWrapper":
        name, function = (str(entry["config"].get(key)) for key in ("name", "fn"))
        return function.replace("_", "") in _KINDS and not name.endswith(function)
    return entry in ("acc", "accuracy")


def accuracies(asked: Any, losses: Sequence[Loss], heads: Mapping[str, Head], era: Era) -> list[Metric] | None:
    """Return None, for the usual ones, unless the file names some. A particular kind counts for a lone output only."""
    metrics: list[Metric] = []
    entries, passing_over = [], contextlib.suppress(TranslationError, ValueError, *DAMAGE)
    with passing_over:
        entries = list(_entries(asked))
    for entry in entries:
        with passing_over:
            if _is_left_to_keras(entry):
                found = [_picked(loss, heads[loss.get("of")], era, len(losses) == 1) for loss in losses]
            else:
                found = [_particular(entry, losses[0], era)] if len(losses) == 1 else []
            metrics += [metric for metric in found if metric not in metrics]
    return metrics or None


def _picked(loss: Loss, head: Head, era: Era, alone: bool) -> Metric:
    place = {"of": loss.get("of"), "name": "accuracy" if alone else None}
    if head.shape[-1] == 1 or (loss.kind == "binary_crossentropy" and era.version < (2, 4)):
        return Metric("binary_accuracy", **place)
    kind = "accuracy" if loss.kind.startswith("sparse") else "categorical_accuracy"
    return Metric(kind, **place, **{name: loss.options.get(name) for name in ("axis", "ignore_label")})


def _particular(entry: Any, loss: Loss, era: Era) -> Metric:
    options = options_of(entry, era)
    if options.kind == "meanmetricwrapper":
        return _particular(options.raw("fn"), loss, era)
    kind, place = _KINDS[options.kind], {"of": loss.get("of"), "name": str(options.raw("name", name_of(entry)))}
    if kind == "binary_accuracy":
        return Metric(kind, **place, threshold=options.number("threshold", 0.5))
    if (kind == "accuracy") != loss.kind.startswith("sparse"):
        raise ValueError("it takes other targets than the loss")
    top_k = options.size("k", 5) if "topk" in options.kind else 1
    return Metric(kind, **place, top_k=top_k, ignore_label=loss.options.get("ignore_label"))
