"""The second stage of lowering: adds the ops for each call of a layer, in running order."""

import functools
import inspect
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnlib.graph import Graph, Node, Param, Tensor
from translator.common.errors import TranslationError, about
from translator.keras.config.network import INPUT, CallSite, KerasLayer, Result, in_running_order
from translator.keras.config.nodes import iter_leaves, map_leaves, operands_of
from translator.keras.files.budget import Budget
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import Assignment
from translator.keras.integers import IntegerTypes
from translator.keras.lowering import masks
from translator.keras.lowering.inline import FlatNetwork
from translator.keras.lowering.labels import abbreviate_class
from translator.keras.lowering.table import Call, StaticValue
from translator.keras.parameter_counts import stored_size
from translator.keras.prepare import PreparedLayer
from translator.keras.training.logits import copies_tensor
from translator.keras.training.regularizers import LoweredLayer
from translator.model.builder import Builder
from translator.model.core import SourceLayer
from translator.model.param_origins import ParamOrigin


class _CallOrder:
    """Which calls read a result, and which calls depend on which."""

    def __init__(self, sites: list[CallSite]) -> None:
        self._positions = {site: position for position, site in enumerate(sites)}
        self._producers = {site: [argument.site for argument in site.arguments] for site in sites}
        self._consumers: dict[CallSite, list[CallSite]] = defaultdict(list)
        self._readers: dict[Result, list[CallSite]] = defaultdict(list)
        for site in sites:
            for argument in site.arguments:
                self._consumers[argument.site].append(site)
                self._readers[argument].append(site)

    def calls_of(self, layer: KerasLayer) -> list[CallSite]:
        return [site for site in self._positions if site.layer is layer]

    def feeds(self, earlier: CallSite, later: CallSite) -> bool:
        span = range(self._positions[earlier], self._positions[later])
        return earlier in self._reach(later, self._producers, span)

    def find_parallel_reader(self, result: Result, site: CallSite) -> CallSite | None:
        """Return a call that reads `result`, and is neither an ancestor nor a descendant of `site`."""
        readers = self._readers[result]
        # Only the calls that run between two readers can link them.
        span = range(self._positions[readers[0]], self._positions[readers[-1]] + 1)
        related = self._reach(site, self._producers, span) | self._reach(site, self._consumers, span)
        return next((reader for reader in readers if reader not in related), None)

    def _reach(self, start: CallSite, edges: dict[CallSite, list[CallSite]], span: range) -> set[CallSite]:
        pending = [start]
        seen = {start}
        while pending:
            neighbours = {site for site in edges[pending.pop()] if self._positions[site] in span} - seen
            pending += neighbours
            seen |= neighbours
        return seen


def bind_inputs(call: Call) -> list[Tensor]:
    """Return a call's positional tensors, and attach to them the masks in its `mask` keyword."""
    inputs = [call.tensor(operand) for operand in operands_of(call.positional)]
    for x, (_, mask) in zip(inputs, iter_leaves(call.keywords.get("mask")), strict=False):
        if mask is not None:
            call.masks[x] = call.tensor(mask)
    return inputs


