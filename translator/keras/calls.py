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
from translator.keras.config.network import INPUT, CallSite, KerasLayer, Result, in_running_order
from translator.keras.config.nodes import iter_leaves, map_leaves, operands_of
from translator.keras.counts import stored_size
from translator.keras.files.budget import Budget
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import Assignment
from translator.keras.integers import IntegerTypes
from translator.keras.lowering import masks
from translator.keras.lowering.inline import FlatNetwork
from translator.keras.lowering.table import Call, StaticValue
from translator.keras.prepare import PreparedLayer
from translator.keras.training.logits import copies_tensor
from translator.keras.training.regularizers import LoweredLayer
from translator.model.builder import Builder
from translator.model.core import SourceLayer


class _Order:
    """Which calls read a result, and which must run before which."""

    def __init__(self, sites: list[CallSite]) -> None:
        self._places = {site: place for place, site in enumerate(sites)}
        self.readers: dict[Result, list[CallSite]] = defaultdict(list)
        for site in sites:
            for argument in site.arguments:
                self.readers[argument].append(site)

    def are_parallel(self, one: CallSite, other: CallSite) -> bool:
        """Only the calls that run between the two can link them."""
        first, last = sorted((one, other), key=self._places.__getitem__)
        pending, seen = [last], {last}
        while pending and first not in seen:
            earlier = {x.site for x in pending.pop().arguments if self._places[x.site] >= self._places[first]} - seen
            pending += earlier
            seen |= earlier
        return first not in seen


