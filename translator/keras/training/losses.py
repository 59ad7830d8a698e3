"""Keras's losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.common.shapes import Shape
from nnlib.storage.manifest import Head
from nnlib.training.choices import Loss
from nnlib.training.criteria import wired
from nnlib.training.data import target_shape
from translator.common.errors import TranslationError
from translator.keras.config.nodes import plain
from translator.keras.config.origins import Origin, name_of, origin_of
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import stub_for
from translator.keras.lowering.options import Options
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import (
    blaming_custom_code,
    config_of,
    is_wrapper,
    namesake_warnings,
    not_implemented,
    options_of,
    unwrapped,
)
from translator.keras.training.extra_heads import target_shape_of
from translator.keras.training.logits import Route
from translator.plugins.stubs import hint

_KINDS = {
    spelling: kind
    for kind, others in {
        "mean_squared_error": ["mse"],
        "mean_absolute_error": ["mae"],
        "categorical_crossentropy": [],
        "sparse_categorical_crossentropy": [],
        "binary_crossentropy": ["bce"],
        "kl_divergence": ["kld", "kullbackleiblerdivergence"],
        "huber": [],
        "hinge": ["squaredhinge"],
    }.items()
    for spelling in [kind.replace("_", ""), *others]
}
_MEANS = ("auto", "sum_over_batch_size", "mean", "mean_with_sample_weight")


def per_output(value: Any, outputs: Sequence[str]) -> dict[str, Any]:
    """Keras takes one value for all outputs, a list of them, or a dict by name."""
    value = plain(value)
    if isinstance(value, list):
        if len(value) != len(outputs):
            raise TranslationError(f"there are {len(value)} for the {len(outputs)} outputs")
        return dict(zip(outputs, value, strict=True))
    if isinstance(value, dict) and "class_name" not in value:
        if unknown := [name for name in value if name not in outputs]:
            raise TranslationError(f"one is for {unknown[0]!r}, but the outputs are {list(outputs)}")
        return {name: value.get(name) for name in outputs}
    return dict.fromkeys(outputs, value)


@dataclass(frozen=True)
class Judged:
    """An output with its loss."""

    output: str
    head: Head
    loss: Loss
    target_shape: Shape


def read(entry: Any, output: str, head: Head, weight: float, route: Route, context: TrainingContext) -> Judged:
    function = unwrapped(entry)
    if plugin := context.definitions.find(function):
        config, shape = config_of(entry), target_shape_of(plugin, head.shape)
        reduction = _reduction(Options(plugin.name, config, context.era))
        terms = context.heads.trace_loss(plugin, config, output, shape)
        loss = Loss("penalty", of=terms, target=output, linear=1, weight=weight, reduction=reduction)
        return Judged(output, head, loss, shape)
    way_out = hint(stub_for(function, "y_true", "y_pred"))
    origin = origin_of(function)
    if origin is Origin.FOREIGN or (is_wrapper(entry) and origin is not Origin.KERAS):
        maybe = "is" if origin.is_own else "may be"
        raise TranslationError(f"{name_of(function)!r:.80} {maybe} custom code, which is never run. {way_out}")
    options = options_of(entry, context.era)
    kind = _KINDS.get(options.kind)
    # Before Keras had a function `huber`, that was the user's own.
    if not kind or (kind == "huber" and not isinstance(entry, dict) and context.era.version < (2, 3)):
        raise not_implemented(entry, way_out)
    is_class = options.lists("reduction") and not is_wrapper(entry)
    with blaming_custom_code(entry, way_out):
        if kind.endswith("crossentropy") and is_class and not options.has("from_logits"):
            raise options.refusal("from_logits", "true or false")
        loss = Loss(kind, of=output, weight=weight, **_settings(kind, options, head, route))
    (term,) = wired([loss], {output: head}, "loss")  # which checks that it fits its output
    context.warnings += namesake_warnings(entry, "loss", way_out)
    return Judged(output, head, loss, target_shape(term)[0])


def _settings(kind: str, options: Options, head: Head, route: Route) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if kind.endswith("crossentropy"):
        settings = _crossentropy(kind, options, head, route)
    elif kind == "huber":
        settings["delta"] = options.number("delta", 1)
    elif kind == "hinge":
        settings = {"squared": options.kind == "squaredhinge", "zero_is_negative": _follows_tf_keras(options.era)}
    elif kind == "kl_divergence" and head.axis != -1:
        settings["axis"] = -1
    mean_axes = _mean_axes(kind, options, head)
    if (reduction := _reduction(options)) != "mean":
        if not head.shape[1:]:  # Keras then averages along the batch or not, by the target's shape
            raise options.refusal("reduction", "a mean where the output has no axis but the batch")
        settings |= {"reduction": reduction, "mean_axes": mean_axes}
    options.ignore("fn")
    options.check_all_read()
    return settings


def _reduction(options: Options) -> str:
    if options.lists("reduction") and not options.has("reduction"):
        return "none"
    reduction = options.choice("reduction", (*_MEANS, "sum", "none"), "auto")
    return "mean" if reduction in _MEANS else reduction


def _mean_axes(kind: str, options: Options, head: Head) -> tuple[int, ...] | None:
    """Return the axes along which Keras's function averages, before the reduction sees its terms."""
    if "categorical" in kind or kind == "kl_divergence":
        return None
    if kind != "binary_crossentropy":
        return (-1,)
    if options.lists("axis") and not options.has("axis"):
        return tuple(range(len(head.shape)))
    return options.integers("axis", -1)


