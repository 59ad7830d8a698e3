"""Writes a .caffemodel with a folder's weights: a copy of an existing one, or a new one from the net's text.

A parameter is its blob as it is stored, so nothing is rearranged.
"""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

from google.protobuf.message import DecodeError

from nnlib.common import Array
from nnlib.graph import Param
from nnlib.storage import file_kinds
from translator.caffe import reader
from translator.caffe.diagnostics.notes import quote_names
from translator.caffe.files import caffemodel, schema
from translator.caffe.files.prototxt import CaffeNet
from translator.caffe.files.schema import Message
from translator.caffe.lowering.parameters import Parameters, has_blobs
from translator.common import hdf5, limits
from translator.common.errors import TranslationError, about, first_bytes
from translator.common.stored_arrays import StoredArray
from translator.model.core import Model
from translator.request import Request

BlobPlace = tuple[str, int]
"""A layer's name, and the blob's position in it."""

_FROM_THE_TEXT = "For a new head, give the net's .prototxt as --like"


def is_text(path: Path) -> bool:
    """Whether the file is a net or a solver, and no weights."""
    return file_kinds.kind_of(path) is file_kinds.PROTOTXT or not re.search(rb"[\0-\x08]", first_bytes(path))


class _CaffeCopy:
    """What both kinds of file share: the net that `request` names, over the weights that it names."""

    def __init__(self, request: Request) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._request = request
        self._widths: dict[str, int] = {}
        self._values: dict[Param, Array] = {}
        self.model, self._net, self._parameters = self._read(request.weights)

    def _read(self, weights: Path | None) -> tuple[Model, CaffeNet, Parameters]:
        """Unlike a translation, this looks for no weights beside the net."""
        net, solver = reader.read_net(self._request)
        for layer in (layer for layer in net.layers if layer.name in self._widths):
            layer.spec.ClearField("blobs")
            if (settings := reader.width_settings_of(layer)) is not None:
                settings.num_output = self._widths[layer.name]
        with contextlib.ExitStack() as stack:
            with about(weights):
                stored = stack.enter_context(caffemodel.open_weights(weights)) if weights else {}
            parameters = Parameters(net.layers, stored, origin=str(weights or "the text"))
            model = reader.build_model(net, solver, parameters, self._request)
            parameters.load_values()
        return model, net, parameters

    def read_copy(self, file: Path) -> Model:
        return self._read(file)[0]


class NewCaffemodel(_CaffeCopy):
    """A .caffemodel for a net's text. It has the layers with blobs, with their names, types, bottoms and tops."""

    def resize(self, factors: Mapping[Param, Fraction]) -> None:
        for layer, blobs in self._parameters.requested.items():
            settings = reader.width_settings_of(layer)
            factor = factors.get(blobs[0][1], 1)
            if settings is not None and factor != 1:
                self._widths[layer.name] = round(settings.num_output * factor)
        self.warnings += [
            f"Layer {name!r} has {width} outputs. To use the file, set its num_output to that in {self._net.path.name}"
            for name, width in self._widths.items()
        ]
        self.model, self._net, self._parameters = self._read(None)

    def assign(self, param: Param, value: Array) -> str | None:
        self._values[param] = value
        return None

    def write(self, file: Path) -> list[Path]:
        used = set(self.model.params)
        if sum(param.value.nbytes for param in used) > limits.CAFFEMODEL_BYTES:
            raise TranslationError(f"a .caffemodel holds at most {limits.CAFFEMODEL_BYTES:,} bytes. Export to ONNX")
        content = schema.new_message("NetParameter")
        content.name = self._net.spec.name
        written: dict[str, Message] = {}
        for layer in self._net.layers:
            spec = layer.spec
            blobs = self._parameters.requested.get(layer, [])
            if spec.name in written or used.isdisjoint(param for _, param in blobs):
                continue
            written[spec.name] = content.layer.add(name=spec.name, type=spec.type, bottom=spec.bottom, top=spec.top)
            for request, param in blobs:
                blob = written[spec.name].blobs.add()
                # The forks' BN has four axes. NVIDIA's BatchNorm has them only in its older order of blobs.
                shape = request.stored_as if spec.type == "BN" else request.shape
                if shape:  # OpenCV cannot read a scalar's empty shape, which Caffe leaves out too
                    blob.shape.dim[:] = shape
                caffemodel.ProtoBlob(blob).write(self._values.get(param, param.value))
        if not written:  # a file without layers would pass for a truncated one
            content.layer.add(name=self._net.layers[0].spec.name, type=self._net.layers[0].spec.type)
        file.write_bytes(content.SerializeToString())
        lacking = [layer.name for layer in self._net.layers if has_blobs(layer) and layer.spec.name not in written]
        if lacking:
            self.warnings.append(f"The folder lacks {quote_names(dict.fromkeys(lacking))}, so the file does too")
        return []


