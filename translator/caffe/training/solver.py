"""A solver file: the net that it names, and how it trains."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nnlib.training import Optimizer, Schedule, Training
from translator.caffe.files import paths, prototxt, scanner
from translator.caffe.files.prototxt import CaffeNet
from translator.caffe.files.scanner import SourceText
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fields import read_float, read_positive_int
from translator.caffe.net.inputs import attach_mean_files
from translator.common.errors import TranslationError, about
from translator.common.floats import shortest_decimal

_NET_SUFFIXES = (".prototxt", ".pbtxt", ".pt", ".proto")
_INLINE_NETS = ("net_param", "train_net_param", "test_net_param")
_GIVE_THE_NET = "Give the net, and this file as --solver"


@dataclass(frozen=True)
class Solver:
    path: Path
    spec: Message
    unknown_field: str | None
    """A field that the schema lacks."""
    inline_nets: dict[str, list[SourceText]]
    """The nets within it, by field. They are parsed as any net is, so that no unknown field is lost."""

    @classmethod
    def parse(cls, whole: SourceText, path: Path) -> "Solver":
        if not prototxt.is_solver(whole):
            raise TranslationError("this is no solver. Give the file that sets base_lr, such as solver.prototxt")
        inline_nets: dict[str, list[SourceText]] = {field: [] for field in _INLINE_NETS}
        rest = []
        for piece in whole.split_blocks():
            if piece.field in inline_nets:
                inline_nets[piece.field].append(piece.block_body())
                rest.append("\n" * piece.content.count("\n") + " ")  # keeps the line numbers
            else:
                rest.append(piece.content)
        spec, unknown_field = prototxt.parse_message(SourceText("".join(rest)), "SolverParameter")
        return cls(path, spec, unknown_field, inline_nets)

    def read_net(self) -> CaffeNet:
        """Return the solver's net. If it has a separate test net, the first of those gives the TEST phase."""
        inline_nets = self.inline_nets["net_param"] + self.inline_nets["train_net_param"]
        sources = [*filter(None, [self.spec.net, self.spec.train_net]), *inline_nets]
        if len(sources) != 1:
            raise TranslationError(f"the solver names {len(sources)} nets. {_GIVE_THE_NET}")
        net = self._parse_net(sources[0])
        test_sources = [*self.inline_nets["test_net_param"], *self.spec.test_net]
        if not test_sources:
            return net
        train_layers = [replace(layer, only_in_phase="TRAIN") for layer in net.layers]
        test_layers = [replace(layer, only_in_phase="TEST") for layer in self._parse_net(test_sources[0]).layers]
        return replace(net, layers=train_layers + test_layers)

    def _parse_net(self, source: str | SourceText) -> CaffeNet:
        if isinstance(source, SourceText):
            return attach_mean_files(prototxt.parse_net(source, self.path))
        # Nets often lie elsewhere. No other file there is opened, as a refusal would quote from it.
        path = self._resolve_file(source, _GIVE_THE_NET, trusted_suffixes=_NET_SUFFIXES)
        with about(path):
            return attach_mean_files(prototxt.parse_net(scanner.read_text(path), path), self.path)

    def find_weights(self) -> Path | None:
        names = [name.strip() for entry in self.spec.weights for name in entry.split(",")]
        if len(names) > 1:
            raise TranslationError(f"it names the weights {names}, and only one file is read. Choose it with --weights")
        return self._resolve_file(names[0], "Give the file as --weights") if names else None

    def _resolve_file(self, name: str, advice: str, trusted_suffixes: tuple[str, ...] = ()) -> Path:
        """Return the file that the solver names. It must lie near, unless it has one of the `trusted_suffixes`."""
        path = paths.resolve_path(name, [self.path])
        if path is None:
            raise TranslationError(f"it names {name!r}, which is no regular file there or beside the solver. {advice}")
        if not paths.is_near(path, [self.path]) and path.resolve().suffix.lower() not in trusted_suffixes:
            raise TranslationError(
                f"it names {name!r}, which lies outside the solver's folder and the working directory. {advice}"
            )
        return path

    @property
    def has_tests(self) -> bool:
        return self.spec.test_interval > 0 and next(iter(self.spec.test_iter), 0) > 0

    def configure_training(self, setup: Training) -> Training:
        """Return `setup` with the solver's settings. What is not implemented goes into its `unsupported`."""
        spec = self.spec
        unsupported = dict(setup.unsupported)
        if self.unknown_field:
            unsupported["solver"] = f"The solver's field {self.unknown_field} is not implemented"
        if spec.regularization_type not in ("L1", "L2"):
            unsupported["regularization_type"] = (
                f"The regularization_type {spec.regularization_type!r} is not implemented"
            )
        optimizer = None
        try:
            optimizer = _read_optimizer(spec)
            optimizer = optimizer.changed(schedule=_read_schedule(spec))
        except (TranslationError, ValueError) as error:
            unsupported["schedule" if optimizer else "optimizer"] = f"The solver: {error}"
        if self.has_tests and setup.data_layers:
            tests = {"test_interval": spec.test_interval, "test_iter": spec.test_iter[0]}
            setup = replace(setup, test_initialization=spec.test_initialization, **tests)
        return replace(
            setup,
            optimizer=optimizer,
            iter_size=max(spec.iter_size, 1),
            steps=max(spec.max_iter, 0) or None,
            decay=read_float(spec, "weight_decay"),
            decay_by_sign=spec.regularization_type == "L1",
            unsupported=unsupported,
        )