@dataclass
class GraphLowering:
    flat: FlatNetwork
    prepared: dict[KerasLayer, PreparedLayer]
    stored: Assignment
    fresh: set[KerasLayer]
    era: Era
    budget: Budget
    layers: dict[KerasLayer, LoweredLayer] = field(default_factory=dict)
    calls: dict[CallSite, SourceLayer] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    untrainable: dict[str, str] = field(default_factory=dict)
    masks: dict[Result, Tensor] = field(default_factory=dict)
    integers: IntegerTypes = field(default_factory=IntegerTypes)
    _unchanged: dict[Result, Result] = field(default_factory=dict)
    """For each call that became no op, what it hands on."""
    _values: dict[Result, Tensor | StaticValue] = field(default_factory=dict)
    _builder: Builder = field(default_factory=Builder)
    _params: dict[KerasLayer, dict[str, Param]] = field(default_factory=lambda: defaultdict(dict))
    _facts: dict[Any, Any] = field(default_factory=dict)

    def is_copy(self, result: Result) -> bool:
        while result in self._unchanged and not copies_tensor(result.site.layer, self.era):
            result = self._unchanged[result]
        return result in self._unchanged

    def graph(self, inputs: dict[CallSite, Tensor], sites: list[CallSite], outputs: dict[str, Result]) -> Graph:
        read = dict.fromkeys(site.layer for site in sites if site.layer not in self.fresh)
        self.budget.spend_on_stored([array for layer in read for array in self.stored.get(layer, [])])
        self._values |= {Result(site): tensor for site, tensor in inputs.items()}
        self.calls |= {site: SourceLayer(x.name, INPUT, site.layer, (x,)) for site, x in inputs.items()}
        for site in sites:
            if site.layer.kind != INPUT:
                # Like Keras, arithmetic on a file's numbers may give infinity or NaN.
                with (
                    about(f"layer {self.flat.names[site.layer]!r} ({site.layer.saved_class})"),
                    np.errstate(all="ignore"),
                    self._builder.within(*self.flat.scopes[site]),
                ):
                    self._add(site)
        tensors = {}
        for name, result in outputs.items():
            if not isinstance(value := self._value(result), Tensor):
                raise TranslationError(f"the output {name!r} is a size, not a tensor. Leave it out with --outputs")
            if isinstance(value, Param):
                raise TranslationError(f"the output {name!r} is a constant. Leave it out with --outputs")
            tensors[name] = value
        return self._builder.finish({tensor.name: tensor for tensor in inputs.values()}, tensors)

    def _value(self, result: Result) -> Tensor | StaticValue:
        if result not in self._values:
            raise TranslationError(f"layer {result.site.layer.name!r} has no output {result.index}")
        return self._values[result]

    def _add(self, site: CallSite) -> None:
        layer, name, prepared = site.layer, self.flat.names[site.layer], self.prepared[site.layer]
        first_node = len(self._builder.nodes)
        stored, params = self.stored.get(layer, []), self._params[layer]
        call = Call(name, self._builder, stored, params, self.warnings, self.untrainable, self.budget, self._facts)
        call.positional, call.keywords = map_leaves(Result, self._value, [site.positional, site.keywords])
        call.training, call.fresh = call.keywords.pop("training"), layer in self.fresh
        sources = {self._values[result]: result for result in reversed(site.arguments)}
        call.masks = {x: self.masks[r] for x, r in sources.items() if r in self.masks and isinstance(x, Tensor)}
        inputs = [] if prepared.keywords is None else list(map(call.tensor, operands_of(call.positional)))
        if prepared.keywords is not None:
            given = [mask for _, mask in iter_leaves(call.keywords.get("mask"))]
            call.masks |= {x: call.tensor(mask) for x, mask in zip(inputs, given, strict=False) if mask is not None}
        if inputs and masks.propagates_mask(layer.kind, self.era):
            call.result_masks = [call.masks.get(inputs[0])]
        results = self._lower(prepared, call, inputs)
        if results[1:] and site in self.flat.single_result_sites:
            raise TranslationError(
                f"it gives {len(results)} tensors, and only one is read. In --outputs, name each, as in "
                f"{name}:0,{name}:1. In place of a Sequential, build a functional model"
            )
        nodes = self._builder.nodes[first_node:]
        is_bare = layer.kind.startswith("op ")
        results = [self.integers.guard(call, sources, nodes, result, is_bare) for result in results]
        for taken in [r for x, r in sources.items() if r in self.masks and x not in call.masks]:
            self._take_off_mask(taken, site)
        for index, value in enumerate(results):
            self._values[Result(site, index)] = value
            if value in sources:
                self._unchanged[Result(site, index)] = sources[value]
            elif isinstance(value, Tensor) and not isinstance(value, Param) and value not in results[:index]:
                value.name = f"{name}_{call.suffixes[index - 1]}" if 0 < index <= len(call.suffixes) else name
        self.masks |= {Result(site, index): mask for index, mask in enumerate(call.result_masks) if mask}
        lowered = self.layers.setdefault(layer, LoweredLayer(name, call.params, []))
        lowered.results.extend(value for value in results if isinstance(value, Tensor))
        self.calls[site] = SourceLayer(
            name,
            layer.saved_class,
            layer,
            tuple(value if isinstance(value, Tensor) else None for value in results),
            tuple(dict.fromkeys(self.calls[result.site] for result in site.arguments)),
            tuple(self._builder.nodes[first_node:]),
            tuple(call.params.values()),
            {param: stored_size(layer, param) for param in call.params.values()},
        )

    @functools.cached_property
    def _order(self) -> _Order:
        """Keras runs every call, whatever the cut."""
        return _Order(in_running_order(itertools.chain(self.flat.outputs.values(), *self.flat.results.values())))

    def _take_off_mask(self, result: Result, taker: CallSite) -> None:
        """Later layers then find none there. On a parallel branch, that depends on which layer Keras runs first."""
        del self.masks[result]
        for site in self._order.readers[result]:
            if self._order.are_parallel(site, taker):
                raise TranslationError(
                    f"in {self.era.label} it takes the mask off a tensor that layer {self.flat.names[site.layer]!r} "
                    "reads on a parallel branch, and the order in which Keras runs the two is not implemented"
                )

    def _lower(self, prepared: PreparedLayer, call: Call, inputs: list[Tensor]) -> list[Any]:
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
