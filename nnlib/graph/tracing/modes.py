"""One graph for inference and training, from a trace of each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nnlib.graph import ops
from nnlib.graph.op import ModalOp
from nnlib.graph.tensors import Param, Tensor
from nnlib.graph.tracing.tracer import Refit, ScriptTrace, UntraceableError, trace


class _NothingFrozen:
    """As `frozen`, it notes which layers the script asks about."""

    def __init__(self) -> None:
        self.asked: set[object] = set()

    def __contains__(self, layer: object) -> bool:
        self.asked.add(layer)
        return False


def trace_both_modes(
    forward: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    find_param: Callable[[str], Param],
    refit: Refit | None = None,
) -> ScriptTrace:
    """As `trace`, but a layer that follows the run's mode has None as its `training`.

    `find_param` must give the same object each time.
    """
    inference = trace(forward, inputs, find_param, refit=refit)
    frozen = _NothingFrozen()
    training = trace(forward, inputs, find_param, training=True, frozen=frozen, refit=refit)
    for node, in_training in zip(inference.graph.nodes, training.graph.nodes, strict=False):
        line = f"line {training.lines[in_training]}"
        if isinstance(node.op, ModalOp) and not node.op.training and in_training.op == replace(node.op, training=True):
            node.op = in_training.op = replace(node.op, training=None)
            layer = node.present[1].name.rpartition("/")[0] if isinstance(node.op, ops.BatchNorm) else None
            if layer is not None and layer not in frozen.asked:
                raise UntraceableError(f"{line}: a batch_norm takes training=training and {layer!r} not in frozen")
        if node.op != in_training.op:
            raise UntraceableError(f"{line}: it differs in training, and not by a layer's own training=training")
    if not inference.graph.same_as(training.graph):
        raise UntraceableError("its layers are connected otherwise in training")
    return inference
