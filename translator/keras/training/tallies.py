"""Reads Keras's metrics that count over a whole epoch, such as AUC. A ValueError says that one is left out."""

from typing import Any

import numpy as np

from nnlib.common import Shape
from nnlib.training import Metric
from translator.keras.lowering.options import Options

_DECISIONS = {
    "precision": "precision",
    "recall": "recall",
    "truepositives": "true_positives",
    "truenegatives": "true_negatives",
    "falsepositives": "false_positives",
    "falsenegatives": "false_negatives",
}
_OVERLAPS = ("iou", "meaniou", "onehotiou", "onehotmeaniou")
TALLY_KINDS = ("rootmeansquarederror", "auc", "binaryiou", *_DECISIONS, *_OVERLAPS)


def read_tally(options: Options, output: Shape) -> Metric:
    if options.kind == "auc":
        return _read_auc(options)
    if options.kind == "binaryiou":
        return Metric(
            "binary_iou",
            threshold=options.number("threshold", 0.5),
            classes=options.integers("target_class_ids", [0, 1]),
        )
    if options.kind in _OVERLAPS:
        return _read_overlap(options, output)
    if options.kind in _DECISIONS:
        settings: dict[str, Any] = {key: _read_optional(options, key) for key in ("top_k", "class_id")}
        if options.has("thresholds"):
            (settings["threshold"],) = options.array("thresholds").ravel().tolist()  # several give several values
        return Metric(_DECISIONS[options.kind], **settings)
    return Metric("root_mean_squared_error")


def _read_optional(options: Options, key: str) -> int | None:
    return options.integers(key)[0] if options.has(key) else None


def _read_auc(options: Options) -> Metric:
    count = options.size("num_thresholds", 200)
    if options.has("thresholds"):  # tf.keras once saved the default ones too
        inner = options.array("thresholds")
        if inner.shape != (count - 2,) or not np.allclose(inner, np.linspace(0, 1, count)[1:-1]):
            raise ValueError("its thresholds are not evenly spaced")
    options.choice("summation_method", ["interpolation"], "interpolation")
    options.ignore("num_labels")
    return Metric(
        "auc",
        thresholds=count,
        precision_recall=options.choice("curve", ("roc", "pr"), "roc") == "pr",
        multi_label=options.flag("multi_label", False),
        from_logits=options.flag("from_logits", False),
    )


def _read_overlap(options: Options, output: Shape) -> Metric:
    is_one_hot = options.kind.startswith("onehot")
    # Keras then truncates the scores to whole numbers, which is of no use.
    if options.flag("sparse_y_pred", not is_one_hot):
        raise ValueError("it takes class numbers from the model")
    (axis,) = options.integers("axis", -1)
    if options.size("num_classes") != output[axis]:
        raise ValueError("it has another number of classes than the output")
    return Metric(
        "mean_iou" if options.flag("sparse_y_true", not is_one_hot) else "categorical_mean_iou",
        axis=axis,
        ignore_label=_read_optional(options, "ignore_class"),
        classes=options.integers("target_class_ids") if options.has("target_class_ids") else None,
    )
