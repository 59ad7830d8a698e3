"""What can happen after an epoch. The rules read only the history, so a resumed run decides as an unbroken one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from nnlib.common.errors import check_choice
from nnlib.training.choices import ACCURACIES, Metric
from nnlib.training.plan import Plan
from nnlib.training.setup import check_count
from nnlib.training.tallies import TALLIES

History = Sequence[Mapping[str, float]]

_BETTER_IF_HIGHER = (*ACCURACIES, *(kind for kind, tally in TALLIES.items() if tally.best == "max"))


@dataclass(frozen=True)
class _Monitor:
    monitor: str | None = None
    """A name in the history. By default "val_loss", or "loss" without validation."""
    _: KW_ONLY
    mode: str = "auto"
    """Whether better is "min" or "max". By default that follows from the kind of measure."""
    min_delta: float = 0
    """By how much a value must beat the best, to count."""

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("auto", "min", "max"))
        if not self.min_delta >= 0:
            raise ValueError(f"min_delta is {self.min_delta!r}, but must be at least 0")
        check_count("patience", getattr(self, "patience", 0), least=0)

    def _find_improvements(self, history: History) -> list[bool]:
        best = math.inf
        improvements = []
        for entry in history:
            value = entry[str(self.monitor)] * (-1 if self.mode == "max" else 1)
            improvements.append(value < best - self.min_delta)
            best = value if improvements[-1] else best
        return improvements


@dataclass(frozen=True)
class EarlyStopping(_Monitor):
    """Ends the run once `patience` epochs in a row have not improved on the best."""

    _: KW_ONLY
    patience: int = 0

    def _stops(self, history: History) -> bool:
        recent = self._find_improvements(history)[-max(self.patience, 1) :]
        return len(history) > 1 and len(history) >= self.patience and not any(recent)


@dataclass(frozen=True)
class KeepBest(_Monitor):
    """Leaves the net with the weights of its best epoch, and not of its last."""

    def _find_best_epoch(self, history: History) -> int | None:
        """Count from 1."""
        improvements = enumerate(self._find_improvements(history), 1)
        return max((epoch for epoch, is_better in improvements if is_better), default=None)


@dataclass(frozen=True)
class ReduceLROnPlateau(_Monitor):
    """Multiplies the learning rate by `factor` after `patience` epochs without improvement, down to `min_lr`.

    For `cooldown` epochs after that, it does not count.
    """

    _: KW_ONLY
    min_delta: float = 1e-4
    factor: float = 0.1
    patience: int = 10
    cooldown: int = 0
    min_lr: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("cooldown", self.cooldown, least=0)
        if not 0 < self.factor < 1:
            raise ValueError(f"factor is {self.factor!r}, but must lie between 0 and 1")

    def _is_due(self, history: History) -> bool:
        waited = 0
        cooling = 0
        is_due = False
        for is_better in self._find_improvements(history):
            if cooling or is_better:
                waited = 0
            cooling = max(cooling - 1, 0)
            is_waiting = not (is_better or cooling)
            waited += is_waiting
            is_due = is_waiting and waited >= self.patience
            if is_due:
                waited = 0
                cooling = self.cooldown
        return is_due


Callback = EarlyStopping | KeepBest | ReduceLROnPlateau | Callable[[int, dict[str, float]], object]


class Callbacks:
    """The callbacks of one run, with what each monitors resolved."""

    def __init__(self, given: Callback | Sequence[Callback], plan: Plan, has_validation: bool) -> None:
        entries = list(given) if isinstance(given, list | tuple) else [given]
        self.functions: list[Any] = [entry for entry in entries if not isinstance(entry, _Monitor)]
        if unfit := [entry for entry in self.functions if not callable(entry) or isinstance(entry, type)]:
            raise ValueError(
                f"the callback {unfit[0]!r:.80} must be a function (epoch, logs), or one of nnlib's own "
                "EarlyStopping(), KeepBest() and ReduceLROnPlateau()"
            )
        rules = [_resolve(entry, plan, has_validation) for entry in entries if isinstance(entry, _Monitor)]
        self._stoppers = [rule for rule in rules if isinstance(rule, EarlyStopping)]
        self.keeper: KeepBest | None = _at_most_one(rules, KeepBest)
        self.reducer: ReduceLROnPlateau | None = _at_most_one(rules, ReduceLROnPlateau)
        self.are_given = bool(entries)

    def find_stopper(self, history: History) -> EarlyStopping | None:
        return next((rule for rule in self._stoppers if rule._stops(history)), None)

    def find_best_epoch(self, history: History) -> int | None:
        return self.keeper._find_best_epoch(history) if self.keeper else None

    def scale_rate(self, history: History, base_rate: float, scale: float) -> float:
        """Return the factor on the base rate for the next epoch."""
        rule = self.reducer
        if rule is None or not rule._is_due(history) or base_rate * scale <= rule.min_lr:
            return scale
        return max(scale * rule.factor, rule.min_lr / base_rate)


def _at_most_one(rules: Sequence[Any], kind: type) -> Any:
    chosen = [rule for rule in rules if isinstance(rule, kind)]
    if len(chosen) > 1:
        raise ValueError(f"a run takes one {kind.__name__}, not {len(chosen)}")
    return chosen[0] if chosen else None


def _resolve(rule: _Monitor, plan: Plan, has_validation: bool) -> _Monitor:
    """Name the measure and its direction, or refuse before the first step."""
    kinds: dict[str, str | None] = {}
    for prefix in ["", "val_"] if has_validation else [""]:
        kinds[f"{prefix}loss"] = None
        for bound in plan.reported_criteria(training=not prefix):
            kinds[prefix + bound.name] = bound.criterion.kind if isinstance(bound.criterion, Metric) else None
    monitor = rule.monitor or ("val_loss" if has_validation else "loss")
    if monitor not in kinds:
        cause = ", since there is no validation data" if monitor.startswith("val_") and not has_validation else ""
        raise ValueError(f"{type(rule).__name__} monitors {monitor!r}, but the history will have {list(kinds)}{cause}")
    if rule.mode != "auto":
        return replace(rule, monitor=monitor)
    if kinds[monitor] == "mean":
        raise ValueError(f"whether {monitor!r} should rise or fall is not known. Give {type(rule).__name__} a mode")
    return replace(rule, monitor=monitor, mode="max" if kinds[monitor] in _BETTER_IF_HIGHER else "min")