@dataclass
class GraphLowering:
    """Builds the graph, and keeps what the training set-up and the reports need to know of each layer."""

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
    origins: dict[Param, ParamOrigin] = field(default_factory=dict)
    _passed_through: dict[Result, Result] = field(default_factory=dict)
    """The argument that each call without ops returns."""
    _values: dict[Result, Tensor | StaticValue] = field(default_factory=dict)
    _builder: Builder = field(default_factory=Builder)
    _params: dict[KerasLayer, dict[str, Param]] = field(default_factory=lambda: defaultdict(dict))
    _facts: dict[Any, Any] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        """All that have been added, also those that no output needs."""
        return self._builder.nodes

    def is_copy(self, result: Result) -> bool:
        """Whether Keras returns a copy of a tensor here, although the graph holds the tensor itself."""
        while result in self._passed_through and not copies_tensor(result.site.layer, self.era):
            result = self._passed_through[result]
        return result in self._passed_through

    def build_graph(self, inputs: dict[CallSite, Tensor], sites: list[CallSite], outputs: dict[str, Result]) -> Graph:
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
                    self._lower_call(site)
        tensors = {}
        for name, result in outputs.items():
            value = self._value_of(result)
            if not isinstance(value, Tensor):
                raise TranslationError(f"the output {name!r} is a size, not a tensor. Leave it out with --outputs")
            if isinstance(value, Param):
                raise TranslationError(f"the output {name!r} is a constant. Leave it out with --outputs")
            tensors[name] = value
        graph = self._builder.finish({tensor.name: tensor for tensor in inputs.values()}, tensors)
        for state in graph.states.values():
            if graph.rows_per_sample[graph.outputs[state.output]] != 1:
                raise TranslationError(
                    f"layer {state.layer!r} is stateful, and has several sequences for each sample, as in "
                    "TimeDistributed. That is not implemented. Rebuild it with initial_state and return_state"
                )
        stateful = {state.layer for state in graph.states.values()}
        for layer in (layer for layer in self.layers if self.flat.names[layer] in stateful):
            self._check_shared_state(layer)
        return graph

    def _check_shared_state(self, layer: KerasLayer) -> None:
        """Refuse a stateful layer with several calls, unless each is sure to read the state of the one before."""
        sites = self._order.calls_of(layer)
        if len(sites) == 1:
            return
        if not self.era.runs_in_order:
            reason = f"in {self.era.label} it is left to chance which of them the next batch continues"
        elif not all(itertools.starmap(self._order.feeds, itertools.pairwise(sites))):
            reason = "the order in which Keras runs calls on parallel branches is not implemented"
        elif not all(site in self.calls for site in sites):
            reason = "--outputs leaves out one that changes the state"
        else:
            return
        raise TranslationError(
            f"layer {self.flat.names[layer]!r} is stateful and is called {len(sites)} times, but {reason}. Give each "
            "call a layer of its own"
        )

    def _value_of(self, result: Result) -> Tensor | StaticValue:
        if result not in self._values:
            raise TranslationError(f"layer {result.site.layer.name!r} has no output {result.index}")
        return self._values[result]

    def _lower_call(self, site: CallSite) -> None:
        layer = site.layer
        prepared = self.prepared[layer]
        first_node = len(self._builder.nodes)
        call = self._make_call(site)
        sources = {self._values[result]: result for result in reversed(site.arguments)}
        call.masks = {x: self.masks[r] for x, r in sources.items() if r in self.masks and isinstance(x, Tensor)}
        inputs = [] if prepared.keywords is None else bind_inputs(call)
        if inputs and masks.propagates_mask(layer.kind, self.era):
            call.result_masks = [call.masks.get(inputs[0])]

        results = self._run_builder(prepared, call, inputs)
        if len(results) > 1 and site in self.flat.single_result_sites:
            raise TranslationError(
                f"it gives {len(results)} tensors, and only one is read. In --outputs, name each, as in "
                f"{call.name}:0,{call.name}:1. In place of a Sequential, build a functional model"
            )
        nodes = self._builder.nodes[first_node:]
        is_bare = layer.kind.startswith("op ")
        results = [self.integers.guard(call, sources, nodes, result, is_bare) for result in results]

        for x, source in sources.items():
            if source in self.masks and x not in call.masks:
                self._remove_mask(source, site)
        self._store_results(site, call, results, sources)
        self._record_layer(site, call, results, self._builder.nodes[first_node:])

    def _make_call(self, site: CallSite) -> Call:
        layer = site.layer
        positional, keywords = map_leaves(Result, self._value_of, [site.positional, site.keywords])
        training = keywords.pop("training")
        return Call(
            name=self.flat.names[layer],
            builder=self._builder,
            stored=self.stored.get(layer, []),
            params=self._params[layer],
            warnings=self.warnings,
            untrainable=self.untrainable,
            budget=self.budget,
            facts=self._facts,
            training=training,
            fresh=layer in self.fresh,
            positional=positional,
            keywords=keywords,
            integer_types=self.integers.types,
            origins=self.origins,
        )

    def _store_results(self, site: CallSite, call: Call, results: list[Any], sources: dict[Any, Result]) -> None:
        """Keep a call's results and their masks for later calls, and name the new tensors after the layer."""
        for index, value in enumerate(results):
            self._values[Result(site, index)] = value
            if value in sources:
                self._passed_through[Result(site, index)] = sources[value]
            elif isinstance(value, Tensor) and not isinstance(value, Param) and value not in results[:index]:
                has_suffix = 0 < index <= len(call.suffixes)
                value.name = f"{call.name}_{call.suffixes[index - 1]}" if has_suffix else call.name
        self.masks |= {Result(site, index): mask for index, mask in enumerate(call.result_masks) if mask}

    def _record_layer(self, site: CallSite, call: Call, results: list[Any], nodes: list[Node]) -> None:
        layer = site.layer
        lowered = self.layers.setdefault(layer, LoweredLayer(call.name, call.params, []))
        lowered.results.extend(value for value in results if isinstance(value, Tensor))
        self.calls[site] = SourceLayer(
            call.name,
            layer.saved_class,
            layer,
            tuple(value if isinstance(value, Tensor) else None for value in results),
            tuple(dict.fromkeys(self.calls[result.site] for result in site.arguments)),
            tuple(nodes),
            tuple(call.params.values()),
            {param: stored_size(layer, param) for param in call.params.values()},
            abbreviate_class(layer.saved_class, nodes),
            call.recasts_weights,
        )

    @functools.cached_property
    def _order(self) -> _CallOrder:
        """The order of all calls, since Keras runs them all, whatever --outputs keeps."""
        return _CallOrder(in_running_order(itertools.chain(self.flat.outputs.values(), *self.flat.results.values())))

    def _remove_mask(self, result: Result, remover: CallSite) -> None:
        """Remove a result's mask, so that later layers find none.

        On a parallel branch the outcome depends on which layer Keras runs first, so that is refused.
        """
        del self.masks[result]
        if reader := self._order.find_parallel_reader(result, remover):
            raise TranslationError(
                f"in {self.era.label} it takes the mask off a tensor that layer {self.flat.names[reader.layer]!r} "
                "reads on a parallel branch, and the order in which Keras runs the two is not implemented"
            )

    def _run_builder(self, prepared: PreparedLayer, call: Call, inputs: list[Tensor]) -> list[Any]:
        if len(call.stored) != len(prepared.slots) and not (call.fresh or prepared.binds_arrays):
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
