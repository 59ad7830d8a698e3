"""Building the Python target's `predict`, and `folded`, which precomputes its folded weights."""

from collections.abc import Mapping

from nnlib.graph import Graph, Node, Tensor, ops
from translator.common.quoting import python_string
from translator.emit.python.calls import (
    PythonFunction,
    PythonStatement,
    format_bracketed,
    format_call,
    format_param,
    format_shapes,
)
from translator.emit.source_comments import SourceCode, comments_by_node
from translator.emit.temporaries import count_readers, find_temporaries


def _format_return(names: list[str]) -> list[str]:
    return format_bracketed("return (", names, ")") if len(names) > 1 else [f"return {names[0]}"]


def build_predict(
    graph: Graph, known_names: Mapping[Tensor, str], temporary: str, code: SourceCode
) -> tuple[PythonFunction | None, PythonFunction]:
    """Return `folded`, or None if nothing is folded, and `predict`. All temporaries get the name `temporary`."""
    params: dict[Tensor, str] = {param: format_param(param) for param in graph.params}
    folds = [node for node in graph.nodes if isinstance(node.op, ops.Fold)]
    graph = Graph(graph.inputs, graph.outputs, [node for node in graph.nodes if not isinstance(node.op, ops.Fold)])
    names = {**known_names, **params, **dict.fromkeys(find_temporaries(graph), temporary)}
    names |= {tensor: f"w[{python_string(tensor.name)}]" for node in folds for tensor in node.results}

    def format_node(node: Node) -> tuple[str, list[str]]:
        operands = [(name, names[tensor] if tensor else None) for name, tensor in node.named_operands()]
        return format_call(node.op.name, node.op, operands)

    statements = [PythonStatement(["w"], "folded", ["p"])] if folds else []
    readers = count_readers(graph)
    readers_left = readers.copy()
    deletable = {tensor for tensor in graph.makers if names[tensor] != temporary}
    comments = comments_by_node(graph.nodes, code)
    for node in graph.nodes:
        targets = [names[tensor] if readers[tensor] else "_" for tensor in node.results]
        if node.op.cache:
            targets.append("_")
        shapes = format_shapes(node.results)
        comment = shapes if targets[0] == node.layer else f"{node.layer} {shapes}"
        statement = PythonStatement(targets, *format_node(node), comment, leading_lines=comments.get(node, ()))
        readers_left.subtract(set(node.present))
        if node is not graph.nodes[-1]:
            operands = dict.fromkeys(node.present)
            statement.last_uses = [names[x] for x in operands if x in deletable and not readers_left[x]]
        statements.append(statement)
    parameters = ["p", *(names[tensor] for tensor in graph.inputs.values())]
    outputs = [names[tensor] for tensor in graph.outputs.values()]
    predict = PythonFunction(parameters, statements, _format_return(outputs))
    if not folds:
        return None, predict
    folding = [PythonStatement([names[y] for y in node.results], *format_node(node), node.layer) for node in folds]
    return PythonFunction(["p"], folding, ["return w"]), predict
