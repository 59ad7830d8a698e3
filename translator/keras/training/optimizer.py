"""Reads Keras's optimizers and learning-rate schedules.

The update rules differ between three generations: standalone Keras, tf.keras's legacy optimizers, and the present ones.
"""

import math
from typing import Any

from nnlib.training import RULES, Optimizer, Schedule
from translator.common.errors import TranslationError
from translator.keras.config.origins import name_of
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import namesake_warning
from translator.keras.lowering.options import Options
from translator.keras.training import record_unsupported
from translator.keras.training.entries import blame_custom_code, namesake_warnings, not_implemented_error, options_of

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
    "adamax": ["beta_1", "beta_2", "epsilon"],
    "nadam": ["beta_1", "beta_2", "epsilon"],
    "lion": ["beta_1", "beta_2"],
    "ftrl": ["learning_rate_power", "initial_accumulator_value"],
}
_FTRL_OPTIONS = {
    "power": "learning_rate_power",
    "initial_accumulator": "initial_accumulator_value",
    "l1": "l1_regularization_strength",
    "l2": "l2_regularization_strength",
    "l2_shrinkage": "l2_shrinkage_regularization_strength",
    "beta": "beta",
}


def find_optimizer_entry(compiled: Any) -> Any:
    """Return the optimizer in the compile settings, which HDF5 and a .keras archive keep under different keys."""
    return (compiled.get("optimizer_config") or compiled.get("optimizer")) if isinstance(compiled, dict) else None


def read_optimizer(entry: Any, era: Era, unsupported: dict[str, str], warnings: list[str]) -> Optimizer:
    options = options_of(entry, era)
    if options.kind in ("lossscaleoptimizer", "lossscaleoptimizerv3"):  # scaling changes nothing in float32
        warnings += namesake_warnings(entry, "optimizer", _OTHER_OPTIMIZER)
        return read_optimizer(options.raw("inner_optimizer"), era, unsupported, warnings)
    kind = "adam" if options.kind == "adamw" and not options.has("decay") else options.kind
    if kind not in RULES:
        raise not_implemented_error(entry)
    settings = _read_rule_options(kind, options) | _read_clipping(options)
    settings["weight_decay"] = options.number("weight_decay", 0.004 if options.kind == "adamw" else 0) or None
    rate_key = "lr" if options.has("lr") else "learning_rate"
    decay = 0 if kind == "nadam" else options.number("decay", 0)  # Nadam's is that of its momentum
    if isinstance(entry, dict):  # a bare name stands for the defaults
        for key in rate_key, *_ALWAYS_SAVED[kind]:
            if not options.has(key):
                options.warn_of_lost(key)
    warnings += options.warnings
    rate = options.raw(rate_key, RULES[kind].learning_rate)
    if isinstance(rate, int | float):
        settings["learning_rate"] = options.number(rate_key, rate)
        settings["schedule"] = Schedule("inverse", gamma=decay) if decay else None
    else:
        with record_unsupported(unsupported, "schedule", "The learning rate"):
            if decay:
                raise TranslationError("a schedule together with decay is not implemented")
            settings["learning_rate"], settings["schedule"] = _read_schedule(rate, era)
            warnings += namesake_warnings(rate, "schedule", _OTHER_SCHEDULE)
    options.ignore(*_NO_EFFECT)
    with blame_custom_code(entry):
        options.check_all_read()
    if settings["weight_decay"] and (era.version < (2, 9) or options.has("decay")):  # Keras's own had none
        warnings.append(namesake_warning("optimizer", name_of(entry), _OTHER_OPTIMIZER))
    elif isinstance(entry, dict):  # Keras takes a bare name in any case
        warnings += namesake_warnings(entry, "optimizer", _OTHER_OPTIMIZER)
    return Optimizer(kind, **settings)


def _is_legacy(options: Options) -> bool:
    """Whether it is from before tf.keras 2.11, or one of its legacy optimizers since."""
    return options.era.standalone or options.has("decay")


def read_sparse_step(entry: Any, era: Era) -> str | None:
    """Return how the file's optimizer, or else that Keras's own, treats the uses of an embedding's rows."""
    if era.standalone or era.backend != "tensorflow":
        return None
    if era.version >= (3,):
        return "each_use"
    config = entry.get("config") if isinstance(entry, dict) else None
    if isinstance(config, dict) and "inner_optimizer" in config:
        return read_sparse_step(config["inner_optimizer"], era)
    is_legacy = era.version < (2, 11) or (isinstance(config, dict) and "decay" in config)
    return "used_rows" if is_legacy else "summed"


