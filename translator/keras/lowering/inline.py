"""Inlines nested models, which leaves one flat graph of layer calls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nnlib.graph import Scope, UniqueNames
from translator.common.errors import TranslationError
from translator.keras.config.network import INPUT, CallSite, KerasLayer, Network, Result, in_running_order
from translator.keras.config.nodes import find_leaves, map_leaves, operands_of
from translator.keras.files.era import Era


@dataclass
class FlatNetwork:
    """A network whose nested models are inlined."""

    inputs: dict[str, CallSite] = field(default_factory=dict)
    outputs: dict[str, Result] = field(default_factory=dict)
    names: dict[KerasLayer, str] = field(default_factory=dict)
    """A layer's own name, or its path through the nested models where that name is not unique."""
    results: dict[str, list[Result]] = field(default_factory=dict)
    """What each layer's calls give, under every name by which a user may ask for it."""
    single_result_sites: set[CallSite] = field(default_factory=set)
    """The calls of which only one result is read, whatever their layer gives."""
    scopes: dict[CallSite, tuple[Scope, ...]] = field(default_factory=dict)
    """For each call of a layer, those of the nested models around it, and its own."""
    submodels: dict[str, list[KerasLayer]] = field(default_factory=dict)
    """The layers in each nested model, by its path, and also by its own name if no other has that."""
    added: list[CallSite] = field(default_factory=list)
    """The calls that `add_loss` and `add_metric` have left, once for each call of their model."""


def inline_network(network: Network, era: Era) -> FlatNetwork:
    return _Inliner(network, era).flat


class _Inliner:
    def __init__(self, network: Network, era: Era) -> None:
        self.flat = FlatNetwork()
        # Keras 3 up to 3.15 overrides the `training` of each call with the model's, and saves a default there.
        self._honours_training = not (3,) <= era.version < (3, 16)
        self._saves_masks = era.version >= (3,)
        self._name_counts = Counter(layer.name for layer in set(network.leaves()) if layer.kind != INPUT)
        self._unique = UniqueNames()
        self._scopes: list[Scope] = []
        input_names = UniqueNames()
        output_names = UniqueNames()
        self.flat.inputs = {input_names.take(name): result.site for name, result in network.inputs}
        results = self._inline_model(network, [result for _, result in network.inputs], "", None)
        names = [name for name, _ in network.outputs]
        names += [names[-1]] * (len(results) - len(names))  # a Sequential names only its first result
        for name, result in zip(names, results, strict=True):
            self.flat.outputs[output_names.take(name)] = _require_result(result, name)
        self.flat.results |= {name: [Result(site)] for name, site in self.flat.inputs.items()}
        self._list_submodels(network)

    def _list_submodels(self, network: Network) -> None:
        nested = list(_nested_models(network, ""))
        counts = Counter(layer.name for layer in {layer for _, layer, _ in nested})
        for path, layer, inner in nested:
            members = [leaf for leaf in inner.leaves() if leaf in self.flat.names]
            self.flat.submodels[path] = members
            if counts[layer.name] == 1:
                self.flat.submodels[layer.name] = members

    def _inline_model(self, network: Network, arguments: list[Any], path: str, training: bool | None) -> list[Any]:
        """Inline one call of a model, and return its results. `path` is the prefix of its layers' names."""
        if len(arguments) != len(network.inputs):
            raise TranslationError(
                f"the model {path[:-1]!r} takes {len(network.inputs)} inputs, but gets {len(arguments)}"
            )
        bound: dict[CallSite, list[Any]] = {
            result.site: [argument] for (_, result), argument in zip(network.inputs, arguments, strict=True)
        }

        def resolve(result: Result) -> Any:
            results = bound[result.site]
            if result.site.layer.nested or result.site.layer.kind == INPUT:
                if not 0 <= result.index < len(results):
                    raise TranslationError(f"layer {result.site.layer.name!r} has no output {result.index}")
                return results[result.index]
            return Result(_require_result(results[0], result.site.layer.name).site, result.index)

        for site in in_running_order([*(result for _, result in network.outputs), *map(Result, network.added)]):
            if site not in bound:
                call = CallSite(site.layer, *map_leaves(Result, resolve, [site.positional, site.keywords]))
                bound[site] = self._inline_site(call, path, training)
                if network.sequential and not site.layer.nested:
                    self.flat.single_result_sites.add(bound[site][0].site)
        self.flat.added += [bound[site][0].site for site in network.added]
        # A Sequential that ends in a model of several outputs returns them all.
        last = network.outputs[-1][1]
        rest = bound[last.site][1:] if network.sequential else []
        return [resolve(result) for _, result in network.outputs] + rest

    def _inline_site(self, site: CallSite, path: str, training: bool | None) -> list[Any]:
        """Inline one call of a layer or of a nested model, and return its results."""
        layer = site.layer
        keywords = dict(site.keywords)
        if layer.kind == INPUT:
            raise TranslationError(f"the layers read {layer.name!r}, which is not among the model's inputs")
        fixed = keywords.pop("training", None)
        if fixed is not None and self._honours_training:
            training = bool(fixed)
        results: list[Any]
        if layer.nested:
            # Keras 3 saves there the masks that the inputs have anyway.
            if find_leaves(Result, keywords) and not self._saves_masks:
                raise TranslationError(f"layer {layer.name!r}: a model called with a mask is not implemented")
            self._scopes.append(Scope(layer.name, layer.saved_class, title=layer.name))
            results = self._inline_model(layer.nested, operands_of(site.positional), f"{path}{layer.name}/", training)
            self._scopes.pop()
        else:
            results = [Result(CallSite(layer, site.positional, keywords | {"training": training}))]
            scope = Scope(layer.name, layer.saved_class, title=layer.saved_class if layer.custom else "")
            self.flat.scopes[results[0].site] = (*self._scopes, scope)
            if layer not in self.flat.names:
                self.flat.names[layer] = self._unique.take(
                    layer.name if self._name_counts[layer.name] == 1 else path + layer.name
                )
        for name in {path + layer.name, self.flat.names.get(layer, path + layer.name)}:
            known = self.flat.results.setdefault(name, [])
            # A wrapper shares its name with the layer in it, which was called last.
            while known and layer.nested and known[-1].site.layer is layer.nested.wrapped:
                known.pop()
            known += [_require_result(result, name) for result in results]
        return results


def _nested_models(network: Network, path: str) -> Iterator[tuple[str, KerasLayer, Network]]:
    """Yield the path, the layer and the network of each nested model, depth first."""
    for layer in network.layers:
        # A wrapper around one plain layer has that layer's name.
        if layer.nested and not (layer.nested.wrapped and not layer.nested.wrapped.nested):
            yield path + layer.name, layer, layer.nested
            yield from _nested_models(layer.nested, f"{path}{layer.name}/")


def _require_result(value: Any, name: str) -> Result:
    if not isinstance(value, Result):
        raise TranslationError(f"{name!r} is a constant that depends on no input. Remove it from the model")
    return value
