"""Spelling the parts of one function's statements so that they serve all calls of its block."""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from nnlib.common import attribute_name
from nnlib.graph import Node, Param, Tensor, keyword_defaults
from nnlib.graph.tracing import Key
from nnlib.training import layer_of
from translator.common.naming import Namer
from translator.common.quoting import python_string
from translator.emit.blocks.arguments import Column, Names, OptionParameters, Parameter, spell_sum
from translator.emit.blocks.naming import find_main_node
from translator.emit.blocks.outline import Block, BlockCall, Step
from translator.emit.python.calls import format_literal

_LONGEST_DEFAULT = 20


@dataclass(frozen=True)
class Signature:
    """What a call of a block's function must know."""

    name: str
    positions: Mapping[BlockCall, int]
    """Each call's place in the parameters' values."""
    inputs: Sequence[int]
    """Which of the block's operands it takes."""
    names: Sequence[Parameter]
    modes: Sequence[str]
    """What it is handed under the same name, such as `training`."""
    options: Sequence[Parameter]

    def values_of(self, parameter: Parameter, calls: Iterable[Step]) -> Column:
        return tuple(parameter.values[self.positions[cast(BlockCall, call)]] for call in calls)


def _default_of(option: Parameter) -> str | None:
    usual = option.usual
    is_handy = (
        option.values.count(usual) > max(1, len(option.values) / 3)
        and len(usual) <= _LONGEST_DEFAULT
        and "[" not in usual
    )
    return usual if is_handy else None


