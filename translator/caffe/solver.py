"""A solver file: the net that it names, and how it trains."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from nnlib.training.choices import Optimizer, Schedule
from nnlib.training.setup import Training
from translator.caffe import prototxt
from translator.caffe.inputs import top_level_inputs
from translator.caffe.lowering import number, positive
from translator.caffe.prototxt import Layer
from translator.caffe.schema import Message, enum_name
from translator.errors import TranslationError, about


@dataclass(frozen=True)
class Solver:
    path: Path
    spec: Message
    unknown: str | None
    """A field that the schema lacks."""

    @classmethod
    def read(cls, path: Path) -> "Solver":
        spec, unknown = prototxt.read_solver(path)
        return cls(path, spec, unknown)

    def find(self, name: str, instead: str) -> Path:
        """Caffe resolves a path against the directory that it was started in, which is seldom today's."""
        written = Path(name.replace("\\", "/"))
        places = [self.path.parent / written, self.path.parent / written.name, written]
        places += [folder / written for folder in self.path.resolve().parents]
        if found := next((place for place in places if place.is_file()), None):
            return found
        raise TranslationError(f"it names {name!r}, which is neither there nor beside the solver. {instead}")

    def net(self) -> tuple[Path, Message, list[Layer]]:
        """Return the net's file, the net and its layers. A separate test net gives the TEST phase."""
        spec = self.spec
        inline = [getattr(spec, field) for field in ("net_param", "train_net_param") if spec.HasField(field)]
        sources = [*filter(None, [spec.net, spec.train_net]), *inline]
        if len(sources) != 1:
            raise TranslationError(f"the solver names {len(sources)} nets. Give the net, and this file as --solver")
        path, net, layers = self._parsed(sources[0])
        for source in [*spec.test_net_param, *spec.test_net][:1]:
            phases = {"TRAIN": layers, "TEST": self._parsed(source)[2]}
            layers = [replace(layer, only_in=phase) for phase, own in phases.items() for layer in own]
        return path, net, layers

    def _parsed(self, source: str | Message) -> tuple[Path, Message, list[Layer]]:
        if isinstance(source, str):
            path = self.find(source, "Give the net, and this file as --solver")
            with about(path):
                net, layers = prototxt.read_net(path)
        else:
            path, (net, layers) = self.path, prototxt.parse_net(text_format.MessageToString(source))
        return path, net, top_level_inputs(net) + layers

    def weights(self) -> Path | None:
        names = [name.strip() for entry in self.spec.weights for name in entry.split(",")]
        if len(names) > 1:
            raise TranslationError(f"it names the weights {names}, and only one file is read. Choose it with --weights")
        return self.find(names[0], "Give the file as --weights") if names else None

    def applied_to(self, setup: Training) -> Training:
        spec, unsupported = self.spec, dict(setup.unsupported)
        if self.unknown:
            unsupported["solver"] = f"The solver's field {self.unknown} is not implemented"
        if spec.regularization_type not in ("L1", "L2"):
            unsupported["regularization_type"] = (
                f"The regularization_type {spec.regularization_type!r} is not implemented"
            )
        optimizer = None
        try:
            optimizer = _optimizer(spec)
            optimizer = optimizer.changed(schedule=_schedule(spec))
        except (TranslationError, ValueError) as error:
            unsupported["schedule" if optimizer else "optimizer"] = f"The solver: {error}"
        return replace(
            setup,
            optimizer=optimizer,
            iter_size=max(spec.iter_size, 1),
            steps=max(spec.max_iter, 0) or None,
            decay=number(spec, "weight_decay"),
            decay_by_sign=spec.regularization_type == "L1",
            unsupported=unsupported,
        )


def _optimizer(spec: Message) -> Optimizer:
    if spec.HasField("type") and spec.HasField("solver_type"):
        raise TranslationError("it sets both type and solver_type")
    kind = (enum_name(spec, "solver_type") if spec.HasField("solver_type") else spec.type).lower()
    momentum, epsilon = number(spec, "momentum"), number(spec, "delta")
    rules: dict[str, dict[str, Any]] = {
        "sgd": {"momentum": momentum},
        "nesterov": {"momentum": momentum},
        "adagrad": {"initial_accumulator": 0, "epsilon": epsilon, "epsilon_inside": False},
        "rmsprop": {"rho": number(spec, "rms_decay"), "epsilon": epsilon, "epsilon_inside": False},
        "adadelta": {"rho": momentum, "epsilon": epsilon},
        "adam": {"beta_1": momentum, "beta_2": number(spec, "momentum2"), "epsilon": epsilon},
    }
    if kind not in rules:
        raise TranslationError(f"the type {spec.type!r} is not implemented")
    if momentum and kind in ("adagrad", "rmsprop"):
        raise TranslationError(f"Caffe refuses a momentum for {kind}")
    if not spec.HasField("base_lr"):
        raise TranslationError("it has no base_lr")
    # Caffe clips the sum over the passes, and the set-up clips their mean.
    limit = number(spec, "clip_gradients") / max(spec.iter_size, 1) if spec.clip_gradients >= 0 else None
    return Optimizer(kind, learning_rate=number(spec, "base_lr"), global_clip_norm=limit, **rules[kind])


def _schedule(spec: Message) -> Schedule | None:
    gamma, power = number(spec, "gamma"), number(spec, "power")
    match spec.lr_policy:
        case "fixed":
            return None
        case "step":
            return Schedule("exponential", gamma=gamma, every=positive(spec, "stepsize"), staircase=True)
        case "exp":
            return Schedule("exponential", gamma=gamma)
        case "inv":
            return Schedule("inverse", gamma=gamma, power=power)
        case "multistep":
            factors = [float(f"{gamma**count:.12g}") for count in range(len(spec.stepvalue) + 1)]
            return Schedule("piecewise", starts=list(spec.stepvalue), factors=factors)
        case "poly":
            return Schedule("polynomial", steps=positive(spec, "max_iter"), power=power)
        case "sigmoid":
            return Schedule("logistic", gamma=gamma, middle=spec.stepsize)
    raise TranslationError(f"the lr_policy {spec.lr_policy!r} is not implemented")
