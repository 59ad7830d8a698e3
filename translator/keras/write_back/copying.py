"""Turns a folder's parameters back into the arrays of a Keras file."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from nnlib.common import Array
from nnlib.graph import Param
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.files.weight_stores import digest_of
from translator.keras.write_back.files import KerasTemplate
from translator.keras.write_back.widths import ResizedConfig, list_followers
from translator.model.core import Model
from translator.model.param_origins import ParamOrigin
from translator.request import Request

_REBUILD = "Build the model in Keras as it is in the folder, save it, and give that file as --like"


class KerasCopy:
    """A copy of `template`, which `request` names as its model or as its weights."""

    def __init__(self, template: KerasTemplate, request: Request, read: Callable[[Request], Model]) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._template = template
        self._request = replace(request, keeps_origins=True)
        self._read = read
        self._arrays: dict[str, Array] = {}
        self._is_resized = False
        self.model = read(self._request)
        if request.weights and template.config:
            self.warnings.append(
                f"The copy keeps the config of {template.path}, which is not compared. Load it as weights for "
                f"{request.path}"
            )

    def read_copy(self, file: Path) -> Model:
        request = self._request
        return self._read(replace(request, weights=file) if request.weights else replace(request, path=file))

    def resize(self, factors: Mapping[Param, Fraction]) -> None:
        try:
            self._template = self._make_resized_template(factors)
        except TranslationError as error:
            raise TranslationError(f"the source cannot hold them, since {error}. {_REBUILD}") from error
        vars(self).pop("_origins", None)
        self._is_resized = True

    def _make_resized_template(self, factors: Mapping[Param, Fraction]) -> KerasTemplate:
        """Return the file with the new widths in its config, and with zeros in the arrays that those change."""
        if self._request.weights:
            raise TranslationError("it gives only the weights, and no config to change")
        # The layers behind a cut must fit too.
        request = replace(self._request, outputs=())
        whole = self._read(request) if self._request.outputs else self.model
        config = ResizedConfig(self._template.config or {}, whole)
        widths = config.change_widths(
            {layer.name: factors[param] for layer in self.model.layers for param in layer.params if param in factors}
        )
        # The reader says which shapes the arrays need, if it starts those layers afresh.
        followers = list_followers(whole.layers, widths)
        weighted = [layer.name for layer in followers if not whole.param_origins.keys().isdisjoint(layer.params)]
        fresh = self._read(replace(request, skip_weights=dict.fromkeys(weighted) | widths))
        config.restate_inputs(fresh)
        own = {param.name for param in self.model.params}
        behind = {param.name: param.shape for param in whole.params if param.name not in own}
        if unfit := [param.name for param in fresh.params if behind.get(param.name, param.shape) != param.shape]:
            raise TranslationError(f"{unfit[0]!r}, which the folder lacks, would need another shape")
        needed = {param.name: origin for param, origin in fresh.param_origins.items()}
        zeros: dict[str, Array] = {}
        for param, origin in self._origins.items():
            if param.name in needed:
                for old, new in zip(origin.arrays, needed[param.name].arrays, strict=False):
                    if old.shape != new.shape:
                        zeros |= dict.fromkeys(self._list_places(old), np.zeros(new.shape, old.dtype))
        template = self._template.make_variant(zeros, config.config)
        self.model = self.read_copy(template.path)
        self.notes += [f"Layer {name!r} now has a width of {width} in the config" for name, width in widths.items()]
        return template

    def assign(self, param: Param, value: Array) -> str | None:
        origin = self._origins.get(param)
        if origin is None:
            return "the source has no array for it, and computes it from its config or from other arrays"
        # Two parameters may share an array, as a GRU's biases do.
        present = [
            self._arrays[each.name] if each.name in self._arrays else each.read_exact() for each in origin.arrays
        ]
        arrays = origin.invert(value, present)
        if arrays is None:
            return "it is more than a rearrangement of the source's arrays, so its value cannot be turned back"
        for array, values in zip(origin.arrays, arrays, strict=True):
            self._arrays |= dict.fromkeys(self._list_places(array), values)
        return None

    def write(self, file: Path) -> list[Path]:
        drops_state = self._template.has_optimizer_state and (self._is_resized or bool(self._arrays))
        if drops_state:
            self.notes.append("The optimizer's state is left out, since it belongs to the source's weights")
        if any(self._template.arrays[name].dtype == "float16" for name in self._arrays):
            self.notes.append("Changed arrays that float16 would round are stored as float32")
        source = self._template.path
        if source.stem.endswith(".weights") and not file.stem.endswith(".weights"):
            self.warnings.append(f"Keras loads the copy only under a name that ends in .weights{source.suffix}")
        elif file.stem.endswith(".weights") and not source.stem.endswith(".weights"):
            self.warnings.append(
                f"Keras expects another layout in a .weights{file.suffix}. Take .weights out of the name"
            )
        return self._template.write(file, self._arrays, drops_state=drops_state)

    def _list_places(self, array: StoredArray) -> list[str]:
        return [array.name, *self._duplicates.get(array.name, ())]

    @property
    def _duplicates(self) -> dict[str, list[str]]:
        if self._request.custom_objects is not None:
            return {}
        return {array.name: [each.name for each in others] for array, others in self.model.duplicates.items()}

    @functools.cached_property
    def _origins(self) -> dict[Param, ParamOrigin]:
        """The model's origins in terms of the template's arrays, since the reader has closed its own file."""
        if self._request.custom_objects is not None:
            return self._find_origins_by_value()
        return {
            param: replace(origin, arrays=[self._template.arrays[array.name] for array in origin.arrays])
            for param, origin in self.model.param_origins.items()
            if all(array.name in self._template.arrays for array in origin.arrays)
        }

    def _find_origins_by_value(self) -> dict[Param, ParamOrigin]:
        """Keras loads a model with custom objects, and the reader sees only its variables. Their values tell.

        Where arrays are equal, as biases of zeros are, Keras loads a probe in which they are not.
        """
        origins = self.model.param_origins
        shapes = {array.shape for origin in origins.values() for array in origin.arrays}
        names = _group_by_value(self._template, shapes)
        nudged = {
            name: _nudge(self._template.arrays[name], step)
            for equal in names.values()
            for step, name in enumerate(equal[1:], 1)
        }
        if nudged:
            probe = self._template.make_variant(nudged)
            origins = self.read_copy(probe.path).param_origins
            names = _group_by_value(probe, shapes)
        params = {param.name: param for param in self.model.params}
        located = {}
        for param, origin in origins.items():
            matches = [names.get(digest_of(array), []) for array in origin.arrays]
            if param.name in params and all(len(each) == 1 for each in matches):
                arrays = [self._template.arrays[name] for (name,) in matches]
                located[params[param.name]] = replace(origin, arrays=arrays)
        return located


def _group_by_value(template: KerasTemplate, shapes: Collection[tuple[int, ...]]) -> dict[bytes, list[str]]:
    names = defaultdict(list)
    for name, array in template.arrays.items():
        if array.shape in shapes and array.dtype.startswith("float"):
            names[digest_of(array)].append(name)
    return names


def _nudge(array: StoredArray, step: int) -> Array:
    values = array.read()
    values.flat[0] += step
    return values
