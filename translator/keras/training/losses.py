"""Keras's losses."""

from collections.abc import Sequence
from typing import Any

from nnlib.manifest import Head
from nnlib.training.choices import Loss
from translator.errors import TranslationError
from translator.keras.era import Era
from translator.keras.nodes import plain
from translator.keras.options import Options
from translator.keras.training.entries import not_implemented, options_of
from translator.keras.training.logits import Route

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


def read(entry: Any, output: str, head: Head, weight: float, era: Era, route: Route) -> Loss:
    options = options_of(entry, era)
    kind = _KINDS.get(options.kind)
    # Before Keras had a function `huber`, that was the user's own.
    if not kind or (kind == "huber" and not isinstance(entry, dict) and era.version < (2, 3)):
        raise not_implemented(entry)
    settings: dict[str, Any] = {}
    if kind.endswith("crossentropy"):
        if options.lists("reduction") and not options.has("from_logits"):
            raise options.refusal("from_logits", "true or false")
        settings = _crossentropy(kind, options, head, route)
    elif kind == "huber":
        settings["delta"] = options.number("delta", 1)
    elif kind == "hinge":
        settings = {"squared": options.kind == "squaredhinge", "zero_is_negative": _follows_tf_keras(era)}
    elif kind == "kl_divergence" and head.axis != -1:
        settings["axis"] = -1
    if options.choice("reduction", (*_MEANS, "sum"), "auto") == "sum":
        settings["reduction"] = "sum"
        if "categorical" not in kind and kind != "kl_divergence":  # it still averages the last axis
            if head.shape[-1] is None:
                raise options.refusal("reduction", "a mean where the last size is free")
            weight /= head.shape[-1]
    options.ignore("fn")
    options.check_all_read()
    return Loss(kind, of=output, weight=weight, **settings)


def _follows_tf_keras(era: Era) -> bool:
    return era.tf_keras or era.version >= (2, 3)


def _crossentropy(kind: str, options: Options, head: Head, route: Route) -> dict[str, Any]:
    era, binary, (axis,) = options.era, kind == "binary_crossentropy", options.integers("axis", -1)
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
    return settings | {"smoothing": smoothing}
