"""A solver file: the net that it names, and how it trains."""

import itertools
import operator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nnlib.training.choices import Optimizer, Schedule
from nnlib.training.setup import Training
from translator.caffe.files import paths, prototxt, scanner
from translator.caffe.files.prototxt import CaffeNet
from translator.caffe.files.scanner import Text
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.table import number, positive
from translator.caffe.net.inputs import with_mean_files
from translator.common.errors import TranslationError, about
from translator.common.floats import shortest_decimal

_NET_SUFFIXES = (".prototxt", ".pbtxt", ".pt", ".proto")
_INLINE_NETS = ("net_param", "train_net_param", "test_net_param")
_GIVE_THE_NET = "Give the net, and this file as --solver"


@dataclass(frozen=True)
class Solver:
    path: Path
    spec: Message
    unknown: str | None
    """A field that the schema lacks."""
    inline: dict[str, list[Text]]
    """The nets within it, by field. They are parsed as any net is, so that no unknown field is lost."""

    @classmethod
    def parse(cls, whole: Text, path: Path) -> "Solver":
        if not prototxt.is_solver(whole):
            raise TranslationError("this is no solver. Give the file that sets base_lr, such as solver.prototxt")
        inline: dict[str, list[Text]] = {field: [] for field in _INLINE_NETS}
        rest = []
        for piece in whole.pieces():
            if piece.field in inline:
                inline[piece.field].append(piece.inside())
            rest.append("\n" * piece.content.count("\n") + " " if piece.field in inline else piece.content)
        return cls(path, *prototxt.parse(Text("".join(rest)), "SolverParameter"), inline)

    def net(self) -> CaffeNet:
        """A separate test net gives the TEST phase."""
        inline = self.inline["net_param"] + self.inline["train_net_param"]
        sources = [*filter(None, [self.spec.net, self.spec.train_net]), *inline]
        if len(sources) != 1:
            raise TranslationError(f"the solver names {len(sources)} nets. {_GIVE_THE_NET}")
        net = self._net(sources[0])
        for source in [*self.inline["test_net_param"], *self.spec.test_net][:1]:
            phases = {"TRAIN": net.layers, "TEST": self._net(source).layers}
            net = replace(net, layers=[replace(layer, only_in=phase) for phase, own in phases.items() for layer in own])
        return net

    def _net(self, source: str | Text) -> CaffeNet:
        if isinstance(source, Text):
            return with_mean_files(prototxt.parse_net(source, self.path))
        # Nets often lie elsewhere. No other file there is opened, as a refusal would quote from it.
        path = self._find(source, _GIVE_THE_NET, anywhere=_NET_SUFFIXES)
        with about(path):
            return with_mean_files(prototxt.parse_net(scanner.read(path), path), self.path)

    def weights(self) -> Path | None:
        names = [name.strip() for entry in self.spec.weights for name in entry.split(",")]
        if len(names) > 1:
            raise TranslationError(f"it names the weights {names}, and only one file is read. Choose it with --weights")
        return self._find(names[0], "Give the file as --weights") if names else None

    def _find(self, name: str, instead: str, anywhere: tuple[str, ...] = ()) -> Path:
        """A file with one of the suffixes `anywhere` need not lie near."""
        if not (path := paths.find(name, [self.path])):
            raise TranslationError(f"it names {name!r}, which is no regular file there or beside the solver. {instead}")
        if not paths.is_near(path, [self.path]) and path.resolve().suffix.lower() not in anywhere:
            raise TranslationError(
                f"it names {name!r}, which lies outside the solver's folder and the working directory. {instead}"
            )
        return path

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
            powers = itertools.accumulate([gamma] * len(spec.stepvalue), operator.mul, initial=1.0)
            factors = [shortest_decimal("a power of gamma", float(f"{power:.12g}")) for power in powers]
            return Schedule("piecewise", starts=list(spec.stepvalue), factors=factors)
        case "poly":
            return Schedule("polynomial", steps=positive(spec, "max_iter"), power=power)
        case "sigmoid":
            return Schedule("logistic", gamma=gamma, middle=spec.stepsize)
    raise TranslationError(f"the lr_policy {spec.lr_policy!r} is not implemented")
