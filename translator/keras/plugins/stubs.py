"""Makes the stub of a plug-in for each Keras layer that needs one, with its inputs, weights and sub-layers."""

import contextlib
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nnlib.common import Shape, printable
from nnlib.graph import Tensor, UniqueNames
from translator.common.errors import TranslationError
from translator.common.naming import Namer
from translator.common.quoting import python_string
from translator.keras.config.network import INPUT, CallSite, KerasLayer, Network, Result, in_running_order
from translator.keras.config.nodes import find_leaves, own_keywords
from translator.keras.files.budget import Budget
from translator.keras.files.era import Era
from translator.keras.files.weight_stores import Assignment, WeightStore
from translator.keras.graph_lowering import GraphLowering
from translator.keras.integers import IntegerTypes
from translator.keras.lowering.inline import FlatNetwork
from translator.keras.plugins.binding import CONTAINERS, members_of
from translator.keras.plugins.holders import (
    AttributePath,
    Holder,
    LayerContents,
    in_creation_order,
    recurrent_kind,
    split_number,
)
from translator.keras.prepare import PreparedLayer
from translator.plugins.stubs import MAX_STUBS, Stub

_OMITTED_SETTINGS = (
    "name", "trainable", "dtype", "batch_input_shape", "function", "function_type", "module", "mask_type", "is_merge",
)  # fmt: skip
# The usual options that leave no trace in a layer's arrays, by a part of its class's name.
_UNSTORED_OPTIONS = {
    "Conv": ("strides", "padding", "activation"),
    "Dense": ("activation",),
    "Embedding": ("mask_zero",),
    "GRU": ("return_sequences",),
    "Group": ("groups",),
    "LSTM": ("return_sequences",),
    "LayerNorm": ("epsilon",),
    "RNN": ("return_sequences",),
}
_MAX_SUBLAYERS = 100
_INDENT = "    "


@dataclass(frozen=True)
class StubMaker:
    network: Network
    flat: FlatNetwork
    store: WeightStore
    era: Era
    budget: Budget
    make_inputs: Callable[[IntegerTypes], dict[CallSite, Tensor]]

    def make(self, sites: Sequence[CallSite], prepared: dict[KerasLayer, PreparedLayer]) -> list[Stub]:
        """Return a stub for each class, or for each layer whose class does not tell what it computes, as a Lambda."""
        first_sites: dict[str, CallSite] = {}
        for site in sites:
            layer = site.layer
            is_unique = layer.kind == "Lambda" or layer.kind != layer.saved_class
            first_sites.setdefault(self.flat.names[layer] if is_unique else layer.saved_class, site)
        if not first_sites:
            return []
        shown = list(first_sites.values())[:MAX_STUBS]  # the others are only counted
        stored = self._assign_arrays(prepared)
        shapes = self._infer_shapes([site for site in shown if not site.layer.input_shapes], prepared, stored)
        stubs = []
        for name, site in first_sites.items():
            arrays = stored.get(site.layer, []) if site in shown else []
            stubs.append(_make_stub(name, site, LayerContents.read(self.store, site.layer, arrays), shapes))
        return stubs

    def _assign_arrays(self, prepared: Mapping[KerasLayer, PreparedLayer]) -> Assignment:
        for layer in self.network.leaves():
            layer.is_opaque |= layer not in prepared and layer.kind not in (INPUT, "Lambda")
        try:
            return self.store.assign(self.network, {layer: entry.slots for layer, entry in prepared.items()}, [])
        except TranslationError:  # the unknown class is the refusal to report
            return {}

    def _infer_shapes(
        self, sites: Sequence[CallSite], prepared: dict[KerasLayer, PreparedLayer], stored: Assignment
    ) -> dict[Result, Shape]:
        """Lower what feeds these calls, as far as it depends on no unsupported layer, and return the shapes."""
        ready: dict[CallSite, None] = {}
        for site in in_running_order(result for reader in sites for result in reader.arguments):
            if (site.layer.kind == INPUT or site.layer in prepared) and all(x.site in ready for x in site.arguments):
                ready[site] = None
        lowering = GraphLowering(self.flat, prepared, stored, set(), self.era, self.budget)
        with contextlib.suppress(TranslationError):
            lowering.build_graph(self.make_inputs(lowering.integers), list(ready), {})
        return {
            Result(site, index): y.shape
            for site, lowered in lowering.calls.items()
            for index, y in enumerate(lowered.results)
            if y
        }


