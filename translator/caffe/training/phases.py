"""The states in which a net predicts and trains, and the layers that one phase takes over from the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.files.schema import Message
from translator.caffe.net.inputs import is_input
from translator.caffe.net.wiring import NetState, Wiring
from translator.caffe.training.solver import Solver
from translator.request import Request


def _merge_state(state: NetState, stated: Message, request: Request) -> NetState:
    """Add the stages and the level of a NetState message. A level on the command line wins."""
    level = stated.level if stated.HasField("level") and request.level is None else state.level
    return NetState(state.phase, state.stages | set(stated.stage), level)


@dataclass(frozen=True)
class Phases:
    test: NetState
    train: NetState

    @classmethod
    def from_request(
        cls, net: Message, layers: Sequence[CaffeLayer], solver: Solver | None, request: Request
    ) -> "Phases":
        test = _merge_state(NetState("TEST", frozenset(request.stages), request.level or 0), net.state, request)
        train = replace(test, phase="TRAIN")
        if solver:
            train = _merge_state(train, solver.spec.train_state, request)
            if solver.spec.test_state and not _has_input(layers, test):
                test = _merge_state(test, solver.spec.test_state[0], request)
        return cls(test, train)

    def wire_for_prediction(self, layers: Sequence[CaffeLayer]) -> Wiring:
        """Wire the TEST net, on TRAIN's data layers if it has none."""
        lacks_input = not _has_input(layers, self.test)
        return _wire_with_borrowed(layers, self.test, self.train, lambda layer: lacks_input and is_input(layer))

    def wire_for_training(self, layers: Sequence[CaffeLayer], phase: str) -> Wiring:
        """Wire a phase with the blobs that only the other has, such as TEST's probabilities or TRAIN's side losses."""
        own, other = (self.test, self.train) if phase == "TEST" else (self.train, self.test)
        return _wire_with_borrowed(layers, own, other, lambda layer: True)


def _has_input(layers: Sequence[CaffeLayer], state: NetState) -> bool:
    return any(is_input(layer) and state.includes(layer) for layer in layers)


def _wire_with_borrowed(
    layers: Sequence[CaffeLayer], own: NetState, other: NetState, may_borrow: Callable[[CaffeLayer], bool]
) -> Wiring:
    """Wire the state `own`, with those layers of `other` that `may_borrow` allows and whose tops `own` lacks."""
    written = {top for layer in layers if own.includes(layer) for top in layer.spec.top}
    foreign = [layer for layer in layers if not own.includes(layer) and other.includes(layer)]
    borrowed = {layer for layer in foreign if may_borrow(layer) and written.isdisjoint(layer.spec.top)}

    def rank(layer: CaffeLayer) -> tuple[bool, bool]:
        return not is_input(layer), bool(layer.only_in_phase) and layer in borrowed

    # Two files have no order between them: the inputs come first, and the other file's layers last.
    if any(layer.only_in_phase for layer in layers):
        layers = sorted(layers, key=rank)
    return Wiring(layers, own, borrowed)
