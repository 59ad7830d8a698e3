"""The second stage of lowering: the ops for each call of a layer, in running order."""

import functools
import inspect
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnlib.graph import Graph, Param, Tensor
from translator.common.errors import TranslationError, about
from translator.keras.config.network import INPUT, KerasLayer, Result, Use, in_running_order
from translator.keras.config.nodes import exchanged, leaves, operands
from translator.keras.counts import stored_size
from translator.keras.files.budget import Budget
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import Assignment
from translator.keras.integers import IntegerTypes
from translator.keras.lowering import masks
from translator.keras.lowering.inline import Flat
from translator.keras.lowering.labels import abbreviate_class
from translator.keras.lowering.table import Call, Static
from translator.keras.prepare import Prepared
from translator.keras.training.logits import copies_tensor
from translator.keras.training.regularizers import LoweredLayer
from translator.model.builder import Builder
from translator.model.core import SourceLayer


class _Order:
    """Which calls read a result, and which must run before which."""

    def __init__(self, uses: list[Use]) -> None:
        self._places = {use: place for place, use in enumerate(uses)}
        self.readers: dict[Result, list[Use]] = defaultdict(list)
        for use in uses:
            for argument in use.arguments:
                self.readers[argument].append(use)

    def are_parallel(self, one: Use, other: Use) -> bool:
        """Only the calls that run between the two can link them."""
        first, last = sorted((one, other), key=self._places.__getitem__)
        pending, seen = [last], {last}
        while pending and first not in seen:
            earlier = {x.use for x in pending.pop().arguments if self._places[x.use] >= self._places[first]} - seen
            pending += earlier
            seen |= earlier
        return first not in seen