def check_unreduced(losses: Sequence[Loss], heads: Mapping[str, Head], is_regularized: bool) -> None:
    """Keras adds an unreduced loss to the others cell by cell, which counts those many times over, or fails."""
    shapes = {_unreduced_shape(loss, heads[loss.get("of")]) for loss in losses}
    if len(shapes | ({()} if is_regularized else set())) > 1:
        raise TranslationError(
            "the reduction None beside a regulariser, or a loss of another shape, is not implemented"
        )


def _unreduced_shape(loss: Loss, head: Head) -> Shape:
    shape = head.shape
    if loss.get("reduction") != "none":
        return ()
    if loss.kind == "penalty":
        return shape
    reduced = {axis % len(shape) for axis in loss.get("mean_axes") or [loss.options.get("axis", head.axis)]}
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)


def _follows_tf_keras(era: Era) -> bool:
    return era.tf_keras or era.version >= (2, 3)


def _crossentropy(kind: str, options: Options, head: Head, route: Route) -> dict[str, Any]:
    era, binary = options.era, kind == "binary_crossentropy"
    axis, *others = (-1,) if binary else options.integers("axis", -1)
    if others:
        raise options.refusal("axis", "a single axis")
    settings: dict[str, Any] = {} if binary or axis == head.axis else {"axis": axis}
    as_tf_keras = _follows_tf_keras(era) and not era.theano
    masks_first = era.version >= (3,) and options.has("ignore_class")
    looks_behind = as_tf_keras and era.backend == "tensorflow" and not masks_first
    if looks_behind and (route is Route.THROUGH_NOISE or (route is Route.COPIED and era.version < (2, 5))):
        raise TranslationError(
            f"{kind} has dropout or noise between it and the final activation, where Keras takes the logits or clips "
            "the probabilities, depending on its mode and version"
        )
    sees_activation = looks_behind and route is Route.DIRECT and bool(head.activation)
    finds_logits = sees_activation and head.activation == ("sigmoid" if binary else "softmax") and not settings
    if sees_activation and not finds_logits and era.version >= (2, 4):
        # Keras takes the logits of either activation for those of the one that the loss expects.
        if era.version < (2, 5):
            raise TranslationError(f"TensorFlow 2.3 and 2.4 differ on {kind} after {head.activation}, and write alike")
        settings |= {"from_logits": True, "before_activation": True}
    elif options.flag("from_logits", False):
        # From 2.4 on, Keras notices the activation and looks behind it, even then.
        settings["from_logits"] = None if finds_logits and era.version >= (2, 4) else True
    elif not finds_logits:
        settings["from_logits"] = False
        settings |= {"epsilon": 1e-7} if binary and as_tf_keras and era.version < (3,) else {}
    options.ignore("from_logits")
    smoothing = options.number("label_smoothing", 0)
    if kind.startswith("sparse"):
        if smoothing:
            raise options.refusal("label_smoothing", "0 with sparse labels")
        return settings | {"ignore_label": options.integers("ignore_class")[0] if options.has("ignore_class") else None}
    # These versions spread the smoothing over the last axis's size, whichever axis holds the classes.
    spreads_over_last = era.version < (2, 15) or (3,) <= era.version < (3, 16)
    if smoothing and spreads_over_last and head.shape[axis] != head.shape[-1]:
        raise options.refusal("label_smoothing", f"0 in {era.label} unless the classes lie along the last axis")
    return settings | {"smoothing": smoothing}