class Speller:
    """It speaks of a tensor or a step as it is in the block's first call, and finds the others itself."""

    def __init__(self, block: Block, keys: Mapping[Key, str], callees: Mapping[Block, Signature], namer: Namer) -> None:
        self.block = block
        self.call = block.calls[0]
        self.namer = namer
        self._keys = keys
        self._callees = callees
        self.steps = {column[0]: column for column in block.columns}
        """For each step, its counterparts in all calls."""
        self._counterparts: dict[Any, tuple[Any, ...]] = dict(self.steps)
        for column in self.steps.values():
            for tensors in zip(*((*step.present, *step.results) for step in column), strict=True):
                self._counterparts[tensors[0]] = tensors

        self.inputs = {x: namer.fresh("x") for x in self.call.present} if self.call.scope else {}
        self._modes: set[str] = set()
        self._used_inputs: set[Tensor] = set()
        self._options = OptionParameters(namer)
        numbers = {
            callee.values_of(parameter, self.steps[step])
            for step, callee in self._list_callees()
            for parameter in callee.names
            if parameter.is_number
        }
        words: dict[Column, str] = {}
        for names, word in self._list_names():
            words.setdefault(names, word)
        self._names = Names(words, namer, numbers)

    def _list_callees(self) -> Iterator[tuple[BlockCall, Signature]]:
        return (
            (step, self._callees[step.block])
            for step in self.steps
            if isinstance(step, BlockCall) and step.block in self._callees
        )

    def _list_names(self) -> Iterator[tuple[Column, str]]:
        layers = defaultdict(list)
        for node in (step for step in self.steps if isinstance(step, Node)):
            layers[node.layer].append(node)
        words = {layer: find_main_node(nodes).op.name for layer, nodes in layers.items()}
        for step, column in self.steps.items():
            word = words[step.layer] if isinstance(step, Node) else "name"
            if isinstance(step, Node):
                params = [self._param_names(x) for x in step.present if isinstance(x, Param)]
                yield from ((names, word) for each in params for names in (tuple(map(layer_of, each)), each))
            elif callee := self._callees.get(step.block):
                yield from ((callee.values_of(each, column), each.name.rstrip("_0123456789")) for each in callee.names)
            yield from ((self._keys_of(value), word) for value in self.list_saved(step))

    def _param_names(self, param: Tensor) -> Column:
        return tuple(each.name for each in self._counterparts[param])

    def _keys_of(self, value: Key) -> Column:
        return tuple(self._keys[each] for each in self._counterparts.get(value, [value]))

    def is_saved(self, value: Key) -> bool:
        return value in self._keys

    def list_saved(self, step: Step) -> list[Key]:
        """Return those of a step's results, and of its cache, that `t` holds."""
        values: list[Key] = [*step.results, step] if isinstance(step, Node) else [*step.results]
        return list(filter(self.is_saved, values))

    def _spell_name(self, column: Column, as_number: bool = False) -> str:
        template = self._names.template(column)
        if template.parameter is None:
            return template.prefix if as_number else python_string(template.prefix)
        value = spell_sum(template.parameter.name, template.offset)
        if as_number or not (template.prefix or template.suffix or template.parameter.is_number):
            return value
        before, after = (re.sub("[{}]", r"\g<0>\g<0>", python_string(x)) for x in (template.prefix, template.suffix))
        return f"f{before[:-1]}{{{value}}}{after[1:]}"

    def spell_param_name(self, param: Tensor) -> str:
        return self._spell_name(self._param_names(param))

    def spell_layer_of(self, param: Tensor) -> str:
        return self._spell_name(tuple(map(layer_of, self._param_names(param))))

    def spell_saved(self, value: Key) -> str:
        """Return the place in `t` of a tensor, or of a node's cache."""
        keys = self._keys_of(value)
        attribute = attribute_name(keys[0])
        if len(set(keys)) == 1 and attribute.isidentifier() and not keyword.iskeyword(attribute):
            return f"t.{attribute}"
        return f"t[{self._spell_name(keys)}]"

    def spell_operand(self, x: Tensor) -> str:
        if isinstance(x, Param):
            return f"p[{self.spell_param_name(x)}]"
        if x in self.inputs:
            self._used_inputs.add(x)
            return self.inputs[x]
        return self.spell_saved(x)

    def word_for(self, x: Tensor) -> str:
        """Return what to call a variable that holds `x`: as much of its name as all calls share."""
        if x in self.inputs:
            return self.inputs[x]
        if not self.is_saved(x):
            return x.name
        template = self._names.template(self._keys_of(x))
        shared = attribute_name(template.suffix or template.prefix).strip("_")
        return shared if shared[:1].isalpha() else f"branch_{shared}".rstrip("_")

    def use_mode(self, name: str) -> str:
        self._modes.add(name)
        return name

    def spell_layer_call(
        self, function: str, node: Node, operands: Sequence[tuple[str, str | None]], **given: str
    ) -> list[str]:
        """Return the arguments for a function of nnlib. Operands are (name, code); `given` overrides attributes."""
        arguments = []
        skipped = False  # operands after an absent one need their keywords
        for name, code in operands:
            if code is None:
                skipped = True
            else:
                arguments.append(f"{name}={code}" if skipped else code)
        stated = [cast(Node, each).op.keywords(function) for each in self.steps[node]]
        for name, default in keyword_defaults(function).items():
            if name in given:
                arguments.append(f"{name}={given[name]}")
            elif any(name in keywords for keywords in stated):
                column = tuple(format_literal(keywords.get(name, default)) for keywords in stated)
                arguments.append(f"{name}={self._options.spell(name, column)}")
        return arguments

    def spell_block_call(self, call: BlockCall) -> list[str]:
        """Return the arguments that follow the tensors."""
        callee = self._callees[call.block]
        arguments = [
            self._spell_name(callee.values_of(each, self.steps[call]), each.is_number) for each in callee.names
        ]
        arguments += map(self.use_mode, callee.modes)
        for option in callee.options:
            column = callee.values_of(option, self.steps[call])
            if set(column) != {_default_of(option)}:
                arguments.append(f"{option.name}={self._options.spell(option.name, column)}")
        return arguments

    def finish(self, name: str) -> tuple[Signature, list[str]]:
        """Once the body is spelled, return the signature, and the parameters from the block's operands on."""
        modes = [mode for mode in ("training", "rng", "frozen", "wanted") if mode in self._modes]
        inputs = {position: self.inputs[x] for position, x in enumerate(self.inputs) if x in self._used_inputs}
        positions = {call: position for position, call in enumerate(self.block.calls)}
        signature = Signature(name, positions, list(inputs), self._names.parameters, modes, self._options.parameters)
        options = [f"{each.name}={_default_of(each)}" if _default_of(each) else each.name for each in signature.options]
        keyword_only = ["*", *options] if options else []
        return signature, [*inputs.values(), *(each.name for each in signature.names), *modes, *keyword_only]
