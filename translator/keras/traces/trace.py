"""The normal form of a traced function: TensorFlow's ops with all calls inlined, and nothing that is not needed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from translator.keras.files.vocabularies import decode_token
from translator.keras.traces.constants import Constant
from translator.keras.traces.variables import SavedVariable

ARGUMENT = "Argument"
VARIABLE = "Variable"
CONSTANT = "Const"
RESOURCE = "Resource"
"""A lookup table, a file, or anything else that a function captures and that is no variable or constant."""
LOOPS = ("While", "StatelessWhile")
CONDITIONALS = ("If", "StatelessIf")


@dataclass(eq=False)
class TraceNode:
    op: str
    name: str = ""
    """With its scopes, as in "model/dense/Tensordot/MatMul"."""
    inputs: "list[Output]" = field(default_factory=list, repr=False)
    attributes: dict[str, Any] = field(default_factory=dict, repr=False)
    """Those that the file states."""
    defaults: dict[str, Any] = field(default_factory=dict, repr=False)
    layer: str = ""
    """Its scopes, without those that TensorFlow's own functions open: "model/dense"."""

    def attribute(self, name: str, fallback: Any = None) -> Any:
        return self.attributes.get(name, self.defaults.get(name, fallback))

    @property
    def variable(self) -> SavedVariable:
        """What a node of the op VARIABLE stands for."""
        return self.attributes["variable"]

    def replace_by(self, op: str, inputs: "Iterable[Output]", **attributes: Any) -> None:
        """Turn the last node of a pattern into one op for all of it."""
        self.op = op
        self.inputs = list(inputs)
        self.attributes = attributes
        self.defaults = {}


class Output(NamedTuple):
    node: TraceNode
    position: int = 0

    def made_by(self, *ops: str) -> "list[Output]":
        """Return the inputs of its node if that is one of `ops`, and else none."""
        return self.node.inputs if self.node.op in ops else []

    def below(self, *ops: str) -> "Output":
        """Skip any of `ops`, along their first inputs."""
        output = self
        while inputs := output.made_by(*ops):
            output = inputs[0]
        return output

    @property
    def constant(self) -> Any:
        """Its value as a number or as lists, if it is a small constant, and else None."""
        value = self.node.attributes.get("value") if self.node.op == CONSTANT else None
        return value.as_lists() if isinstance(value, Constant) and value.is_small else None

    @property
    def text(self) -> str | None:
        """Its value, if it is one constant string."""
        value = self.node.attributes.get("value") if self.node.op == CONSTANT else None
        is_text = isinstance(value, Constant) and (value.dtype, value.shape) == ("string", ())
        return decode_token(value.strings()[0]) if value and is_text else None

    @property
    def number(self) -> float | None:
        value = self.constant
        return value if isinstance(value, int | float) else None


@dataclass(eq=False)
class Trace:
    arguments: list[TraceNode]
    outputs: list[Output]
    losses: list[Output] = field(default_factory=list)
    """What it passes to Keras's `add_loss`."""
    writes: list[TraceNode] = field(default_factory=list)
    """The ops that change a variable, which is their first input."""
    assigned: dict[Output, Output] = field(default_factory=dict)
    """What was last assigned to each variable that may be a seed or a state. Later reads get that."""
    states: dict[TraceNode, Output] = field(default_factory=dict)
    """The variables that carry a state, each with its value for the next call."""
    effects: list[TraceNode] = field(default_factory=list)
    """The assertions, and the ops that change a lookup table."""
    augmentations: list[str] = field(default_factory=list)
    """The scopes of the random augmentations that were taken out."""

    @property
    def nodes(self) -> list[TraceNode]:
        return in_running_order([*self.outputs, *self.states.values()])

    def computed_from_arguments(self) -> set[TraceNode]:
        """Return the nodes that depend on the arguments' values, and not only on their shapes."""
        computed = set(self.arguments)
        for node in self.nodes:
            if node.op != "Shape" and any(x.node in computed for x in node.inputs):
                computed.add(node)
        return computed

    def redirect(self, old: Output, new: Output) -> None:
        for inputs in self.outputs, *(node.inputs for node in self.nodes):
            inputs[:] = [new if x == old else x for x in inputs]

    def all_nodes(self) -> Iterator[TraceNode]:
        """Yield the nodes that the outputs need, those in loops and branches included."""
        for node in self.nodes:
            yield node
            for inner in inner_traces(node):
                yield from inner.all_nodes()


def inner_traces(node: TraceNode) -> list[Trace]:
    """Return a loop's condition and body, or a conditional's branches."""
    return [value for value in node.attributes.values() if isinstance(value, Trace)]


def nested_scopes(layer: str) -> list[str]:
    """Return the scopes of a node's `layer`, the outermost first: "a" and "a/b" for "a/b"."""
    parts = layer.split("/") if layer else []
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


def in_running_order(outputs: Iterable[Output]) -> list[TraceNode]:
    """Sort the nodes that `outputs` need topologically, depth first, so that each branch stays in one piece."""
    done: dict[TraceNode, None] = {}
    stack = [(output.node, False) for output in reversed(list(outputs))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack += [(output.node, False) for output in reversed(node.inputs)]
    return list(done)


def both_orders(inputs: list[Output]) -> list[tuple[Output, Output]]:
    """Return the two readings of a commutative op's inputs, or none if there are not two."""
    return [(inputs[0], inputs[1]), (inputs[1], inputs[0])] if len(inputs) == 2 else []