def _read_rule_options(kind: str, options: Options) -> dict[str, Any]:
    def numbers(*names: str) -> dict[str, Any]:
        return {name: options.number(name) for name in names if options.has(name)}

    def flags(*names: str) -> dict[str, Any]:
        return {name: options.flag(name, False) for name in names}

    is_legacy = _is_legacy(options)
    match kind:
        case "sgd":
            return numbers("momentum") | flags("nesterov")
        case "adagrad":
            start = options.number("initial_accumulator_value", 0 if options.era.standalone else 0.1)
            return numbers("epsilon") | {"initial_accumulator": start, "epsilon_inside": not is_legacy}
        case "rmsprop":
            settings = numbers("rho", "momentum", "epsilon") | flags("centered")
            return settings | {"epsilon_inside": not is_legacy or bool(settings.get("momentum"))}
        case "adadelta":
            return numbers("rho", "epsilon")
        case "adamax":
            return numbers("beta_1", "beta_2", "epsilon")
        case "nadam":
            key = "decay" if options.has("decay") else "schedule_decay"
            settings = numbers("beta_1", "beta_2", "epsilon")
            return settings | {"schedule_decay": options.number(key, 0.004 if is_legacy else 1)}
        case "lion":
            return numbers("beta_1", "beta_2")
        case "ftrl":
            return {name: options.number(key) for name, key in _FTRL_OPTIONS.items() if options.has(key)}
    return numbers("beta_1", "beta_2", "epsilon") | flags("amsgrad")


def _read_clipping(options: Options) -> dict[str, float | None]:
    def read_limit(key: str) -> float | None:
        limit = options.number(key, 0)
        return limit if limit > 0 else None

    norm = read_limit("clipnorm")
    global_norm = read_limit("global_clipnorm")
    value = read_limit("clipvalue")
    if options.era.standalone:  # whose clipnorm is of all gradients together
        return {"global_clip_norm": norm, "clip_value": value}
    if value and (norm or global_norm):
        raise TranslationError("clipvalue together with a norm to clip to is not implemented")
    return {"clip_norm": norm, "global_clip_norm": global_norm, "clip_value": value}


def _read_schedule(entry: Any, era: Era) -> tuple[float, Schedule]:
    """Return a base rate, and the factor on it."""
    options = options_of(entry, era)
    if options.kind not in _SCHEDULES:
        raise not_implemented_error(entry)
    with blame_custom_code(entry):
        if options.kind == "piecewiseconstantdecay":
            rate, schedule = _read_piecewise_schedule(options)
        else:
            rate, schedule = _read_decay_schedule(options)
        options.check_all_read()
    return rate, schedule


def _ratio(value: float, base: float) -> float:
    """Divide, and round off the noise that would show in the scripts."""
    return float(f"{value / base:.12g}")


def _read_piecewise_schedule(options: Options) -> tuple[float, Schedule]:
    rates = options.array("values").tolist()
    base_rate = rates[0] or max(rates)
    # A boundary is the last step of its piece.
    starts = [math.floor(boundary) + 1 for boundary in options.array("boundaries").tolist()]
    return base_rate, Schedule("piecewise", starts=starts, factors=[_ratio(rate, base_rate) for rate in rates])


def _read_decay_schedule(options: Options) -> tuple[float, Schedule]:
    rate = options.number("initial_learning_rate")
    steps = options.number("decay_steps")
    if options.kind == "polynomialdecay":
        power = options.number("power", 1)
        cycle = options.flag("cycle", False)
        end = _ratio(options.number("end_learning_rate"), rate)
        return rate, Schedule("polynomial", steps=steps, end=end, power=power, cycle=cycle)
    if options.kind == "cosinedecay":
        warmup_steps = options.number("warmup_steps", 0)
        schedule = Schedule("cosine", steps=steps, end=options.number("alpha", 0))
        if not options.has("warmup_target"):
            return rate, schedule
        peak_rate = options.number("warmup_target")
        return peak_rate, schedule.changed(warmup_steps=warmup_steps, warmup_start=_ratio(rate, peak_rate))
    kind = "exponential" if options.kind == "exponentialdecay" else "inverse"
    gamma = options.number("decay_rate")
    return rate, Schedule(kind, gamma=gamma, every=steps, staircase=options.flag("staircase", False))