def _read_optimizer(spec: Message) -> Optimizer:
    if spec.HasField("type") and spec.HasField("solver_type"):
        raise TranslationError("it sets both type and solver_type")
    kind = (enum_name(spec, "solver_type") if spec.HasField("solver_type") else spec.type).lower()
    momentum = read_float(spec, "momentum")
    epsilon = read_float(spec, "delta")
    options: dict[str, dict[str, Any]] = {
        "sgd": {"momentum": momentum},
        "nesterov": {"momentum": momentum},
        "adagrad": {"initial_accumulator": 0, "epsilon": epsilon, "epsilon_inside": False},
        "rmsprop": {"rho": read_float(spec, "rms_decay"), "epsilon": epsilon, "epsilon_inside": False},
        "adadelta": {"rho": momentum, "epsilon": epsilon},
        "adam": {"beta_1": momentum, "beta_2": read_float(spec, "momentum2"), "epsilon": epsilon},
    }
    if kind not in options:
        raise TranslationError(f"the type {spec.type!r} is not implemented")
    if momentum and kind in ("adagrad", "rmsprop"):
        raise TranslationError(f"Caffe refuses a momentum for {kind}")
    if not spec.HasField("base_lr"):
        raise TranslationError("it has no base_lr")
    # Caffe clips the sum over the passes, and the set-up clips their mean.
    limit = read_float(spec, "clip_gradients") / max(spec.iter_size, 1) if spec.clip_gradients >= 0 else None
    return Optimizer(kind, learning_rate=read_float(spec, "base_lr"), global_clip_norm=limit, **options[kind])


def make_multistep_schedule(starts: list[int], powers: Iterable[float]) -> Schedule:
    """`powers` are those of gamma, of which the script shows no digits that only rounding has made."""
    factors = [shortest_decimal("a power of gamma", float(f"{power:.12g}")) for power in powers]
    return Schedule("piecewise", starts=starts, factors=factors)


def _read_schedule(spec: Message) -> Schedule | None:
    gamma = read_float(spec, "gamma")
    power = read_float(spec, "power")
    match spec.lr_policy:
        case "fixed":
            return None
        case "step":
            return Schedule("exponential", gamma=gamma, every=read_positive_int(spec, "stepsize"), staircase=True)
        case "exp":
            return Schedule("exponential", gamma=gamma)
        case "inv":
            return Schedule("inverse", gamma=gamma, power=power)
        case "multistep":
            powers = itertools.accumulate([gamma] * len(spec.stepvalue), operator.mul, initial=1.0)
            return make_multistep_schedule(list(spec.stepvalue), powers)
        case "poly":
            return Schedule("polynomial", steps=read_positive_int(spec, "max_iter"), power=power)
        case "sigmoid":
            return Schedule("logistic", gamma=gamma, middle=spec.stepsize)
    raise TranslationError(f"the lr_policy {spec.lr_policy!r} is not implemented")
