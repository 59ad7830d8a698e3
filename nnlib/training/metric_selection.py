"""Decides which metrics are reported, and completes each from the loss on its tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnlib.storage.manifest import Head
from nnlib.training.choices import ACCURACIES, Loss, Metric, keywords
from nnlib.training.criteria import expand_over_outputs

_ACCURACY_OF_LOSS = {
    "categorical_crossentropy": "categorical_accuracy",
    "sparse_categorical_crossentropy": "accuracy",
    "weighted_crossentropy": "accuracy",
    "categorical_focal_crossentropy": "categorical_accuracy",
    "binary_crossentropy": "binary_accuracy",
    "binary_focal_crossentropy": "binary_accuracy",
    "negative_log_likelihood": "accuracy",
    "class_hinge": "accuracy",
}


def default_metrics(losses: Sequence[Loss], heads: Mapping[str, Head]) -> list[Metric]:
    """Return the accuracy that goes with each classification loss."""
    metrics = []
    for loss in losses:
        if loss.kind not in _ACCURACY_OF_LOSS:
            continue
        options = {name: loss.get(name) for name in ("of", "target")}
        if loss.kind.startswith("binary"):
            options["threshold"] = 0 if loss.get("from_logits") and not loss.get("before_activation") else None
        elif "axis" in keywords(loss.function):
            options |= {name: loss.options.get(name) for name in ("axis", "ignore_label")}
        elif set(heads[loss.get("of")].shape[2:]) <= {1}:
            options["axis"] = 1
        else:  # its classes lie along several axes
            continue
        metrics.append(Metric(_ACCURACY_OF_LOSS[loss.kind], **options))
    return metrics


def resolve_metrics(
    metrics: Sequence[Metric | str] | None, losses: Sequence[Loss], heads: Mapping[str, Head], outputs: Sequence[str]
) -> list[Metric]:
    """Return each metric for each of its tensors. The word "accuracy" means the one that goes with the loss."""
    if metrics is None:
        return default_metrics(losses, heads)
    judging = {loss.get("of"): loss for loss in losses if loss.kind not in ("penalty", "contrastive_loss")}
    # A plug-in's loss is a penalty that has its output's name as the target.
    penalized = {loss.get("target") for loss in losses if loss.kind == "penalty"}
    by_plugins = [output for output in outputs if output in penalized]
    resolved = []
    for entry in metrics:
        if entry in ("accuracy", "acc"):
            expanded = default_metrics(losses, heads)
            if not expanded:
                raise ValueError(f"no accuracy goes with this loss. Give an nnlib.Metric of a kind among {ACCURACIES}")
        elif isinstance(entry, Metric | str):
            expanded = _expand_metric(Metric.of(entry), judging, by_plugins, heads, outputs)
        else:
            raise ValueError(f"a metric is {entry!r:.80}, but must be a name, or as in nnlib.Metric('auc', of=OUTPUT)")
        if isinstance(entry, Metric) and entry.kind in (*ACCURACIES, "mean"):  # `bind_criteria` names these
            resolved += expanded
            continue
        name = entry if isinstance(entry, str) else entry.kind
        for metric in expanded:
            prefix = f"{metric.get('of')}_" if max(len(outputs), len(expanded)) > 1 else ""
            resolved.append(metric.changed(name=metric.get("name") or prefix + name))
    return resolved


def _expand_metric(
    metric: Metric,
    judging: Mapping[str, Loss],
    by_plugins: Sequence[str],
    heads: Mapping[str, Head],
    outputs: Sequence[str],
) -> list[Metric]:
    """Return the metric for the tensor that it names, or else for each that a loss judges, with that loss's target."""
    if metric.kind == "mean" or metric.get("target") or not judging:
        return expand_over_outputs([metric], outputs)
    # An accuracy's released keys depend on the number of all outputs.
    if metric.get("of") or (metric.kind in ACCURACIES and set(judging) < set(outputs)):
        return [_add_target(each, judging) for each in expand_over_outputs([metric], outputs)]
    return [
        *(metric.changed(**_inherit_options(metric, loss, heads[of]) | metric.options) for of, loss in judging.items()),
        *(metric.changed(of=output) for output in by_plugins),
    ]


def _add_target(metric: Metric, judging: Mapping[str, Loss]) -> Metric:
    of = metric.get("of")
    return metric.changed(target=judging[of].get("target")) if isinstance(of, str) and of in judging else metric


def _inherit_options(metric: Metric, loss: Loss, head: Head) -> dict[str, Any]:
    options = {"of": loss.get("of"), "target": loss.get("target")}
    if metric.kind in ACCURACIES:
        return options
    offered = {name: loss.options.get(name) for name in ("axis", "ignore_label")}
    if loss.get("from_logits") and not head.activation:
        offered |= {"from_logits": True, "threshold": None if metric.get("top_k") else 0}
    return options | {name: value for name, value in offered.items() if name in keywords(metric.function)}
