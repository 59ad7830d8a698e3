"""Reads Keras's losses, and the losses that plug-ins define."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nnlib.common import Shape
from nnlib.storage import Head
from nnlib.training import Loss, bind_criteria, target_shape
from translator.common.errors import TranslationError
from translator.keras.config.nodes import unwrap_objects
from translator.keras.config.origins import Origin, origin_of
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import stub_for
from translator.keras.lowering.options import Options
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import (
    blame_custom_code,
    config_of,
    custom_code_error,
    is_wrapper,
    namesake_warnings,
    not_implemented_error,
    options_of,
    unwrap_function,
)
from translator.keras.training.extra_heads import target_shape_of
from translator.keras.training.logits import Route
from translator.plugins.stubs import hint

_KINDS = {
    "meansquarederror": "mean_squared_error",
    "mse": "mean_squared_error",
    "meanabsoluteerror": "mean_absolute_error",
    "mae": "mean_absolute_error",
    "categoricalcrossentropy": "categorical_crossentropy",
    "sparsecategoricalcrossentropy": "sparse_categorical_crossentropy",
    "binarycrossentropy": "binary_crossentropy",
    "bce": "binary_crossentropy",
    "kldivergence": "kl_divergence",
    "kld": "kl_divergence",
    "kullbackleiblerdivergence": "kl_divergence",
    "huber": "huber",
    "hinge": "hinge",
    "squaredhinge": "hinge",
    "meanabsolutepercentageerror": "mean_absolute_percentage_error",
    "mape": "mean_absolute_percentage_error",
    "meansquaredlogarithmicerror": "mean_squared_logarithmic_error",
    "msle": "mean_squared_logarithmic_error",
    "logcosh": "log_cosh",
    "poisson": "poisson",
    "cosinesimilarity": "cosine_similarity",
    "cosineproximity": "cosine_similarity",
    "cosine": "cosine_similarity",
    "binaryfocalcrossentropy": "binary_focal_crossentropy",
    "categoricalfocalcrossentropy": "categorical_focal_crossentropy",
    "dice": "dice",
    "tversky": "tversky",
    "ctc": "ctc",
}
# In an older file, the name is that of the user's own function.
_FIRST_VERSIONS = {
    "binary_focal_crossentropy": (2, 8),
    "categorical_focal_crossentropy": (2, 13),
    "ctc": (3,),
    "dice": (3, 1),
    "tversky": (3, 2),
}
OFTEN_OWN = ("dice", "tversky", "ctc")
_MEAN_REDUCTIONS = ("auto", "sum_over_batch_size", "mean", "mean_with_sample_weight")


def assign_to_outputs(value: Any, outputs: Sequence[str]) -> dict[str, Any]:
    """Return each output's value. Keras takes one value for all outputs, a list of them, or a dict by name."""
    value = unwrap_objects(value)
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
class OutputLoss:
    """An output with its loss."""

    output: str
    head: Head
    loss: Loss
    target_shape: Shape
    route: Route


def read_loss(entry: Any, output: str, head: Head, weight: float, route: Route, context: TrainingContext) -> OutputLoss:
    function = unwrap_function(entry)
    if plugin := context.function_plugins.find(function):
        config = config_of(entry)
        shape = target_shape_of(plugin, head.shape)
        reduction = _read_reduction(Options(plugin.name, config, context.era))
        terms = context.heads.trace_loss(plugin, config, output, shape)
        loss = Loss("penalty", of=terms, target=output, linear=1, weight=weight, **reduction)
        return OutputLoss(output, head, loss, shape, route)
    way_out = hint(stub_for(function, "y_true", "y_pred"))
    origin = origin_of(function)
    if origin is Origin.FOREIGN or (is_wrapper(entry) and origin is not Origin.KERAS):
        raise custom_code_error(entry, way_out, is_certain=origin.is_own)
    options = options_of(entry, context.era)
    kind = find_loss_kind(entry, options)
    if not kind:
        raise not_implemented_error(entry, way_out)
    is_class = options.lists("reduction") and not is_wrapper(entry)
    with blame_custom_code(entry, way_out):
        if kind.endswith("crossentropy") and is_class and not options.has("from_logits"):
            raise options.refusal("from_logits", "true or false")
        loss = Loss(kind, of=output, weight=weight, **read_settings(kind, options, head, route))
    (bound,) = bind_criteria([loss], {output: head}, "loss")  # which checks that it fits its output
    warnings = namesake_warnings(entry, "loss", way_out)
    if kind in OFTEN_OWN and not isinstance(function, dict) and not warnings:
        warnings = [f"The file does not show whether the loss {kind!r} is Keras's own, which is used. {way_out}"]
    context.warnings += warnings
    return OutputLoss(output, head, loss, target_shape(bound)[0], route)


