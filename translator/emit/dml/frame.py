"""What one DML function calls its tensors, its weights, and the settings that differ between its calls.

A tensor of a block's first call stands for those of all calls.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from nnlib.graph import Node, Param, Tensor, ops
from translator.common.naming import Namer
from translator.emit.blocks.arguments import Column, Names, OptionParameters, common_start, find_stem, spell_sum
from translator.emit.blocks.outline import Block, BlockCall
from translator.emit.dml.lowering import Counted, Expression
from translator.emit.dml.statements import LIST, MATRIX, format_literal

CONTEXT = {
    "cache": LIST,
    "weights": LIST,
    "gradients": LIST,
    "row_uses": LIST,
    "moves": LIST,
    "training": "Boolean",
    "averaging": MATRIX,
    "updates": "Integer",
    "seed": "Integer",
}
"""The variables that a function hands on under the same name, to those that use them."""


@dataclass(frozen=True)
class BlockParameter:
    name: str
    type: str
    role: Literal["name", "count", "option"]
    """It is a part of the weights' names, a number that counts layers, or any other setting."""
    values: Mapping[BlockCall, str]


@dataclass(frozen=True)
class Weights:
    """The list of weights."""

    keys: Mapping[Tensor, str]
    """Each parameter's name there, which a Namer has made."""
    replaced: Mapping[Tensor, Param]
    """The results that take the entry of a parameter."""


@dataclass(frozen=True)
class _Entry:
    """A name in the list of weights, in each call: a layer's, and then a `role` such as "-kernel" that all share."""

    layers: Column
    role: str
    word: str
    """What to call a parameter that serves only this layer."""


class BlockFrame:
    def __init__(
        self, block: Block, weights: Weights, namer: Namer, inner: Mapping[Block, Sequence[BlockParameter]]
    ) -> None:
        """`inner` has the parameters of the blocks that this one calls."""
        self._block = block
        self._namer = namer
        self._options = OptionParameters(namer)
        self._first_counts: dict[tuple[str, tuple[int, ...]], Column] = {}
        self._entries = _collect_entries(block, weights)
        columns: dict[Column, str] = {}
        for entry in self._entries.values():
            columns.setdefault(entry.layers, entry.word)
        numbers = set()
        for steps in block.columns:
            for parameter in inner[steps[0].block] if isinstance(steps[0], BlockCall) else ():
                if parameter.role == "name":
                    column = tuple(parameter.values[cast(BlockCall, step)] for step in steps)
                    columns.setdefault(column, parameter.name)
                    if parameter.type == "Integer":
                        numbers.add(column)
        self._names = Names(columns, namer, numbers)
        self.parameters: dict[str, BlockParameter] = {}
        for each in self._names.parameters:
            self._declare(each.name, "Integer" if each.is_number else "String", "name", each.values)
        self.used: set[str] = set()

    def take_uses(self) -> list[str]:
        """Return the context and the parameters that the code has needed since this was last asked."""
        uses = [name for name in [*CONTEXT, *self.parameters] if name in self.used]
        self.used.clear()
        return uses

    def _declare(self, name: str, kind: str, role: Literal["name", "count", "option"], column: Column) -> None:
        values = dict(zip(self._block.calls, column, strict=True))
        self.parameters.setdefault(name, BlockParameter(name, kind, role, values))

    def key(self, tensor: Tensor, step: Node | BlockCall | None) -> str:
        """Return the expression for the name in the list of weights that a step uses, or else the graph's output."""
        entry = self._entries[tensor, step]
        return self._spell_name(entry.layers, entry.role)

    def setting(self, keyword: str, kind: str, values: Sequence[object]) -> str:
        """Return the expression for an argument that is no matrix, from its value in each call."""
        first = values[0]
        if isinstance(first, Expression | Counted):
            self.used.update(CONTEXT.keys() & re.findall(r"\w+", first.text))
        if isinstance(first, Expression):
            return first.text
        if isinstance(first, Counted):
            numbers = tuple(str(cast(Counted, value).number) for value in values)
            return first.text.format(self._spell_count(first.word, numbers))
        return self._spell_option(keyword, kind, "option", tuple(map(format_literal, values)))

    def argument(self, parameter: BlockParameter, calls: Iterable[BlockCall]) -> str:
        """Return the expression to pass to an inner block, from the call of it in each call of this one."""
        column = tuple(parameter.values[call] for call in calls)
        if parameter.role == "name":
            return self._spell_number(column) if parameter.type == "Integer" else self._spell_name(column)
        if parameter.role == "count":
            return self._spell_count(re.sub(r"_\d+$", "", parameter.name), column)
        return self._spell_option(parameter.name, parameter.type, "option", column)

    def _spell_option(self, keyword: str, kind: str, role: Literal["count", "option"], column: Column) -> str:
        text = self._options.spell(keyword, column)
        if len(set(column)) > 1:
            self._declare(text, kind, role, column)
            self.used.add(text)
        return text

    def _spell_count(self, word: str, column: Column) -> str:
        if len(set(column)) == 1:
            return column[0]
        first = self._first_counts.setdefault((word, tuple(int(each) - int(column[0]) for each in column)), column)
        return spell_sum(self._spell_option(word, "Integer", "count", first), int(column[0]) - int(first[0]))

    def _spell_number(self, column: Column) -> str:
        """Return the part of a name that the block's parameter gives, or all of a number that is always the same."""
        template = self._names.template(column)
        if not template.parameter:
            return template.prefix
        self.used.add(template.parameter.name)
        return spell_sum(template.parameter.name, template.offset)

    def _spell_name(self, column: Column, ending: str = "") -> str:
        template = self._names.template(column)
        if not template.parameter:
            return f'"{template.prefix}{ending}"'
        middle = f"({self._spell_number(column)})" if template.offset else self._spell_number(column)
        suffix = template.suffix + ending
        needs_string = template.parameter.is_number and not suffix
        start = f'"{template.prefix}" + ' if template.prefix or needs_string else ""
        return f'{start}{middle} + "{suffix}"' if suffix else f"{start}{middle}"

    def name_results(self, known: Mapping[Tensor, str]) -> dict[Tensor, str]:
        """Return the variable of every step's result: the `known` one, or what its names in all calls share."""
        columns = {
            results[0]: [result.name for result in results]
            for steps in self._block.columns
            for results in zip(*(step.results for step in steps), strict=True)
        }
        if len(self._block.calls) == 1:
            wanted = {result: names[0] for result, names in columns.items()}
        else:
            shared = dict(zip(columns, _shorten_names(list(columns.values())), strict=True))
            wanted = {y: shared[y] or _kind_of(step) for step in self._block.calls[0].steps for y in step.results}
        return {**known, **{result: self._namer.fresh(name) for result, name in wanted.items() if result not in known}}


