"""Keras's optimizers and schedules. Their rules differ between three generations."""

import math
from typing import Any

from nnlib.training.choices import Optimizer, Schedule
from nnlib.training.optimizers import RULES
from translator.common.errors import TranslationError
from translator.keras.config.origins import name_of
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import namesake_warning
from translator.keras.lowering.options import Options
from translator.keras.training import noting
from translator.keras.training.entries import blaming_custom_code, namesake_warnings, not_implemented, options_of

# These change how a step is computed, or matter only beside an option that is refused.
_NO_EFFECT = ("jit_compile", "is_legacy_optimizer", "loss_scale_factor", "ema_momentum", "ema_overwrite_frequency")
_OTHER_OPTIMIZER = "To train by another rule, give optimizer= or --optimizer"
_OTHER_SCHEDULE = "To train by another, give schedule= or --schedule"
_SCHEDULES = ("piecewiseconstantdecay", "exponentialdecay", "inversetimedecay", "polynomialdecay", "cosinedecay")
_ALWAYS_SAVED = {
    "sgd": ["momentum", "nesterov"],
    "adagrad": ["epsilon"],
    "adadelta": ["rho", "epsilon"],
    "rmsprop": ["rho", "epsilon"],
    "adam": ["beta_1", "beta_2", "epsilon"],
}


def read(entry: Any, era: Era, unsupported: dict[str, str], warnings: list[str]) -> Optimizer:
    options = options_of(entry, era)
    if options.kind == "lossscaleoptimizer":  # scaling changes nothing in float32
        warnings += namesake_warnings(entry, "optimizer", _OTHER_OPTIMIZER)
        return read(options.raw("inner_optimizer"), era, unsupported, warnings)
    kind = "adam" if options.kind == "adamw" and not options.has("decay") else options.kind
    if kind not in RULES:
        raise not_implemented(entry)
    settings = _rule(kind, options) | _clipping(options)
    settings["weight_decay"] = options.number("weight_decay", 0.004 if options.kind == "adamw" else 0) or None
    key, decay = "lr" if options.has("lr") else "learning_rate", options.number("decay", 0)
    # A bare name stands for the defaults.
    for lost in (name for name in (key, *_ALWAYS_SAVED[kind]) if isinstance(entry, dict) and not options.has(name)):
        options.warn_of_lost(lost)
    warnings += options.warnings
    if isinstance(rate := options.raw(key, RULES[kind].learning_rate), int | float):
        settings["learning_rate"] = options.number(key, rate)
        settings["schedule"] = Schedule("inverse", gamma=decay) if decay else None
    else:
        with noting(unsupported, "schedule", "The learning rate"):
            if decay:
                raise TranslationError("a schedule together with decay is not implemented")
            settings["learning_rate"], settings["schedule"] = _schedule(rate, era)
            warnings += namesake_warnings(rate, "schedule", _OTHER_SCHEDULE)
    options.ignore(*_NO_EFFECT)
    with blaming_custom_code(entry):
        options.check_all_read()
    if settings["weight_decay"] and (era.version < (2, 9) or options.has("decay")):  # Keras's own had none
        warnings.append(namesake_warning("optimizer", name_of(entry), _OTHER_OPTIMIZER))
    elif isinstance(entry, dict):  # Keras takes a bare name in any case
        warnings += namesake_warnings(entry, "optimizer", _OTHER_OPTIMIZER)
    return Optimizer(kind, **settings)


def _rule(kind: str, options: Options) -> dict[str, Any]:
    def numbers(*names: str) -> dict[str, Any]:
        return {name: options.number(name) for name in names if options.has(name)}

    def flags(*names: str) -> dict[str, Any]:
        return {name: options.flag(name, False) for name in names}

    # Before tf.keras 2.11, and in its legacy optimizers since.
    old = options.era.standalone or options.has("decay")
    match kind:
        case "sgd":
            return numbers("momentum") | flags("nesterov")
        case "adagrad":
            start = options.number("initial_accumulator_value", 0 if options.era.standalone else 0.1)
            return numbers("epsilon") | {"initial_accumulator": start, "epsilon_inside": not old}
        case "rmsprop":
            settings = numbers("rho", "momentum", "epsilon") | flags("centered")
            return settings | {"epsilon_inside": not old or bool(settings.get("momentum"))}
        case "adadelta":
            return numbers("rho", "epsilon")
    return numbers("beta_1", "beta_2", "epsilon") | flags("amsgrad")


def _clipping(options: Options) -> dict[str, float | None]:
    norm, joint, value = (
        max(options.number(key, 0), 0) or None for key in ("clipnorm", "global_clipnorm", "clipvalue")
    )
    if options.era.standalone:
        return {"global_clip_norm": norm, "clip_value": value}
    if value and (norm or joint):
        raise TranslationError("clipvalue together with a norm to clip to is not implemented")
    return {"clip_norm": norm, "global_clip_norm": joint, "clip_value": value}


def _schedule(entry: Any, era: Era) -> tuple[float, Schedule]:
    """Return a base rate, and the factor on it."""
    options = options_of(entry, era)
    if options.kind not in _SCHEDULES:
        raise not_implemented(entry)
    with blaming_custom_code(entry):
        if options.kind == "piecewiseconstantdecay":
            rates = options.array("values").tolist()
            rate, starts = (
                rates[0] or max(rates),
                [math.floor(last) + 1 for last in options.array("boundaries").tolist()],
            )
            schedule = Schedule("piecewise", starts=starts, factors=[_ratio(value, rate) for value in rates])
        else:
            rate, schedule = _decay(options, options.number("initial_learning_rate"), options.number("decay_steps"))
        options.check_all_read()
    return rate, schedule


def _ratio(value: float, base: float) -> float:
    return float(f"{value / base:.12g}")


def _decay(options: Options, rate: float, steps: float) -> tuple[float, Schedule]:
    if options.kind == "polynomialdecay":
        shape = {"power": options.number("power", 1), "cycle": options.flag("cycle", False)}
        return rate, Schedule("polynomial", steps=steps, end=_ratio(options.number("end_learning_rate"), rate), **shape)
    if options.kind == "cosinedecay":
        warmup, schedule = (
            options.number("warmup_steps", 0),
            Schedule("cosine", steps=steps, end=options.number("alpha", 0)),
        )
        if not options.has("warmup_target"):
            return rate, schedule
        target = options.number("warmup_target")
        return target, schedule.changed(warmup_steps=warmup, warmup_start=_ratio(rate, target))
    kind = "exponential" if options.kind == "exponentialdecay" else "inverse"
    return rate, Schedule(
        kind, gamma=options.number("decay_rate"), every=steps, staircase=options.flag("staircase", False)
    )
