"""Writes a layer's new width, as after --skip-weights LAYER=WIDTH, into a model's config."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.network import INPUT
from translator.keras.handover.code import walk_objects
from translator.keras.lowering.fresh_weights import find_width_key
from translator.model.core import Model, SourceLayer

Entry = dict[str, Any]
"""A serialised layer or model, with its `class_name` and its `config`."""

_INPUT_SHAPE_KEYS = ("batch_shape", "batch_input_shape", "build_input_shape")
_CHECKED_KEYS = ("target_shape",)
"""The reader has applied these to the new input, so they fit it."""


class ResizedConfig:
    """A copy of `config`, which was read as `model`."""

    def __init__(self, config: Entry, model: Model) -> None:
        self.config = copy.deepcopy(config)
        self._model = model
        self._entries = [each for entry in _list_layers(self.config) for each in _walk_layers(entry, "")]
        self._name_counts = Counter(origin.name for origin in {layer.origin for layer in model.layers})

    def change_widths(self, factors: Mapping[str, Fraction]) -> dict[str, int]:
        """Multiply the widths of the layers in `factors`, and return the new ones. Refuse if the config states none."""
        widths = {}
        resized = {layer.name: layer for layer in self._model.layers if factors.get(layer.name, 1) != 1}
        for name, layer in resized.items():
            for entry in self._find_listings(layer):
                if entry["class_name"].startswith("CuDNN"):
                    raise TranslationError(f"layer {name!r} has cuDNN's layout")
                settings = _get_settings(entry)
                if key := find_width_key(settings):
                    settings[key] = widths[name] = round(settings[key] * factors[name])
        if not widths:
            raise TranslationError("no `units` or `filters` in its config gives this shape")
        return widths

    def restate_inputs(self, resized: Model) -> None:
        """Make Keras build each layer and nested model for the input that it has in `resized`."""
        pairs = zip(self._model.layers, resized.layers, strict=True)
        changed = {new for old, new in pairs if _list_shapes([old]) != _list_shapes([new])}
        for layer in resized.layers:
            if not changed.isdisjoint(layer.reads):
                for entry in self._find_listings(layer):
                    _restate_input(entry, layer.reads, layer.name)
        for path, entry in self._entries:
            members = set(resized.submodels.get(path, ()))
            inner = (layer for layer in resized.layers if layer.name in members)
            feeders = [each for layer in inner for each in layer.reads if each.name not in members]
            if not changed.isdisjoint(feeders):
                for each in entry, *(each for each in _list_layers(entry) if each["class_name"] == INPUT):
                    _restate_input(each, feeders, path)

    def _find_listings(self, layer: SourceLayer) -> list[Entry]:
        """A layer that several models share is listed in each. One whose name is not unique goes by its path."""
        if self._name_counts[layer.origin.name] > 1:
            return [entry for path, entry in self._entries if path == layer.name]
        return [entry for path, entry in self._entries if f"/{path}".endswith(f"/{layer.origin.name}")]


def list_followers(layers: Sequence[SourceLayer], names: Collection[str]) -> list[SourceLayer]:
    """Return the layers that depend on those of these names."""
    followers: dict[SourceLayer, None] = {}
    for layer in layers:
        if any(each in followers or each.name in names for each in layer.reads):
            followers[layer] = None
    return list(followers)


def _restate_input(entry: Entry, feeders: Iterable[SourceLayer], name: str) -> None:
    """Give an entry the shape of what `feeders` make as that of its input. Refuse if it states any other shape."""
    shape, *others = set(_list_shapes(feeders))
    for key, stated in _get_settings(entry).items():
        if not stated or key in _CHECKED_KEYS or not key.endswith(("shape", "input_dim")):
            continue
        if key not in _INPUT_SHAPE_KEYS or others or not isinstance(stated, list) or len(stated) != len(shape):
            raise TranslationError(f"the config of the later layer {name!r} states its `{key}`")
        # The batch, and any size that only --input-shape has fixed, stay as they are.
        stated[1:] = [old and (new or old) for old, new in zip(stated[1:], shape[1:], strict=True)]
    for each in walk_objects(entry):
        each.pop("build_config", None)


def _list_shapes(layers: Iterable[SourceLayer]) -> list[tuple[int | None, ...]]:
    return [result.shape if result else () for layer in layers for result in layer.results]


def _get_settings(entry: Entry) -> dict[str, Any]:
    """Before Keras 2.2.3, a Sequential's config is only the list of its layers."""
    settings = entry.get("config")
    return settings if isinstance(settings, dict) else {"name": entry.get("name"), "layers": settings}


def _list_layers(entry: Entry) -> list[Entry]:
    """Return a model's own layers, and none for a layer."""
    layers = _get_settings(entry).get("layers")
    return [each for each in layers if isinstance(each, dict) and "config" in each] if isinstance(layers, list) else []


def _walk_layers(entry: Entry, prefix: str, name: str | None = None) -> Iterator[tuple[str, Entry]]:
    """Yield a layer and those in it, each with its path. A layer in a TimeDistributed has that one's name."""
    settings = _get_settings(entry)
    name = name or settings.get("name")
    path = f"{prefix}{name}"
    yield path, entry
    inner = _list_layers(entry)
    if entry["class_name"] == "TimeDistributed":
        if _list_layers(settings["layer"]):
            inner = [settings["layer"]]
        else:
            yield from _walk_layers(settings["layer"], prefix, name)
    for each in inner:
        yield from _walk_layers(each, f"{path}/")
