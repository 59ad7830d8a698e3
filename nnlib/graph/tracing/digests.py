"""Digests of what a script's passes compute, which a folder stores. Layout, comments and blocks have no bearing."""

import hashlib
import itertools
from collections.abc import Callable, Iterable

from nnlib import layers
from nnlib.common.named_tensors import attribute_name
from nnlib.common.vocabulary import Vocabulary
from nnlib.graph.core import Node
from nnlib.graph.tensors import Param, Tensor
from nnlib.graph.tracing.tracer import ScriptTrace


def digest_forward(passes: Iterable[ScriptTrace]) -> str:
    """Return a digest that changes with anything that the passes compute."""
    return _digest([_describe(each, lambda node: node.op.name) for each in passes])


def digest_backward(passes: Iterable[ScriptTrace]) -> str:
    """Return a digest that changes only where their backward passes must. A dropout's rate, say, does not count."""
    return _digest([_describe(each, _function_that_backward_calls(each)) for each in passes])


def find_differences(passes: Iterable[ScriptTrace]) -> list[str]:
    """Return the names in `t` of what one pass computes otherwise than a later one, or gives where that does not."""
    described = [_describe(each, lambda node: node.op.name) for each in passes]
    names = []
    for (statements, outputs), (others, other_outputs) in itertools.combinations(described, 2):
        names += [name for name, own in statements.items() if others.get(name, own) != own]
        names += [name for name in outputs if name not in other_outputs]
    return list(dict.fromkeys(names))


def _function_that_backward_calls(traced: ScriptTrace) -> Callable[[Node], str]:
    def choose(node: Node) -> str:
        backward = node.op.backward_function
        is_recomputed = node.results[0] not in traced.keys
        return node.op.name if is_recomputed or backward not in layers.__all__ else backward

    return choose


def _describe(traced: ScriptTrace, function_of: Callable[[Node], str]) -> tuple[dict[str, str], list[str]]:
    """Return a digest of each statement by its result's name, and the names of the outputs."""
    graph = traced.graph
    keys = {value: attribute_name(key) for value, key in traced.keys.items()}
    names: dict[Tensor | None, str] = {None: ""}
    names |= {x: f"{position} {keys.get(x)}" for position, x in enumerate(graph.inputs.values())}
    statements = {}
    for node in graph.nodes:
        function = function_of(node)
        operands = [f"p {x.name}" if isinstance(x, Param) else names[x] for _, x in node.named_operands()]
        options = sorted((name, _normalize(value)) for name, value in node.op.keywords(function).items())
        follows_mode = function == node.op.name and getattr(node.op, "training", False) is None
        statement = _digest([function, operands, options, follows_mode, keys.get(node)])
        for position, y in enumerate(node.results):
            names[y] = keys.get(y, f"{position} {statement}")
            if y in keys:
                statements[keys[y]] = f"{position} {statement}"
    return dict(sorted(statements.items())), [names.get(y, y.name) for y in graph.outputs.values()]


def _normalize(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_normalize(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.name if isinstance(value, Vocabulary) else value


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