def _make_stub(name: str, site: CallSite, contents: LayerContents, shapes: Mapping[Result, Shape]) -> Stub:
    inputs = find_leaves(Result, site.positional)
    saved = site.layer.input_shapes if len(site.layer.input_shapes) == len(inputs) else [None] * len(inputs)
    weights = [
        ("/".join([*holder.path, f"weight_{variable}" if variable.isdecimal() else variable]), array.shape)
        for holder in contents.holders
        if not holder.kinds
        for variable, array in zip(holder.variables, holder.arrays, strict=True)
    ]
    return Stub(
        name,
        len(inputs),
        weights,
        _list_settings(site.layer),
        own_keywords(site.keywords),
        input_shapes=[shapes.get(result, shape) for result, shape in zip(inputs, saved, strict=True)],
        body=list(_declare_sublayers(contents)),
    )


def _list_settings(layer: KerasLayer) -> dict[str, object]:
    return {
        key: value
        for key, value in layer.config.items()
        if key not in _OMITTED_SETTINGS and not key.endswith("_initializer") and not key.startswith("output_shape")
        if value not in (None, {}, [])
    }


def _declare_sublayers(contents: LayerContents) -> Iterator[str]:
    """Yield the lines that declare the sub-layers which seem to be built-in."""
    holders = [holder for holder in contents.holders if holder.kinds][:_MAX_SUBLAYERS]
    if not holders:
        return
    yield "# The arrays suggest these classes. Take their options, and any layers without weights, from your code."
    if contents.by_attribute:
        yield "# To fit .h5 too, list them in the order in which the class makes them."
        entries = _list_attributes(LayerContents((), holders, by_attribute=True), ())
    else:
        yield "# Keep this order. To fit .keras too, give them the names of the class's attributes."
        names = UniqueNames()
        entries = []
        for holder in in_creation_order(holders):
            name = split_number(holder.path[-1])[0] if holder.made_up_class else holder.path[-1]
            entries.append((names.take(name), _spell(holder)))
    yield "own = layer.sublayers("
    identifiers = Namer(keyword.kwlist)
    for name, lines in entries:
        is_usable = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        yield from _indent(f"{name if is_usable else identifiers.fresh(name)}=", lines)
    yield ")"


def _list_attributes(contents: LayerContents, path: AttributePath) -> list[tuple[str, list[str]]]:
    """Return the name and the lines of each attribute of the sub-layer at `path`."""
    below = (holder.path for holder in contents.holders if holder.path[: len(path)] == path)
    names = dict.fromkeys(inner[len(path)] for inner in below if len(inner) > len(path))
    return [(name, _spell_attribute(contents, (*path, name))) for name in names]


def _spell_attribute(contents: LayerContents, path: AttributePath) -> list[str]:
    if holder := contents.holder_at(path):
        return _spell(holder)
    below = [holder for holder in contents.holders if holder.path[: len(path)] == path]
    steps = {holder.path[len(path)] for holder in below}
    if not all(step in CONTAINERS or split_number(step)[0] in ("", "layer_with_weights") for step in steps):
        entries = _list_attributes(contents, path)
        return ["{", *(line for name, lines in entries for line in _indent(f"{python_string(name)}: ", lines)), "},"]
    members = [_spell_attribute(contents, member) for member in members_of(contents, path)]
    return ["[  # put these in running order", *(line for lines in members for line in _indent("", lines)), "],"]


def _spell(holder: Holder) -> list[str]:
    kind, *others = holder.kinds
    inner = recurrent_kind(holder.shapes) if kind == "Bidirectional" else None
    text = f'layer.builtin("{kind}", layer={_spell_call(inner)})' if inner else _spell_call(kind)
    shapes = ", ".join(map(str, holder.shapes[:4])) + (", ..." if holder.shapes[4:] else "")
    alternatives = f"; or a {' or '.join(others)}" if others else ""
    return [printable(f"{text},  # {shapes}{alternatives}")]


def _spell_call(kind: str) -> str:
    options = [f", {key}=..." for part, keys in _UNSTORED_OPTIONS.items() if part in kind for key in keys]
    return f'layer.builtin("{kind}"{"".join(options)})'


def _indent(prefix: str, lines: Sequence[str]) -> list[str]:
    return [_INDENT + line for line in [prefix + lines[0], *lines[1:]]]
