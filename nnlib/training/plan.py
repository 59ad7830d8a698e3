"""Resolves a training set-up against one model, into the plan that every engine trains by."""

import copy
import fnmatch
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from nnlib.common.errors import check_choice
from nnlib.common.params import check_has_params
from nnlib.storage.manifest import Fitting, Manifest
from nnlib.training.choices import ACCURACIES, Criterion, Optimizer, keywords
from nnlib.training.criteria import BoundCriterion, bind_criteria, expand_over_outputs
from nnlib.training.metric_selection import resolve_metrics
from nnlib.training.setup import MEANS_OVER, Training, explain_unsupported
from nnlib.training.sparse_step import SPARSE_STEPS, differs_from_dense

_Value = TypeVar("_Value")
Submodels = Mapping[str, Sequence[str]]
"""The layers of each nested model."""


@dataclass(frozen=True)
class ParamSettings:
    """How one learned parameter is trained: factors on the learning rate and the weight decay, and its regularisers."""

    rate_factor: float = 1
    """0 freezes the parameter."""
    decay_factor: float = 1
    l1: float = 0
    l2: float = 0


def layer_of(param: str) -> str:
    return param.rpartition("/")[0]


def match_params(names: str | Iterable[str], params: Collection[str], submodels: Submodels) -> list[str]:
    """Return the parameters that `names` select, and refuse a name that selects none.

    A name is tried as a parameter's, a layer's and a nested model's, and then as a pattern in the same order.
    """
    params_of_layer: dict[str, list[str]] = {}
    for param in params:
        params_of_layer.setdefault(layer_of(param), []).append(param)

    def params_of_models(models: Iterable[str]) -> list[str]:
        layers = [layer for model in models for layer in submodels.get(model, ())]
        return [param for layer in layers for param in params_of_layer.get(layer, ())]

    def match_one(name: str) -> list[str]:
        if name in params:
            return [name]
        return (
            params_of_layer.get(name)
            or params_of_models([name])
            or [p for p in params if fnmatch.fnmatchcase(p, name) or fnmatch.fnmatchcase(layer_of(p), name)]
            or params_of_models(model for model in submodels if fnmatch.fnmatchcase(model, name))
        )

    selected: list[str] = []
    for name in [names] if isinstance(names, str) else names:
        matches = match_one(name)
        if not matches:
            nested = f", and the nested models {_abbreviate(list(submodels))}" if submodels else ""
            raise ValueError(
                f"no parameter, and no layer that has one, is named {name!r}. "
                f"The layers are {_abbreviate(list(params_of_layer))}{nested}"
            )
        selected += matches
    return selected


def _abbreviate(names: list[str]) -> str:
    shown = names if len(names) <= 12 else [*names[:6], "...", *names[-6:]]
    return ", ".join(map(repr, shown))


def _by_param(values: Mapping[str, _Value], params: Collection[str], submodels: Submodels) -> dict[str, _Value]:
    by_param = {}
    for name, value in values.items():
        # Most names are parameters', for which match_params would index all the others in vain.
        for param in [name] if name in params else match_params(name, params, submodels):
            by_param[param] = value
    return by_param


def _target_of(loss: BoundCriterion, network_targets: Collection[str]) -> str | None:
    """Return the name of the target that a loss depends on. A penalty may name one that the network reads for it."""
    if loss.criterion.kind == "penalty" and loss.criterion.get("target") in network_targets:
        return str(loss.criterion.get("target"))
    return loss.external_target.name if loss.external_target else None


def _mixes_samples(criterion: Criterion) -> bool:
    """Whether the criterion of a batch is anything but the mean of its samples' own."""
    reduction = criterion.get("reduction")
    if criterion.get("ignore_label") is not None and reduction in ("mean", None):
        return True
    if "axes" in keywords(criterion.function) and 0 in (criterion.get("axes") or [0]):
        return True
    return reduction in ("sum", "none") or bool(criterion.get("zero_is_negative"))


