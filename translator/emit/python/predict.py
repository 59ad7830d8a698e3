"""The Python target's `predict`, and the function that folds its weights."""

from collections import Counter
from collections.abc import Mapping

from nnlib.graph import Graph, Node, Tensor, ops
from translator.common.quoting import python_string
from translator.emit.python.calls import PythonFunction, PythonStatement, call, listing, shapes_of, stored
from translator.emit.temporaries import passing_values, readers


def _returning(names: list[str]) -> list[str]:
    return listing("return (", names, ")") if len(names) > 1 else [f"return {names[0]}"]


def rewritten(graph: Graph, known: Mapping[Tensor, str], running: str) -> tuple[PythonFunction | None, PythonFunction]:
    """Return `folded`, if there is anything to fold, and `predict`. `running` carries what only the next line reads."""
    params: dict[Tensor, str] = {param: stored(param) for param in graph.params}
    folds = [node for node in graph.nodes if isinstance(node.op, ops.Fold)]
    graph = Graph(graph.inputs, graph.outputs, [node for node in graph.nodes if not isinstance(node.op, ops.Fold)])
    names = {**known, **params, **dict.fromkeys(passing_values(graph), running)}
    names |= {tensor: f"w[{python_string(tensor.name)}]" for node in folds for tensor in node.results}

    def spelled(node: Node) -> tuple[str, list[str]]:
        operands = [(name, names[tensor] if tensor else None) for name, tensor in node.named_operands()]
        return call(node.op.name, node.op, operands)

    folding = [
        PythonStatement([names[tensor] for tensor in node.results], *spelled(node), node.layer) for node in folds
    ]
    statements, unread = [PythonStatement(["w"], "folded", ["p"])] * bool(folds), readers(graph)
    kept = Counter(unread)
    made = {tensor for tensor in graph.makers if names[tensor] != running}
    for node in graph.nodes:
        targets = [names[tensor] if kept[tensor] else "_" for tensor in node.results] + ["_"] * bool(node.op.cache)
        shapes = shapes_of(node.results)
        statements.append(
            PythonStatement(targets, *spelled(node), shapes if targets[0] == node.layer else f"{node.layer} {shapes}")
        )
        unread.subtract(set(node.present))
        if node is not graph.nodes[-1]:
            statements[-1].last_uses = [names[t] for t in dict.fromkeys(node.present) if t in made and not unread[t]]
    parameters = ["p", *(names[tensor] for tensor in graph.inputs.values())]
    predict = PythonFunction(parameters, statements, _returning([names[tensor] for tensor in graph.outputs.values()]))
    return PythonFunction(["p"], folding, ["return w"]) if folds else None, predict
