"""The second stage of lowering: adds the ops for each call of a layer, in running order."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Graph, Node, Param, Tensor
from translator.common.errors import TranslationError, about
from translator.common.stored_arrays import StoredArray
from translator.keras.bare.crossentropy import LOOKS_FOR_LOGITS
from translator.keras.config.network import ADD_LOSS, INPUT, CallSite, KerasLayer, Result, in_running_order
from translator.keras.config.nodes import map_leaves
from translator.keras.files.budget import Budget
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import Assignment
from translator.keras.integers import IntegerTypes
from translator.keras.lowering.inline import FlatNetwork
from translator.keras.lowering.labels import abbreviate_class
from translator.keras.lowering.table import Call, StaticValue, array_count_error
from translator.keras.parameter_counts import stored_size
from translator.keras.prepare import PreparedLayer, Problem
from translator.keras.training.added_terms import AddedTerms
from translator.keras.training.logits import copies_tensor
from translator.keras.training.regularizers import LoweredLayer
from translator.keras.training.shared_layers import SharedLayers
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
    duplicates: dict[StoredArray, list[StoredArray]] = field(default_factory=dict)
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
                self._lower_in_scope(site)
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

    def lower_added_terms(
        self, added: list[CallSite], problems: Mapping[KerasLayer, Problem], terms: AddedTerms
    ) -> None:
        """Lower what only `add_loss` and `add_metric` read, after the outputs. A failure here stops only training.

        These calls stay out of `calls`, since prediction has none of them.
        """
        sites = in_running_order(result for site in added for result in site.arguments)
        sites = [site for site in sites if site not in self.calls]
        calls = self.calls
        layers = self.layers
        self.calls = dict(calls)
        self.layers = {}
        failures = self._lower_apart(sites, problems)
        kept = []
        for site in added:
            source = site.arguments[0] if len(site.arguments) == 1 else Result(site)  # which has no value
            term = None if source.site in failures else self._values.get(source)
            term = term if isinstance(term, Tensor) and not isinstance(term, Param) else None
            name = self.flat.names[site.layer]
            if term:
                kept.append(source)
                term = self._builder.convert(name, term, DType.FLOAT) if term.dtype is DType.INTEGER else term
            if site.layer.kind != ADD_LOSS:
                terms.metrics.append((str(site.layer.config.get("metric_name")), term))
            elif term:
                terms.losses.append((name, term))
            else:
                reason = failures.get(source.site, "it depends on no input's values")
                self.untrainable["add_loss"] = f"The term that {name!r} adds to the loss cannot be read ({reason})"
        for site in (site for site in in_running_order(kept) if site not in calls):
            call = self.calls[site]
            lowered = layers.setdefault(site.layer, LoweredLayer(call.name, self._params[site.layer], []))
            lowered.results.extend(filter(None, call.results))
        self.calls = calls
        self.layers = layers
        terms.nodes = self.nodes

    def _lower_apart(self, sites: list[CallSite], problems: Mapping[KerasLayer, Problem]) -> dict[CallSite, str]:
        """Lower calls that no output needs. Return the reason for each that fails, or that reads one which has."""
        shared = SharedLayers(self.stored, self.flat.names, self.budget.file_bytes)
        failures: dict[CallSite, str] = {}
        for site in sites:
            if reasons := [failures[result.site] for result in site.arguments if result.site in failures]:
                failures[site] = reasons[0]
                continue
            try:
                if site.layer.kind == INPUT:
                    raise TranslationError(f"--outputs leaves out its input {site.layer.name!r}")
                if site.layer not in self.prepared:
                    raise TranslationError(f"layer {self.flat.names[site.layer]!r}: {problems[site.layer].reason}")
                if self.prepared[site.layer].slots or self.prepared[site.layer].binds_arrays:
                    self._redirect(site, shared.find_original(site.layer))
                self._lower_for_training(site)
            except TranslationError as error:
                failures[site] = str(error)
        return failures

    def _redirect(self, site: CallSite, original: KerasLayer) -> None:
        """Make a call of a layer's second listing one of the layer itself."""
        if original is site.layer:
            return
        if site.layer in self.fresh and original not in self.fresh:
            raise TranslationError(f"in --skip-weights, name {self.flat.names[original]!r}, which is the same layer")
        for array, second in zip(self.stored.get(original, []), self.stored.pop(site.layer, []), strict=False):
            self.duplicates.setdefault(array, []).append(second)
        site.layer = original

    def _lower_for_training(self, site: CallSite) -> None:
        name = self.flat.names[site.layer]
        if extras := self.prepared[site.layer].unknown_keywords(site.keywords):
            raise TranslationError(f"layer {name!r} called with {', '.join(extras)} is not implemented")
        if not self._params[site.layer] and site.layer not in self.fresh:
            self.budget.spend_on_stored(self.stored.get(site.layer, []))
        states = len(self._builder.states)
        self._lower_in_scope(site)
        if len(self._builder.states) > states or any(node.op.on_host for node in self.calls[site].nodes):
            raise TranslationError(f"layer {name!r} is stateful or preprocesses, which only an output's layers can")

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

    def _lower_in_scope(self, site: CallSite) -> None:
        # Like Keras, arithmetic on a file's numbers may give infinity or NaN.
        with (
            about(f"layer {self.flat.names[site.layer]!r} ({site.layer.saved_class})"),
            np.errstate(all="ignore"),
            self._builder.within(*self.flat.scopes[site]),
        ):
            self._lower_call(site)

    def _lower_call(self, site: CallSite) -> None:
        layer = site.layer
        if layer.kind == LOOKS_FOR_LOGITS and any(map(self.is_copy, site.arguments)):
            raise TranslationError("behind a layer that only copies, Keras finds no logits. That is not implemented")
        prepared = self.prepared[layer]
        first_node = len(self._builder.nodes)
        call = self._make_call(site)
        sources = {self._values[result]: result for result in reversed(site.arguments)}
        call.masks = {
            x: self.masks[source] for x, source in sources.items() if source in self.masks and isinstance(x, Tensor)
        }
        inputs = prepared.bind_inputs(call, layer.kind, self.era)

        results = self._run_builder(prepared, call, inputs)
        if len(results) > 1 and site in self.flat.single_result_sites:
            raise TranslationError(
                f"it gives {len(results)} tensors, and only one is read. In --outputs, name each, as in "
                f"{call.name}:0,{call.name}:1. In place of a Sequential, build a functional model"
            )
        nodes = self._builder.nodes[first_node:]
        results = [self.integers.guard(call, sources, nodes, result, layer.is_bare_op) for result in results]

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
            duplicates=self.duplicates,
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
            raise array_count_error(call, prepared.slots)
        if not prepared.can_take(call, inputs):
            raise TranslationError(f"it cannot take {len(inputs)} inputs. Save the model again")
        try:
            return prepared.lower(call, inputs)
        except ValueError as error:
            raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
