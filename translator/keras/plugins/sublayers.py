"""Lets a plug-in call Keras's built-in layers, which the reader's own table lowers with their stored arrays."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from nnlib.graph import Param, Scope, Tensor
from translator.common.errors import TranslationError, about
from translator.keras.config.network import KerasLayer
from translator.keras.config.nodes import find_leaves, map_leaves
from translator.keras.files.era import Era
from translator.keras.layers import TABLE
from translator.keras.lowering.table import Call, is_constant_role
from translator.keras.plugins.binding import Binder, Declaration, Tree
from translator.keras.plugins.constructors import ConstructorOptions, construct_layer
from translator.keras.prepare import PreparedLayer, prepare_layer
from translator.plugins.tracing import PluginLayer, Value


@dataclass(eq=False)
class Sublayer(Declaration):
    """A built-in layer inside a custom one. It is called as in Keras."""

    owner: "KerasPluginLayer" = field(kw_only=True, repr=False)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with about(f"sub-layer {self.label or self.kind!r}"):
            return self.owner._call_sublayer(self, list(arguments), keywords)


class SublayerList(list[Any]):
    """A Sequential, or a plain list of layers."""

    def __call__(self, x: Any, **keywords: Any) -> Any:
        for layer in self:
            x = layer(x, **keywords)
        return x


class KerasPluginLayer(PluginLayer):
    """The `layer` that the plug-in of a Keras layer gets."""

    def __init__(self, layer: KerasLayer, call: Call, binder: Binder, era: Era) -> None:
        super().__init__(call.name, layer.config, call.builder, call.training)
        self._layer = layer
        self._outer = call
        self._binder = binder
        self._era = era
        self._has_sublayers = False

    def builtin(self, kind: str, /, **options: Any) -> Sublayer:
        """Return a layer of Keras's class `kind`. The options are its constructor's, less the sizes of its weights."""
        classes = [name for name in TABLE if name.isidentifier()]
        if kind not in classes:
            close = difflib.get_close_matches(str(kind), classes)
            hint = f"The nearest are {close}" if close else "For a Sequential, give layer.sublayers a list"
            raise TranslationError(f"{kind!r} is no built-in layer that a plug-in can use. {hint}")
        for key, value in options.items():
            if value is ...:
                raise TranslationError(f"the {key} of a {kind} is not in the file. Fill it in from the class's code")
            if value and key.endswith(("_regularizer", "_constraint")):
                raise TranslationError(f"a sub-layer's {key} is not implemented. Leave it out")
        return Sublayer(kind, options, owner=self)

    def sublayers(self, /, **declared: Any) -> SimpleNamespace:
        """Bind built-in layers to their stored arrays, and return them under the same names.

        A list stands for a Sequential or a list of layers, and a dict for a sub-layer of another custom class.
        """
        if self._has_sublayers:
            raise TranslationError("layer.sublayers is called twice. Declare all sub-layers in one call")
        self._has_sublayers = True
        tree = {name: _name_declarations(child, (name,)) for name, child in declared.items()}
        self._binder.bind_sublayers(tree)
        return SimpleNamespace(**{name: _as_objects(child) for name, child in tree.items()})

    def _call_sublayer(self, sublayer: Sublayer, positional: list[Any], keywords: dict[str, Any]) -> Any:
        if sublayer.has_arrays and not sublayer.holder:
            raise TranslationError("it has weights, so name it in layer.sublayers, and call what that returns")
        shapes = sublayer.holder.shapes if sublayer.holder else []
        layer = construct_layer(sublayer, shapes, self._era, self._layer.trainable)
        prepared = prepare_layer(layer, ConstructorOptions(layer.kind, layer.config, self._era, "channels_last"))
        if len(prepared.slots) != len(shapes):
            raise TranslationError(f"it needs {[slot.role for slot in prepared.slots]}, but the file stores {shapes}")
        call = self._make_call(sublayer, positional, keywords)
        masked = list(call.masks)
        with call.builder.within(Scope(sublayer.label or layer.kind, layer.kind)):
            results = self._build(prepared, layer, call)

        self._keep_params(sublayer, call)
        for x in masked:
            if x not in call.masks:
                del self._outer.masks[x]
        self._outer.masks |= {y: mask for y, mask in zip(results, call.result_masks, strict=False) if mask}
        values = [Value(self, y) for y in results]
        return values if len(values) > 1 else values[0]

    def _make_call(self, sublayer: Sublayer, positional: list[Any], keywords: dict[str, Any]) -> Call:
        outer = self._outer
        as_lists = [list(each) if isinstance(each, tuple) else each for each in positional]
        positional, keywords = map_leaves(Value, lambda value: value.tensor, [as_lists, keywords])
        training = keywords.pop("training", None)
        prefix = f"{sublayer.label}/"
        tensors = find_leaves(Tensor, [positional, keywords])
        return replace(
            outer,
            name=f"{outer.name}/{sublayer.label or sublayer.kind.lower()}",
            stored=sublayer.holder.arrays if sublayer.holder else [],
            params={key.removeprefix(prefix): param for key, param in outer.params.items() if key.startswith(prefix)},
            training=outer.training if training is None else bool(training),
            positional=positional,
            keywords=keywords,
            masks={x: outer.masks[x] for x in tensors if x in outer.masks},
            result_masks=(),
        )

    def _build(self, prepared: PreparedLayer, layer: KerasLayer, call: Call) -> list[Tensor]:
        if extras := prepared.unknown_keywords(call.keywords):
            raise TranslationError(f"a call with {', '.join(extras)} is not implemented")
        inputs = prepared.bind_inputs(call, layer.kind, self._era)
        if not prepared.can_take(call, inputs):
            raise TranslationError(f"a {layer.kind} cannot take {len(inputs)} inputs")
        results = prepared.lower(call, inputs)
        if results[0] not in inputs and not isinstance(results[0], Param):
            results[0].name = call.name
        return results

    def _keep_params(self, sublayer: Sublayer, call: Call) -> None:
        """Make a sub-layer's new parameters the custom layer's own, so that they are shared and frozen with it."""
        for role, param in call.params.items():
            key = f"{sublayer.label}/{role}"
            if sublayer.holder and self._outer.params.get(key) is not param:
                self._outer.params[key] = param
                param.learned &= sublayer.is_trainable
                if not is_constant_role(role):
                    call.builder.rename_param(param, self.name, key.replace("/", "_"))


def _name_declarations(declared: Any, path: tuple[str, ...]) -> Tree:
    """Return a copy of what the plug-in declares, in which each layer knows its path."""
    if isinstance(declared, Sublayer):
        return replace(declared, path=path)
    if isinstance(declared, list | tuple):
        return [_name_declarations(child, (*path, str(i))) for i, child in enumerate(declared)]
    if isinstance(declared, Mapping):
        return {name: _name_declarations(child, (*path, name)) for name, child in declared.items()}
    expected = "from layer.builtin, or a list or dict of those"
    raise TranslationError(f"the sub-layer {'/'.join(path)!r} is {declared!r:.60}, but must be {expected}")


def _as_objects(tree: Tree) -> Any:
    if isinstance(tree, list):
        return SublayerList(map(_as_objects, tree))
    if isinstance(tree, dict):
        return SimpleNamespace(**{name: _as_objects(child) for name, child in tree.items()})
    return tree