def find_loss_kind(entry: Any, options: Options) -> str | None:
    """Return the kind of a loss that the file's Keras had, with the meaning that it has today."""
    era = options.era
    kind = _KINDS.get(options.kind)
    if not kind or era.version < _FIRST_VERSIONS.get(kind, ()):
        return None
    if kind == "huber" and not isinstance(entry, dict) and era.version < (2, 3):  # there was only the class
        return None
    # Keras before 2.0.9 took a mean for the sum, and early TensorFlows, which all write one version, differ in sign.
    if kind == "cosine_similarity" and era.version < ((2, 0, 9) if era.standalone else (2, 3)):
        return None
    return kind


def read_settings(kind: str, options: Options, head: Head, route: Route) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if "focal" in kind:
        settings = _read_focal(kind, options, head, route)
    elif kind in ("dice", "tversky"):
        settings = {name: options.number(name, 0.5) for name in ("alpha", "beta") if kind == "tversky"}
        settings["axes"] = options.integers("axis") if options.has("axis") else None
    elif kind == "cosine_similarity":
        (settings["axis"],) = options.integers("axis", -1)
        settings["epsilon"] = None if options.era.version >= (3,) else 1e-6
    elif kind.endswith("crossentropy"):
        settings = _read_crossentropy(kind, options, head, route)
    elif kind == "huber":
        settings["delta"] = options.number("delta", 1)
    elif kind == "hinge":
        settings = {"squared": options.kind == "squaredhinge", "zero_is_negative": _follows_tf_keras(options.era)}
    elif kind == "kl_divergence" and head.axis != -1:
        settings["axis"] = -1
    mean_axes = _read_mean_axes(kind, options, head)
    reduction = _read_reduction(options)
    if reduction != {"reduction": "mean"}:
        # Keras then averages along the batch or not, by the target's shape.
        if not head.shape[1:] and "over_weights" not in reduction:
            raise options.refusal("reduction", "a mean where the output has no axis but the batch")
        settings |= reduction | {"mean_axes": mean_axes}
    options.ignore("fn")
    options.check_all_read()
    return settings


def _read_reduction(options: Options) -> dict[str, Any]:
    if options.is_null("reduction"):
        return {"reduction": "none"}
    reduction = options.choice("reduction", (*_MEAN_REDUCTIONS, "sum", "none"), "auto")
    if reduction == "mean_with_sample_weight":
        return {"reduction": "mean", "over_weights": True}
    return {"reduction": "mean" if reduction in _MEAN_REDUCTIONS else reduction}


def _read_mean_axes(kind: str, options: Options, head: Head) -> tuple[int, ...] | None:
    """Return the axes along which Keras's function averages, before the reduction sees its terms."""
    if "categorical" in kind or kind in ("kl_divergence", "cosine_similarity", "dice", "tversky", "ctc"):
        return None
    if not kind.startswith("binary"):
        return (-1,)
    if options.is_null("axis"):
        return tuple(range(len(head.shape)))
    return options.integers("axis", -1)


def check_unreduced(losses: Sequence[Loss], heads: Mapping[str, Head], is_regularized: bool) -> None:
    """Refuse a loss without a reduction beside a term of another shape.

    Keras adds them cell by cell, which counts the smaller one many times over, or fails.
    """
    if _differ_in_shape(losses, heads, is_regularized):
        raise TranslationError(
            "the reduction None beside a regulariser, or a loss of another shape, is not implemented"
        )


def check_added_shapes(losses: Sequence[Loss], heads: Mapping[str, Head], is_regularized: bool) -> None:
    """Refuse the same for the terms of `add_loss`, which tf.keras does not reduce."""
    if _differ_in_shape(losses, heads, is_regularized):
        raise TranslationError(
            "it has another shape than a loss or regulariser beside it, where tf.keras fails or counts one of them "
            "many times over. Reduce it to one number"
        )


def _differ_in_shape(losses: Sequence[Loss], heads: Mapping[str, Head], is_regularized: bool) -> bool:
    shapes = {_unreduced_shape(loss, heads[loss.get("of")]) for loss in losses}
    return len(shapes | {()} if is_regularized else shapes) > 1


