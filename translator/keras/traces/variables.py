"""The parameters of a model's traced functions, and the last touches that need the whole graph."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nnlib.common import Array
from nnlib.graph import Graph, Node, Param, Tensor, UniqueNames, ops
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.lowering.table import Call
from translator.model.param_origins import ParamOrigin


@dataclass(frozen=True, eq=False)
class SavedVariable:
    name: str
    array: StoredArray
    trainable: bool
    """As it was made. Freezing its layer does not change this."""

    @property
    def role(self) -> str:
        """The last part of its name, such as "kernel"."""
        return re.sub(r":\d+$", "", self.name.rpartition("/")[2]) or "weight"


class Variables:
    """Each variable is one parameter, however many functions read it."""

    def __init__(self) -> None:
        self._params: dict[SavedVariable, Param] = {}
        self.sources: dict[Tensor, SavedVariable] = {}
        self.carried: set[SavedVariable] = set()
        """Those that are states, and no parameters."""
        self._nodes: set[Node] = set()
        self._origins: dict[Param, ParamOrigin] = {}

    def param(self, call: Call, variable: SavedVariable) -> Param:
        if variable not in self._params:
            array = variable.array
            call.budget.spend_on_stored([array])
            if 0 in array.shape:
                raise TranslationError(f"the variable {variable.name!r} is empty")
            if array.dtype.startswith(("int", "uint", "bool")):
                values = array.read_exact()
                param = call.builder.constant(call.name, values if array.dtype == "bool" else values.astype("int64"))
            else:
                param = call.builder.param(call.name, variable.role, array.read(), variable.trainable)
            self._origins = call.origins  # which all calls share
            self._origins[param] = ParamOrigin([array], np.asarray)
            self._params[variable] = param
            self.sources[param] = variable
        return self._params[variable]

    def is_constant(self, x: Tensor) -> bool:
        return isinstance(x, Param) and not x.learned and x not in self.sources

    def adopt(self, nodes: Iterable[Node]) -> None:
        """Note that these nodes come from a trace."""
        self._nodes.update(nodes)

    def finish(self, graph: Graph) -> Graph:
        """Store each kernel in the layout in which the ops take it, and name parameters and results after layers."""
        graph = replace(graph, nodes=self._absorb_layouts(graph))
        nodes = [node for node in graph.nodes if node in self._nodes]
        self._name_params(graph, nodes)
        last_nodes = {(node.layer, node.scopes): node for node in nodes}
        for node in last_nodes.values():
            node.results[0].name = node.layer
        for node in nodes:
            if isinstance(node.op, ops.Recurrent):
                for y, role in zip(node.results, ("sequence", "h", "c"), strict=False):
                    y.name = f"{node.layer}_{role}"
        return graph

    def _absorb_layouts(self, graph: Graph) -> list[Node]:
        """Return the nodes without those that rearrange a variable which nothing reads in another way."""
        readers = defaultdict[Tensor, list[Node]](list)
        for node in graph.nodes:
            for x in node.present:
                readers[x].append(node)
        absorbed: set[Node] = set()
        pending = list(self._params.values())
        while pending:
            param = pending.pop()
            moves = readers.pop(param, [])
            if not moves or any(node.op != moves[0].op for node in moves):
                continue
            values = _rearrange(param.value, moves[0])
            if not values or any(y in graph.outputs.values() for node in moves for y in node.results):
                continue
            absorbed.update(moves)
            origin = self._origins[param]
            for index, value in enumerate(values):
                part = replace(param) if index else param
                part.value = np.require(value, requirements="C")
                part.shape = value.shape
                self.sources[part] = self.sources[param]
                self._origins[part] = origin.then(functools.partial(_take_part, node=moves[0], index=index))
                results = {node.results[index] for node in moves}
                readers[part] = [reader for y in results for reader in readers.pop(y, [])]
                for reader in readers[part]:
                    reader.operands = tuple(part if x in results else x for x in reader.operands)
                pending.append(part)
        return [node for node in graph.nodes if node not in absorbed]

    def _name_params(self, graph: Graph, nodes: list[Node]) -> None:
        """Name a parameter after the first layer that reads it. A shared layer's later calls take that name too."""
        foreign = {x.name for node in graph.nodes if node not in self._nodes for x in node.present}
        names = UniqueNames(*foreign)
        layers: dict[Tensor, str] = {}
        for node in nodes:
            for operand, x in node.named_operands():
                if not isinstance(x, Param):
                    continue
                if x not in layers:
                    layers[x] = node.layer
                    x.name = names.take(f"{node.layer}/{self._role_of(x, operand, node)}")
                elif isinstance(node.op, ops.BatchNorm) and x in self.sources:
                    node.layer = layers[x]

    def _role_of(self, param: Param, operand: str, reader: Node) -> str:
        if param not in self.sources:
            return "constant"
        if isinstance(reader.op, ops.BatchNorm):
            return operand
        if isinstance(reader.op, ops.Recurrent) and operand in ("kernel", "bias"):
            return f"recurrent_{operand}"
        return self.sources[param].role


def _take_part(value: Array, node: Node, index: int) -> Array:
    return _rearrange(value, node)[index]


def _rearrange(value: Array, node: Node) -> list[Array]:
    """Return the results of a node that only moves its operand's values, each to one place. Any other has none."""
    op = node.op
    if isinstance(op, ops.Transpose):
        return [value.transpose(op.axes)]
    if isinstance(op, ops.Reshape | ops.Flatten):
        return [value.reshape([size or -1 for size in node.results[0].shape])]
    return np.split(value, op.at, op.axis) if isinstance(op, ops.Split) else []