class Plan:
    """The bound losses and metrics, the targets that they need, and how each parameter is trained."""

    def __init__(
        self,
        setup: Training,
        manifest: Manifest,
        params: Collection[str],
        freeze: Sequence[str] = (),
        unfreeze: Sequence[str] = (),
    ) -> None:
        assert manifest.fitting
        self.setup = setup
        self.manifest = manifest
        self.fitting = manifest.fitting
        self._selection = list(params), freeze, unfreeze
        check_has_params(params, self.fitting.learned)
        self._bind_losses_and_metrics()
        self._select_frozen(params, freeze, unfreeze)
        self.param_settings = self._resolve_param_settings(params)
        self.constraints = self._for_trained_params(setup.constraints, params)
        self.sparse_steps = self._resolve_sparse_steps(params)

    def _bind_losses_and_metrics(self) -> None:
        setup = self.setup
        outputs = list(self.manifest.outputs)
        heads = self.fitting.heads
        check_choice("mean_over", setup.mean_over, MEANS_OVER)
        if unknown := [mask for mask in setup.masks.values() if mask not in heads]:
            raise ValueError(f"a mask is {unknown[0]!r}, but the tensors to choose from are {list(heads)}")
        losses = expand_over_outputs(setup.losses, outputs)
        self.losses = self.validation_losses = self._bind(losses, "loss")
        if setup.validation_losses is not None:
            self.validation_losses = self._bind(expand_over_outputs(setup.validation_losses, outputs), "loss")
        loss_targets = (_target_of(loss, self.fitting.targets) for loss in self.losses + self.validation_losses)
        self.targets = list(dict.fromkeys([*filter(None, loss_targets), *self.fitting.targets]))
        self.metrics: list[BoundCriterion] = []
        for metric in self._bind(resolve_metrics(setup.metrics, losses, heads, outputs), "accuracy"):
            if not metric.external_target or metric.external_target.name in self.targets:
                self.metrics.append(metric)
            elif losses and metric.criterion.kind not in ACCURACIES:  # a source may have an accuracy without a loss
                raise ValueError(f"the metric {metric.name!r} needs a target for {metric.subject!r}, which has no loss")

    def _select_frozen(self, params: Collection[str], freeze: Sequence[str], unfreeze: Sequence[str]) -> None:
        submodels = self.manifest.submodels
        frozen_in_source = set(match_params(self.setup.frozen, params, submodels))
        to_freeze, to_unfreeze = (set(match_params(names, params, submodels)) for names in (freeze, unfreeze))
        if to_freeze >= set(params):  # "all but these"
            to_freeze -= to_unfreeze
        self.frozen = (frozen_in_source - to_unfreeze) | to_freeze
        trainable_layers = {layer_of(param) for param in params if param not in self.frozen}
        self.frozen_layers = set(map(layer_of, params)) - trainable_layers
        # The scripts fix the mode of a batch normalisation that the source has frozen.
        unfrozen = {layer_of(name) for name in (frozen_in_source - self.frozen).intersection(self.fitting.learned)}
        self._unfrozen_norms = sorted(
            layer for layer in unfrozen - set(self.fitting.averaged) if f"{layer}/moving_mean" in params
        )

    def _bind(self, criteria: Sequence[Criterion], suffix: str) -> list[BoundCriterion]:
        setup = self.setup
        return [
            replace(
                bound,
                mask=None if bound.criterion.get("masked") is False else setup.masks.get(bound.subject),
                mean_over="weights" if bound.criterion.get("over_weights") else setup.mean_over,
            )
            for bound in bind_criteria(criteria, self.fitting.heads, suffix)
        ]

    def _for_trained_params(self, values: Mapping[str, _Value], params: Collection[str]) -> dict[str, _Value]:
        trained = self.trained_params
        by_param = _by_param(values, params, self.manifest.submodels)
        return {name: value for name, value in by_param.items() if name in trained}

    def _resolve_sparse_steps(self, params: Collection[str]) -> dict[str, str]:
        """Return the modes of the embeddings whose step is not that of their summed gradient."""
        optimizer = self.setup.optimizer
        modes = {}
        for name, mode in self._for_trained_params(self.setup.sparse_steps, params).items():
            check_choice("a sparse step", mode, SPARSE_STEPS)
            settings = self.param_settings[name]
            is_dense = settings.l1 or settings.l2 or self.setup.decay  # such a gradient reaches every row
            if optimizer and not is_dense and (optimizer.clips or differs_from_dense(mode, optimizer)):
                modes[name] = mode
        return modes

    def keeping(self, is_kept: Callable[[BoundCriterion], bool]) -> "Plan":
        """Return the plan with only some of its losses and metrics."""
        plan = copy.copy(self)
        plan.losses = list(filter(is_kept, self.losses))
        plan.validation_losses = list(filter(is_kept, self.validation_losses))
        plan.metrics = list(filter(is_kept, self.metrics))
        return plan

    def with_fitting(self, fitting: Fitting) -> "Plan":
        """Return the same set-up, resolved against other heads or parameters."""
        params, freeze, unfreeze = self._selection
        return Plan(self.setup, replace(self.manifest, fitting=fitting), dict.fromkeys(params), freeze, unfreeze)

    def _resolve_param_settings(self, params: Collection[str]) -> dict[str, ParamSettings]:
        setup = self.setup
        tables = setup.rate_factors, setup.decay_factors, setup.l1, setup.l2
        rates, decays, l1, l2 = (_by_param(table, params, self.manifest.submodels) for table in tables)
        loss_heads = {operand.name for loss in self.losses for operand in loss.operands if operand.head}
        with_gradient = self.fitting.feeding(loss_heads)
        settings = {}
        for name in self.fitting.learned:
            is_frozen = name in self.frozen
            penalties = (l1.get(name, 0), l2.get(name, 0)) if setup.penalize_frozen or not is_frozen else (0, 0)
            # Keras does not decay what gets no gradient, but Caffe does.
            is_decayed = setup.decay or any(penalties) or name in with_gradient
            # Of the rules, only FTRL would move a parameter whose gradient is 0.
            is_idle = not is_decayed and setup.optimizer is not None and setup.optimizer.kind == "ftrl"
            rate_factor = 0 if is_frozen or is_idle else rates.get(name, 1)
            decay_factor = decays.get(name, 1) if is_decayed else 0
            settings[name] = ParamSettings(*map(float, (rate_factor, decay_factor, *penalties)))
        return settings

    @property
    def trained_params(self) -> dict[str, ParamSettings]:
        """The settings of the parameters that a step changes."""
        return {name: settings for name, settings in self.param_settings.items() if settings.rate_factor}

    @property
    def optimizer(self) -> Optimizer:
        assert self.setup.optimizer
        return self.setup.optimizer

    def reported_criteria(self, training: bool) -> list[BoundCriterion]:
        """Return the losses and metrics that are reported beside the total loss."""
        losses = self.losses if training else self.validation_losses
        return [bound for bound in [*losses, *self.metrics] if bound.name != "loss"]

    def check_evaluates(self) -> None:
        self._check_supported(name for name in self.setup.unsupported if name.endswith(("loss", "regularizer")))
        if all(loss.criterion.kind == "penalty" and not loss.criterion.get("linear") for loss in self.losses):
            raise ValueError(
                "there is no loss: the source has none, or --outputs cut it off. Give one with loss= or --loss"
            )

    def check_trains(self) -> None:
        self._check_supported(self.setup.unsupported)
        self.check_evaluates()
        if not self.setup.optimizer:
            raise ValueError(
                "there is no optimizer: the source has none. Give one, as in optimizer='adam' or --optimizer adam"
            )
        if not self.trained_params:
            raise ValueError("there is nothing to train: the model has no learned parameter that is not frozen")
        if self._unfrozen_norms:
            warnings.warn(
                f"Unfreezing trains the scale and shift of {_abbreviate(self._unfrozen_norms)}, but the stored "
                "statistics stay in use, as in a Keras layer that is called with training=False. For the batch's "
                "statistics, save the source with those layers trainable",
                stacklevel=3,
            )

    def _check_supported(self, names: Iterable[str]) -> None:
        """Refuse the unsupported settings `names`, but for a frozen layer's constraints, which have no effect."""
        reasons = []
        for name in names:
            is_of_frozen_layer = "/" in name and layer_of(name) in self.frozen_layers
            if name.endswith("regularizer") or not is_of_frozen_layer:
                reasons.append(explain_unsupported(name, self.setup.unsupported[name]))
        if reasons:
            raise ValueError("\n".join(reasons))

    @property
    def splits_batches(self) -> bool:
        """Whether a batch's gradient is the mean of its samples' own."""
        if any(_mixes_samples(bound.criterion) for bound in self.losses + self.metrics):
            return False
        uses_batch_statistics = set(self.fitting.averaged) - self.frozen_layers
        return self.fitting.independent_samples and not uses_batch_statistics