def _unreduced_shape(loss: Loss, head: Head) -> Shape:
    shape = head.shape
    if loss.get("reduction") != "none":
        return ()
    if loss.kind == "penalty":
        return shape
    if loss.kind == "ctc":
        return shape[:1]
    whole = range(len(shape)) if loss.kind in ("dice", "tversky") else [loss.options.get("axis", head.axis)]
    reduced = {axis % len(shape) for axis in loss.get("mean_axes") or loss.get("axes") or whole}
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)


def _follows_tf_keras(era: Era) -> bool:
    return era.tf_keras or era.version >= (2, 3)


def _read_crossentropy(kind: str, options: Options, head: Head, route: Route) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    axis = -1
    if kind != "binary_crossentropy":
        axis, *other_axes = options.integers("axis", -1)
        if other_axes:
            raise options.refusal("axis", "a single axis")
        if axis != head.axis:
            settings["axis"] = axis
    settings |= _read_logit_settings(kind, options, head, route, axes_agree="axis" not in settings)

    smoothing = options.number("label_smoothing", 0)
    if kind.startswith("sparse"):
        if smoothing:
            raise options.refusal("label_smoothing", "0 with sparse labels")
        ignored = options.integers("ignore_class")[0] if options.has("ignore_class") else None
        return settings | {"ignore_label": ignored}
    # These versions spread the smoothing over the last axis's size, whichever axis holds the classes.
    era = options.era
    spreads_over_last = era.version < (2, 15) or (3,) <= era.version < (3, 16)
    if smoothing and spreads_over_last and head.shape[axis] != head.shape[-1]:
        raise options.refusal("label_smoothing", f"0 in {era.label} unless the classes lie along the last axis")
    return settings | {"smoothing": smoothing}


def _read_focal(kind: str, options: Options, head: Head, route: Route) -> dict[str, Any]:
    from_logits = options.flag("from_logits", False)
    settings = _read_crossentropy(kind.replace("_focal", ""), options, head, route)
    # The versions then apply a second activation, or skip the first, each in its own way.
    if settings.get("before_activation") or (from_logits and head.activation):
        raise TranslationError(f"{kind} that takes a final {head.activation} for logits is not implemented")
    settings["gamma"] = options.number("gamma", 2)
    if kind.startswith("categorical"):
        return settings | {"from_logits": from_logits, "class_weights": options.array("alpha", 0.25).ravel().tolist()}
    alpha = options.number("alpha", 0.25)
    return settings | {"alpha": alpha if options.flag("apply_class_balancing", False) else None}


def _read_logit_settings(kind: str, options: Options, head: Head, route: Route, axes_agree: bool) -> dict[str, Any]:
    """Return the settings that say whether a cross-entropy reads logits, or clips probabilities.

    On TensorFlow, Keras looks for the logits behind a final softmax or sigmoid, in some versions whatever
    `from_logits` says. With no setting, nnlib does so too.
    """
    era = options.era
    is_binary = kind == "binary_crossentropy"
    follows_tf_keras = _follows_tf_keras(era) and not era.theano
    masks_first = era.version >= (3,) and options.has("ignore_class")
    looks_for_logits = follows_tf_keras and era.backend == "tensorflow" and not masks_first
    is_uncertain = route is Route.THROUGH_NOISE or (route is Route.COPIED and era.version < (2, 5))
    if looks_for_logits and is_uncertain:
        raise TranslationError(
            f"{kind} has dropout or noise between it and the final activation, where Keras takes the logits or clips "
            "the probabilities, depending on its mode and version"
        )
    sees_activation = looks_for_logits and route is Route.DIRECT and bool(head.activation)
    finds_logits = sees_activation and head.activation == ("sigmoid" if is_binary else "softmax") and axes_agree
    options.ignore("from_logits")
    if sees_activation and not finds_logits and era.version >= (2, 4):
        # Keras takes the logits of either activation for those of the one that the loss expects.
        if era.version < (2, 5):
            raise TranslationError(f"TensorFlow 2.3 and 2.4 differ on {kind} after {head.activation}, and write alike")
        return {"from_logits": True, "before_activation": True}
    if options.flag("from_logits", False):
        # From 2.4 on, Keras notices the activation and looks behind it, even then.
        return {} if finds_logits and era.version >= (2, 4) else {"from_logits": True}
    if finds_logits:
        return {}
    if is_binary and follows_tf_keras and era.version < (3,):
        return {"from_logits": False, "epsilon": 1e-7}
    return {"from_logits": False}
