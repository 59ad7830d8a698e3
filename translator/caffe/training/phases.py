"""The states in which a net predicts and trains, and the layers that one phase takes over from the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.net.inputs import is_input
from translator.caffe.net.wiring import NetState, Wiring
from translator.caffe.training.solver import Solver
from translator.request import Request


def _merged(state: NetState, rule: Message, request: Request) -> NetState:
    level = rule.level if rule.HasField("level") and request.level is None else state.level
    return NetState(state.phase, state.stages | set(rule.stage), level)


@dataclass(frozen=True)
class Phases:
    test: NetState
    train: NetState

    @classmethod
    def of(cls, net: Message, layers: Sequence[CaffeLayer], solver: Solver | None, request: Request) -> "Phases":
        test = _merged(NetState("TEST", frozenset(request.stages), request.level or 0), net.state, request)
        train = replace(test, phase="TRAIN")
        if solver:
            train = _merged(train, solver.spec.train_state, request)
            if solver.spec.test_state and not _has_input(layers, test):
                test = _merged(test, solver.spec.test_state[0], request)
        return cls(test, train)

    def predicting(self, layers: Sequence[CaffeLayer]) -> Wiring:
        """Wire the TEST net, on TRAIN's data layers if it has none."""
        lacks_input = not _has_input(layers, self.test)
        return _borrowing(layers, self.test, self.train, lambda layer: lacks_input and is_input(layer))

    def completed(self, layers: Sequence[CaffeLayer], phase: str) -> Wiring:
        """Wire a phase with the blobs that only the other has, such as TEST's probabilities or TRAIN's side losses."""
        own, other = (self.test, self.train) if phase == "TEST" else (self.train, self.test)
        return _borrowing(layers, own, other, lambda layer: True)


def _has_input(layers: Sequence[CaffeLayer], state: NetState) -> bool:
    return any(is_input(layer) and state.keeps(layer) for layer in layers)


def _borrowing(
    layers: Sequence[CaffeLayer], own: NetState, other: NetState, wanted: Callable[[CaffeLayer], bool]
) -> Wiring:
    written = {top for layer in layers if own.keeps(layer) for top in layer.spec.top}
    lent = {x for x in layers if not own.keeps(x) and other.keeps(x) and wanted(x) and written.isdisjoint(x.spec.top)}
    # Two files have no order between them: a net's inputs come first, and what judges it last.
    ranks = {layer: (not is_input(layer), bool(layer.only_in) and layer in lent) for layer in layers}
    ordered = sorted(layers, key=ranks.__getitem__) if any(layer.only_in for layer in layers) else layers
    return Wiring(ordered, own, lent)
