"""The training set-up that a model's script states, and how the arguments of `fit` override it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnlib.data.sources import DataLayer
from nnlib.training.choices import Constraint, Loss, Metric, Optimizer, Schedule

_AnyLoss = Loss | str | Callable[..., Any]
Losses = _AnyLoss | Sequence[_AnyLoss | None] | Mapping[str, _AnyLoss | None]
Metrics = Metric | str | Sequence[Metric | str]
MEANS_OVER = ("unmasked", "all", "nonzero")

_WAYS_OUT = {
    "loss": "Give another with loss= or --loss",
    "optimizer": "Give another with optimizer= or --optimizer",
    "schedule": "Give another with schedule= or --schedule, or a fixed rate with learning_rate= or --learning-rate",
}


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a model is trained.

    A name in these fields is a parameter's or a layer's, and may hold the wildcards * and ?.
    """

    optimizer: Optimizer | None = None
    losses: Sequence[Loss] = ()
    validation_losses: Sequence[Loss] | None = None
    """What `evaluate` reports, where that is not `losses`."""
    metrics: Sequence[Metric | str] | None = None
    """By default, the accuracy that goes with each cross-entropy."""
    masks: Mapping[str, str] = field(default_factory=dict)
    """For each output that has a mask, the tensor that is 0 at the steps which losses and metrics leave out."""
    mean_over: str = "unmasked"
    """What a mean loss counts: the unmasked terms, all terms, or only the share of the unmasked that has a weight."""
    batch_size: int = 32
    iter_size: int = 1
    """How many batches one step averages."""
    steps: int | None = None
    """How long `fit` runs if it is not given `epochs`."""
    frozen: Sequence[str] = ()
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    l1: Mapping[str, float] = field(default_factory=dict)
    l2: Mapping[str, float] = field(default_factory=dict)
    """These two add factor * sum(abs(w)) and factor * sum(w ** 2) to the loss."""
    penalize_frozen: bool = True
    decay: float = 0.0
    """Caffe's weight decay: decay * w joins the gradient after clipping, and the loss does not show it."""
    decay_by_sign: bool = False
    decay_factors: Mapping[str, float] = field(default_factory=dict)
    constraints: Mapping[str, Constraint] = field(default_factory=dict)
    sparse_steps: Mapping[str, str] = field(default_factory=dict)
    """For each embedding, how the optimizer treats the uses of its rows: "each_use", "summed" or "used_rows"."""
    data_layers: Sequence[DataLayer] = ()
    """What `fit` and `evaluate` read when they are given no data."""
    test_interval: int | None = None
    test_iter: int | None = None
    test_initialization: bool = True
    """These three are the solver's: after how many steps the TEST layers give how many batches, and also at first."""
    unsupported: Mapping[str, str] = field(default_factory=dict)
    """The source's settings that cannot be honoured, each with the reason. `fit` refuses while one stands."""


def apply_overrides(
    setup: Training,
    outputs: Sequence[str],
    *,
    loss: Losses | None = None,
    optimizer: Optimizer | str | None = None,
    learning_rate: float | None = None,
    schedule: Schedule | str | None = None,
    metrics: Metrics | None = None,
    ignore: Sequence[str] = (),
    **fields: Any,
) -> Training:
    """Return the set-up with those arguments that are not None, and without the unsupported settings they replace."""
    fields = {name: value for name, value in fields.items() if value is not None}
    ignore = [ignore] if isinstance(ignore, str) else ignore
    setup = _drop_settings(setup, ignore)
    resolved = set(ignore)
    if loss is not None:
        # A penalty with a target is an output's own loss, which the network computes.
        penalties = [entry for entry in setup.losses if entry.kind == "penalty" and not entry.get("target")]
        fields |= {
            "losses": [*_losses_per_output(loss, outputs), *penalties],
            "validation_losses": None,
            "metrics": None,
        }
        resolved.add("loss")
    if metrics is not None:
        fields["metrics"] = list(metrics) if isinstance(metrics, list | tuple) else [metrics]
    chosen = setup.optimizer
    if optimizer is not None:
        chosen = Optimizer.of(optimizer)
        resolved |= {"optimizer", "schedule"}
    for name, value in {"learning_rate": learning_rate, "schedule": schedule}.items():
        if chosen and value is not None:
            chosen = chosen.changed(**{name: value})
            resolved.add("schedule")
    unsupported = {name: reason for name, reason in setup.unsupported.items() if name not in resolved}
    setup = replace(setup, optimizer=chosen, unsupported=unsupported, **fields)
    for name in "batch_size", "iter_size":
        check_count(name, getattr(setup, name))
    return setup


def _drop_settings(setup: Training, names: Sequence[str]) -> Training:
    """Return the set-up without the masks, constraints and sparse steps in `names`. Any other must be unsupported."""
    mask_names = {output: f"{output}_masked_loss" for output in setup.masks}
    constraint_names = {param: each.get("name") or f"{param}_constraint" for param, each in setup.constraints.items()}
    optional = list(dict.fromkeys([*mask_names.values(), *constraint_names.values()]))
    optional += ["sparse_steps"] if setup.sparse_steps else []
    if unknown := [name for name in names if name not in (*setup.unsupported, *optional)]:
        others = f", and the optional ones {optional}" if optional else ""
        raise ValueError(f"ignore names {unknown}, but the unsupported settings are {list(setup.unsupported)}{others}")
    return replace(
        setup,
        masks={output: mask for output, mask in setup.masks.items() if mask_names[output] not in names},
        constraints={param: each for param, each in setup.constraints.items() if constraint_names[param] not in names},
        sparse_steps={} if "sparse_steps" in names else setup.sparse_steps,
    )


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of at least {least}")


def check_given_counts(**counts: Any) -> None:
    """Check those that are not None."""
    for name, count in counts.items():
        if count is not None:
            check_count(name, count)


def _losses_per_output(loss: Losses, outputs: Sequence[str]) -> list[Loss]:
    if isinstance(loss, Mapping):
        return [Loss.of(entry).changed(of=name) for name, entry in loss.items() if entry]
    if isinstance(loss, Loss | str) or callable(loss):
        return [Loss.of(loss)]
    if not isinstance(loss, Sequence):
        raise ValueError(f"loss is {loss!r}, but must be a name, an nnlib.Loss, a function, or a list or dict of those")
    entries = [Loss.of(entry) if entry else None for entry in loss]
    if all(entry and entry.get("of") for entry in entries):
        return list(filter(None, entries))
    if len(entries) != len(outputs):
        raise ValueError(f"give one loss for each of the outputs {list(outputs)}, or one for all, not {len(entries)}")
    return [entry.changed(of=entry.get("of") or name) for name, entry in zip(outputs, entries, strict=True) if entry]


def explain_unsupported(name: str, reason: str) -> str:
    """Return the reason why a setting is unsupported, with the way out."""
    way_out = _WAYS_OUT.get(name, f"To train without it, pass ignore=[{name!r}] or --ignore")
    return f"{reason}. {way_out}"