@dataclass
class GraphLowering:
    flat: Flat
    prepared: dict[KerasLayer, Prepared]
    stored: Assignment
    fresh: set[KerasLayer]
    era: Era
    budget: Budget
    layers: dict[KerasLayer, LoweredLayer] = field(default_factory=dict)
    calls: dict[Use, SourceLayer] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    untrainable: dict[str, str] = field(default_factory=dict)
    masks: dict[Result, Tensor] = field(default_factory=dict)
    integers: IntegerTypes = field(default_factory=IntegerTypes)
    _unchanged: dict[Result, Result] = field(default_factory=dict)
    """For each call that became no op, what it hands on."""
    _values: dict[Result, Tensor | Static] = field(default_factory=dict)
    _builder: Builder = field(default_factory=Builder)
    _params: dict[KerasLayer, dict[str, Param]] = field(default_factory=lambda: defaultdict(dict))
    _facts: dict[Any, Any] = field(default_factory=dict)

    def is_copy(self, result: Result) -> bool:
        while result in self._unchanged and not copies_tensor(result.use.layer, self.era):
            result = self._unchanged[result]
        return result in self._unchanged

    def graph(self, inputs: dict[Use, Tensor], uses: list[Use], outputs: dict[str, Result]) -> Graph:
        read = dict.fromkeys(use.layer for use in uses if use.layer not in self.fresh)
        self.budget.spend_on_stored([array for layer in read for array in self.stored.get(layer, [])])
        self._values |= {Result(use): tensor for use, tensor in inputs.items()}
        self.calls |= {use: SourceLayer(x.name, INPUT, use.layer, (x,)) for use, x in inputs.items()}
        for use in uses:
            if use.layer.kind != INPUT:
                # Like Keras, arithmetic on a file's numbers may give infinity or NaN.
                with (
                    about(f"layer {self.flat.names[use.layer]!r} ({use.layer.saved_class})"),
                    np.errstate(all="ignore"),
                    self._builder.within(*self.flat.scopes[use]),
                ):
                    self._add(use)
        tensors = {}
        for name, result in outputs.items():
            if not isinstance(value := self._value(result), Tensor):
                raise TranslationError(f"the output {name!r} is a size, not a tensor. Leave it out with --outputs")
            if isinstance(value, Param):
                raise TranslationError(f"the output {name!r} is a constant. Leave it out with --outputs")
            tensors[name] = value
        return self._builder.finish({tensor.name: tensor for tensor in inputs.values()}, tensors)

    def _value(self, result: Result) -> Tensor | Static:
        if result not in self._values:
            raise TranslationError(f"layer {result.use.layer.name!r} has no output {result.index}")
        return self._values[result]

    def _add(self, use: Use) -> None:
        layer, name, prepared = use.layer, self.flat.names[use.layer], self.prepared[use.layer]
        first_node = len(self._builder.nodes)
        stored, params = self.stored.get(layer, []), self._params[layer]
        call = Call(name, self._builder, stored, params, self.warnings, self.untrainable, self.budget, self._facts)
        call.positional, call.keywords = exchanged(Result, self._value, [use.positional, use.keywords])
        call.training, call.fresh = call.keywords.pop("training"), layer in self.fresh
        sources = {self._values[result]: result for result in reversed(use.arguments)}
        call.masks = {x: self.masks[r] for x, r in sources.items() if r in self.masks and isinstance(x, Tensor)}
        inputs = [] if prepared.keywords is None else list(map(call.tensor, operands(call.positional)))
        if prepared.keywords is not None:
            given = [mask for _, mask in leaves(call.keywords.get("mask"))]
            call.masks |= {x: call.tensor(mask) for x, mask in zip(inputs, given, strict=False) if mask is not None}
        if inputs and masks.hands_on(layer.kind, self.era):
            call.result_masks = [call.masks.get(inputs[0])]
        results = self._lower(prepared, call, inputs)
        if results[1:] and use in self.flat.alone:
            raise TranslationError(
                f"it gives {len(results)} tensors, and only one is read. In --outputs, name each, as in "
                f"{name}:0,{name}:1. In place of a Sequential, build a functional model"
            )
        nodes = self._builder.nodes[first_node:]
        is_bare = layer.kind.startswith("op ")
        results = [self.integers.guard(call, sources, nodes, result, is_bare) for result in results]
        for taken in [r for x, r in sources.items() if r in self.masks and x not in call.masks]:
            self._take_off_mask(taken, use)
        for index, value in enumerate(results):
            self._values[Result(use, index)] = value
            if value in sources:
                self._unchanged[Result(use, index)] = sources[value]
            elif isinstance(value, Tensor) and not isinstance(value, Param) and value not in results[:index]:
                value.name = f"{name}_{call.suffixes[index - 1]}" if 0 < index <= len(call.suffixes) else name
        self.masks |= {Result(use, index): mask for index, mask in enumerate(call.result_masks) if mask}
        lowered = self.layers.setdefault(layer, LoweredLayer(name, call.params, []))
        lowered.results.extend(value for value in results if isinstance(value, Tensor))
        self.calls[use] = SourceLayer(
            name,
            layer.saved_class,
            layer,
            tuple(value if isinstance(value, Tensor) else None for value in results),
            tuple(dict.fromkeys(self.calls[result.use] for result in use.arguments)),
            tuple(self._builder.nodes[first_node:]),
            tuple(call.params.values()),
            {param: stored_size(layer, param) for param in call.params.values()},
            abbreviate_class(layer.saved_class, self._builder.nodes[first_node:]),
        )

    @functools.cached_property
    def _order(self) -> _Order:
        """Keras runs every call, whatever the cut."""
        return _Order(in_running_order(itertools.chain(self.flat.outputs.values(), *self.flat.results.values())))

    def _take_off_mask(self, result: Result, taker: Use) -> None:
        """Later layers then find none there. On a parallel branch, that depends on which layer Keras runs first."""
        del self.masks[result]
        for use in self._order.readers[result]:
            if self._order.are_parallel(use, taker):
                raise TranslationError(
                    f"in {self.era.label} it takes the mask off a tensor that layer {self.flat.names[use.layer]!r} "
                    "reads on a parallel branch, and the order in which Keras runs the two is not implemented"
                )

    def _lower(self, prepared: Prepared, call: Call, inputs: list[Tensor]) -> list[Any]:
        if len(call.stored) != len(prepared.slots) and not call.fresh:
            raise TranslationError(
                f"it needs the arrays {[slot.role for slot in prepared.slots]}, but {len(call.stored)} are stored for "
                "it. Give the weights that were saved from this architecture"
            )
        try:
            inspect.signature(prepared.build).bind(call, *inputs)
        except TypeError:
            raise TranslationError(f"it cannot take {len(inputs)} inputs. Save the model again") from None
        self.warnings += prepared.warnings
        try:
            result = prepared.build(call, *inputs)
        except ValueError as error:
            raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
        return list(result) if isinstance(result, list | tuple) else [result]
