"""Reads Keras's constraints on weights."""

from collections.abc import Sequence
from typing import Any

from nnlib.training import Constraint
from translator.common.errors import TranslationError
from translator.keras.config.origins import Origin, is_saved_object, origin_of
from translator.keras.training.context import TrainingContext
from translator.keras.training.entries import (
    blame_custom_code,
    custom_code_error,
    namesake_warnings,
    not_implemented_error,
    options_of,
)

_KINDS = {"nonneg": "non_negative", "maxnorm": "max_norm", "minmaxnorm": "min_max_norm", "unitnorm": "unit_norm"}


def read_constraint(entry: Any, axes: Sequence[int] | None, context: TrainingContext) -> Constraint:
    """`axes` has for each axis of Keras's weight that of our parameter, or is None where they do not correspond."""
    if not is_saved_object(entry) or origin_of(entry) is Origin.FOREIGN:
        raise custom_code_error(entry)
    options = options_of(entry, context.era)
    if options.kind not in _KINDS:
        raise not_implemented_error(entry)
    kind = _KINDS[options.kind]
    settings: dict[str, Any] = {}
    with blame_custom_code(entry):
        if kind == "max_norm":
            settings["high"] = options.number("m" if options.has("m") else "max_value")
        elif kind == "min_max_norm":
            keys = {"low": "min_value", "high": "max_value", "rate": "rate"}
            settings = {name: options.number(key) for name, key in keys.items()}
        if kind != "non_negative":
            if axes is None:
                raise TranslationError("a norm of a weight that has lost Keras's layout is not implemented")
            is_whole = options.is_null("axis")
            chosen = range(len(axes)) if is_whole else options.integers("axis")
            if not all(-len(axes) <= axis < len(axes) for axis in chosen):
                raise options.refusal("axis", f"among the weight's {len(axes)} axes")
            settings["axes"] = sorted(axes[axis] for axis in chosen)
        options.check_all_read()
    context.warnings += namesake_warnings(entry, "constraint", "To train without it, name it in ignore= or --ignore")
    return Constraint(kind, **settings)