def _kind_of(step: Node | BlockCall) -> str:
    return step.block.kind if isinstance(step, BlockCall) else step.op.name


def _collect_entries(block: Block, weights: Weights) -> dict[tuple[Tensor, Node | BlockCall | None], _Entry]:
    """Return the entry for each use of a weight. Two uses may be of the same one in some calls only."""
    entries: dict[tuple[Tensor, Node | BlockCall | None], _Entry] = {
        (y, None): _Entry((weights.keys[y],), "", "") for y in block.calls[0].results if isinstance(y, Param)
    }
    for steps in block.columns:
        if not isinstance(steps[0], Node):
            continue
        for tensors in zip(*([*step.present, *step.results] for step in steps), strict=True):
            params = [weights.replaced.get(x, x) for x in tensors]
            if isinstance(params[0], Param):
                keys = [weights.keys[param] for param in params]
                role = "-" + params[0].name.rpartition("/")[2].replace("_", "-")
                role = role if all(key.endswith(role) for key in keys) else ""
                layers = tuple(key.removesuffix(role) for key in keys)
                entries[tensors[0], steps[0]] = _Entry(layers, role, f"{_describe_layers(layers, role, steps[0])}_name")
    return entries


def _describe_layers(layers: Column, role: str, reader: Node) -> str:
    """Return a word for the layers that own a weight: their name if only a count tells them apart, or else the op's."""
    if stem := find_stem(layers):
        return stem
    if isinstance(reader.op, ops.Fold) and role == "-kernel":
        return "layer"
    return reader.op.name.removeprefix("fold_")


def _split_words(name: str) -> list[str]:
    return re.findall(r"[A-Za-z]+|[0-9]+|[^A-Za-z0-9]", name)


def _shorten_names(columns: Sequence[Sequence[str]]) -> list[str]:
    """Return for each column the words that its names start and end with, but for those that all columns have there."""
    starts = []
    ends = []
    for names in columns:
        words = list(map(_split_words, names))
        starts.append(common_start(words))
        ends.append(common_start([each[len(starts[-1]) :][::-1] for each in words])[::-1])
    start_count, end_count = (len(common_start(part)) if len(columns) > 1 else 0 for part in (starts, ends))
    names = ["".join([*start[start_count:], "_", *end[end_count:]]) for start, end in zip(starts, ends, strict=True)]
    # A variable cannot start with a number, so 1_conv becomes conv_1.
    return [re.sub(r"^([^A-Za-z]*)(.*)", r"\2_\1", name) if re.search("[A-Za-z]", name) else "" for name in names]