class CaffemodelCopy(_CaffeCopy):
    """A copy of a .caffemodel of any generation, or of a .caffemodel.h5, in which only blobs' values differ."""

    def __init__(self, request: Request) -> None:
        try:
            super().__init__(request)
        except TranslationError as error:
            self._read(None)  # which raises if the net itself is at fault
            raise TranslationError(f"{error}.\n{_FROM_THE_TEXT}") from error

    def resize(self, factors: Mapping[Param, Fraction]) -> None:
        raise TranslationError(f"the source's layers have other sizes. {_FROM_THE_TEXT}")

    def assign(self, param: Param, value: Array) -> str | None:
        is_stored = any(layer in self._parameters.stored_layers for layer, _ in self._places[param])
        if not (is_stored and param in self._parameters.trained):
            return f"the source has no blob for it. {_FROM_THE_TEXT}"
        self._values[param] = value
        return None

    @functools.cached_property
    def _places(self) -> dict[Param | None, list[BlobPlace]]:
        """Each parameter's blobs, even in layers that only share it and that the folder lacks."""
        places = defaultdict(list)
        for layer in self._net.layers:
            for position in range(len(self._parameters.requested.get(layer) or layer.spec.param)):
                _, param = self._parameters.find(layer, position)
                places[param].append((layer.spec.name, position))
        return places

    def write(self, file: Path) -> list[Path]:
        source = self._request.weights
        assert source
        values = {place: value for param, value in self._values.items() for place in self._places[param]}
        if first_bytes(source).startswith(hdf5.MAGIC):
            _write_hdf5(source, file, values)
        else:
            content = caffemodel.parse_binary(source.read_bytes())
            self._fill_binary(content, values)
            file.write_bytes(content.SerializeToString())
        filled = [param.name for param in self.model.params if param not in self._parameters.trained]
        if filled:
            self.warnings.append(
                f"Like the source, the file lacks {quote_names(filled)}, which Caffe fills by itself. To have the "
                "folder's values, give the net's .prototxt as --like"
            )
        return []

    def _fill_binary(self, content: Message, values: dict[BlobPlace, Array]) -> None:
        # The net that was trained may share a blob with layers that this one lacks. In that net, their copies would
        # overwrite it on loading.
        own = {layer.spec.name for layer in self._parameters.requested}
        for places in _group_shared_blobs(content).values():
            if changed := next((place for place in places if place in values), None):
                values |= {place: values[changed] for place in places if place[0] not in own}
        for name, layer in caffemodel.list_layers(content):
            for position, blob in enumerate(caffemodel.proto_blobs_of(layer)):
                if (name, position) in values:
                    blob.write(values[name, position])


def _write_hdf5(source: Path, file: Path, values: Mapping[BlobPlace, Array]) -> None:
    with caffemodel.open_weights(source) as stored:
        arrays = {
            blob.name: values[name, position].reshape(blob.shape)
            for name, blobs in stored.items()
            for position, blob in enumerate(blobs)
            if isinstance(blob, StoredArray) and (name, position) in values
        }
    hdf5.write_copy(source, file, arrays)


def _group_shared_blobs(content: Message) -> dict[str, list[BlobPlace]]:
    """Return the blobs of a WeightFile by the names under which its own layers share them."""
    groups = defaultdict(list)
    for layers, read_name in (content.layer, _read_share_name), (content.layers, caffemodel.decode_name):
        for layer in layers:
            for position, name in enumerate(map(read_name, layer.param)):
                if name:
                    groups[name].append((caffemodel.decode_name(layer.name), position))
    return groups


def _read_share_name(param_spec: bytes) -> str:
    try:
        return str(schema.new_message("ParamSpec").FromString(param_spec).name)
    except DecodeError:
        raise TranslationError("a layer's `param` is damaged. Copy or download the weights again") from None
