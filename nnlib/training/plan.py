"""A set-up, resolved against one model: what every engine trains by."""

import fnmatch
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nnlib.common.params import check_holds
from nnlib.storage.manifest import Manifest
from nnlib.training.choices import Optimizer
from nnlib.training.criteria import Term, for_each_output, usual_metrics, wired
from nnlib.training.setup import Training, refusal

Submodels = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Treatment:
    """Of one learned parameter. A frozen one has the rate 0."""

    rate: float = 1
    decay: float = 1
    l1: float = 0
    l2: float = 0


def layer_of(param: str) -> str:
    return param.rpartition("/")[0]


def matching(names: str | Iterable[str], params: Collection[str], submodels: Submodels) -> list[str]:
    """Return the parameters that `names` mean. Each must mean some. A layer's name wins over a nested model's."""
    found: list[str] = []
    of_layer: dict[str, list[str]] = {}
    for param in params:
        of_layer.setdefault(layer_of(param), []).append(param)

    def inside(models: Iterable[str]) -> list[str]:
        return [param for model in models for layer in submodels.get(model, ()) for param in of_layer.get(layer, ())]

    for name in [names] if isinstance(names, str) else names:
        exact = [name] if name in params else of_layer.get(name) or inside([name])
        near = exact or [p for p in params if any(fnmatch.fnmatchcase(text, name) for text in (p, layer_of(p)))]
        near = near or inside(model for model in submodels if fnmatch.fnmatchcase(model, name))
        if not near:
            nested = f", and the nested models {_some_of(list(submodels))}" if submodels else ""
            raise ValueError(
                f"no parameter, and no layer that has one, is named {name!r}. "
                f"The layers are {_some_of(list(of_layer))}{nested}"
            )
        found += near
    return found


def _some_of(names: list[str]) -> str:
    return ", ".join(map(repr, names if len(names) <= 12 else [*names[:6], "...", *names[-6:]]))


def _by_param(factors: Mapping[str, float], params: Collection[str], submodels: Submodels) -> dict[str, float]:
    meant = {name: [name] if name in params else matching(name, params, submodels) for name in factors}
    return {param: float(factor) for name, factor in factors.items() for param in meant[name]}


def _target_of(term: Term, through_layers: Collection[str]) -> str | None:
    """A penalty reads no target itself, but may name the one from which the network computes its terms."""
    if term.measure.kind == "penalty" and term.measure.get("target") in through_layers:
        return str(term.measure.get("target"))
    return term.given.name if term.given else None


class Plan:
    def __init__(
        self,
        setup: Training,
        manifest: Manifest,
        params: Collection[str],
        freeze: Sequence[str] = (),
        unfreeze: Sequence[str] = (),
    ) -> None:
        assert manifest.fitting
        self.setup, self.manifest, self.fitting = setup, manifest, manifest.fitting
        check_holds(params, self.fitting.learned)
        outputs, heads = list(manifest.outputs), self.fitting.heads
        losses = for_each_output(setup.losses, outputs)
        self.losses = self.validation_losses = wired(losses, heads, "loss")
        if setup.validation_losses is not None:
            self.validation_losses = wired(for_each_output(setup.validation_losses, outputs), heads, "loss")
        given = (_target_of(term, self.fitting.targets) for term in self.losses + self.validation_losses)
        self.targets = list(dict.fromkeys([*filter(None, given), *self.fitting.targets]))
        metrics = usual_metrics(losses, heads) if setup.metrics is None else for_each_output(setup.metrics, outputs)
        self.metrics = [t for t in wired(metrics, heads, "accuracy") if not t.given or t.given.name in self.targets]

        submodels = manifest.submodels
        frozen_in_source = set(matching(setup.frozen, params, submodels))
        self.frozen = frozen_in_source - set(matching(unfreeze, params, submodels))
        self.frozen |= set(matching(freeze, params, submodels))
        self.frozen_layers = set(map(layer_of, params)) - {layer_of(p) for p in params if p not in self.frozen}
        self.treatments = self._treatments(params)
        # The scripts fix the mode of a batch normalisation that the source has frozen.
        unfrozen = {layer_of(name) for name in frozen_in_source - self.frozen if name in self.treatments}
        self._unfrozen_norms = sorted(
            layer for layer in unfrozen - set(self.fitting.averaged) if f"{layer}/moving_mean" in params
        )

    def _treatments(self, params: Collection[str]) -> dict[str, Treatment]:
        setup, treatments = self.setup, {}
        tables = setup.rate_factors, setup.decay_factors, setup.l1, setup.l2
        rates, decays, l1, l2 = (_by_param(table, params, self.manifest.submodels) for table in tables)
        judged = self.fitting.feeding({each.name for term in self.losses for each in term.operands if each.head})
        for name in self.fitting.learned:
            is_frozen = name in self.frozen
            penalties = (l1.get(name, 0), l2.get(name, 0)) if setup.penalize_frozen or not is_frozen else (0, 0)
            # Keras leaves alone what gets no gradient; Caffe decays it all the same.
            decays_too = setup.decay or any(penalties) or name in judged
            treatments[name] = Treatment(
                rates.get(name, 1) * (not is_frozen), decays.get(name, 1) * bool(decays_too), *penalties
            )
        return treatments

    @property
    def optimizer(self) -> Optimizer:
        assert self.setup.optimizer
        return self.setup.optimizer

    def reported(self, training: bool) -> list[Term]:
        """Return what is reported beside the total loss."""
        losses = self.losses if training else self.validation_losses
        return [term for term in [*losses, *self.metrics] if term.name != "loss"]

    def check_evaluates(self) -> None:
        self._check_supported(name for name in self.setup.unsupported if name.endswith(("loss", "regularizer")))
        if all(term.measure.kind == "penalty" and not term.measure.get("linear") for term in self.losses):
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
        if not any(treatment.rate for treatment in self.treatments.values()):
            raise ValueError("there is nothing to train: the model has no learned parameter that is not frozen")
        if self._unfrozen_norms:
            warnings.warn(
                f"Unfreezing trains the scale and shift of {_some_of(self._unfrozen_norms)}, but the stored statistics "
                "stay in use, as in a Keras layer that is called with training=False. For the batch's statistics, "
                "save the source with those layers trainable",
                stacklevel=3,
            )

    def _check_supported(self, names: Iterable[str]) -> None:
        """A frozen layer's constraints do not matter."""
        standing = [
            n for n in names if n.endswith("regularizer") or "/" not in n or layer_of(n) not in self.frozen_layers
        ]
        if standing:
            raise ValueError("\n".join(refusal(name, self.setup.unsupported[name]) for name in standing))

    @property
    def splits_batches(self) -> bool:
        """Whether a batch's gradient is the mean of its samples' own."""
        measures = [term.measure for term in self.losses + self.metrics]
        uneven = any(m.get("ignore_label") is not None and m.get("reduction") in ("mean", None) for m in measures)
        whole = any(m.get("reduction") in ("sum", "none") or m.get("zero_is_negative") for m in measures)
        statistics = set(self.fitting.averaged) - self.frozen_layers
        return self.fitting.independent_samples and not (uneven or whole or statistics)
