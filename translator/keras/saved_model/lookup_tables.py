"""Reads a SavedModel's lookup tables, whose entries lie in its checkpoint, in constants or in assets."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnlib.common import Array
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import KerasLayer, Network
from translator.keras.files.checkpoint_store import CheckpointStore
from translator.keras.files.vocabularies import IDF_WEIGHTS, LOOKUP_LAYERS, TABLE, decode_token, read_asset
from translator.keras.files.weight_stores import Assignment
from translator.keras.saved_model.file import SavedModel
from translator.keras.traces.trace import CONSTANT, Output, Trace, TraceNode

_KINDS = ("HashTableV2", "MutableHashTableV2")
_INNER_LAYERS = ("", "_lookup_layer", "_index_lookup_layer", "_vectorize_layer")
_WHOLE_LINE = -2
_LINE_NUMBER = -1


def _trace_of_method(saved: SavedModel, table: int, name: str) -> Trace:
    method = saved.find(table, name)
    functions = [] if method is None else saved.objects[method].function.concrete_functions
    if not functions:
        raise TranslationError("it reads a resource that is no lookup table, which is not implemented")
    captures = saved.meta_graph.object_graph_def.concrete_functions[functions[0]].bound_inputs
    return saved.library.trace(functions[0], list(map(saved.capture, captures)))


def table_types(saved: SavedModel, table: int) -> tuple[str, str]:
    """Return the types of a table's keys and values."""
    makers = [y.node for y in _trace_of_method(saved, table, "_create_resource").outputs]
    if len(makers) != 1 or makers[0].op not in _KINDS:
        raise TranslationError(f"a table that is none of {_KINDS} is not implemented")
    return makers[0].attribute("key_dtype"), makers[0].attribute("value_dtype")


def read_table(saved: SavedModel, table: int) -> dict[Any, Any]:
    """Return a table's entries, as Python's strings and numbers."""
    columns = _read_columns(saved, table)
    keys, values = ([decode_token(x) if isinstance(x, bytes) else x for x in column] for column in columns)
    if len(keys) != len(values):
        raise TranslationError(f"its table has {len(keys):,} keys and {len(values):,} values. Save the model again")
    entries = dict(zip(keys, values, strict=True))
    if len(entries) < len(keys):
        repeated = [key for key, count in Counter(keys).items() if count > 1]
        raise TranslationError(f"its vocabulary has duplicates: {repeated[:5]!r:.200}. Correct it, and save again")
    return entries


def _read_columns(saved: SavedModel, table: int) -> list[list[Any]]:
    types = table_types(saved, table)
    if table < len(saved.checkpoint.objects) and (arrays := saved.checkpoint.objects[table].table):
        return [array.read_exact().ravel().tolist() for array in arrays]
    match _trace_of_method(saved, table, "_initialize").effects:
        case []:
            return [[], []]
        case [TraceNode("LookupTableImportV2" | "InitializeTableV2", inputs=[_, keys, values])]:
            return [_read_constant(keys, saved.size), _read_constant(values, saved.size)]
        case [TraceNode("InitializeTableFromTextFileV2") as node]:
            return _read_text_file(saved, node, types)
    raise TranslationError("its table is filled in a way that is not implemented. Give the layer a list of tokens")


def _read_constant(x: Output, file_size: int) -> list[Any]:
    """A few bytes can state any number of equal values, but a table has no more keys than its file has bytes."""
    is_widened = x.node.op == "Cast" and (x.node.attribute("SrcT"), x.node.attribute("DstT")) == ("int32", "int64")
    node = x.node.inputs[0].node if is_widened else x.node
    constant = node.attribute("value")
    if node.op != CONSTANT or len(constant.shape) != 1 or constant.shape[0] > file_size:
        raise TranslationError("its table is filled from something else than a list, which is not implemented")
    return constant.strings() if constant.dtype == "string" else constant.as_lists()


def _read_text_file(saved: SavedModel, node: TraceNode, types: tuple[str, str]) -> list[list[Any]]:
    name = _asset_name(saved, node.inputs[1])
    lines = read_asset(saved.folder, name).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    size = node.attribute("vocab_size", -1)
    if size > 0:
        lines = lines[:size]
    if b"" in lines or len(lines) < size:
        raise TranslationError(f"its vocabulary {name!r:.200} has an empty line, or is cut short. Copy the model again")

    def read_column(index: int, dtype: str) -> list[Any]:
        if index == _LINE_NUMBER:
            return list(range(node.attribute("offset", 0), node.attribute("offset", 0) + len(lines)))
        delimiter = node.attribute("delimiter", "\t").encode()
        cells = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
        if dtype == "string":
            return cells
        if node.attribute("offset") and index != _WHOLE_LINE:
            raise TranslationError("an offset for a column of a vocabulary is not implemented")
        return list(map(int if "int" in dtype else float, cells))

    try:
        return list(map(read_column, (node.attribute("key_index"), node.attribute("value_index")), types))
    except (IndexError, ValueError) as error:
        raise TranslationError(f"its vocabulary {name!r:.200} is damaged ({error}). Copy the model again") from error


def _asset_name(saved: SavedModel, file: Output) -> str:
    number = file.node.attribute("object")
    files = saved.meta_graph.asset_file_def
    if number is not None and saved.objects[number].HasField("asset"):
        index = saved.objects[number].asset.asset_file_def_index
        if 0 <= index < len(files):
            return f"assets/{files[index].filename}"
    raise TranslationError("its vocabulary is missing: it is read from a file that is no part of the model")


class SavedStore(CheckpointStore):
    """The checkpoint of a SavedModel, and the tables of the lookup layers that are read from their configs."""

    def __init__(self, saved: SavedModel, objects: Mapping[KerasLayer, int]) -> None:
        super().__init__(saved.checkpoint, objects)
        self._saved = saved
        self._layers = objects

    def find_vocabularies(self, network: Network) -> Assignment:
        return {layer: self._arrays_of(n) for layer, n in self._layers.items() if layer.kind in LOOKUP_LAYERS}

    def _arrays_of(self, layer: int) -> list[StoredArray]:
        saved = self._saved
        arrays = []
        if table := self._find_part(layer, "lookup_table", "_table"):
            arrays.append(StoredArray(TABLE, (), "object", 1, functools.partial(self._load_table, table)))
        variable = self._find_part(layer, IDF_WEIGHTS, "tf_idf_weights")
        if variable and saved.objects[variable].HasField("variable"):
            weights = saved.checkpoint.objects[variable].array
            arrays += [replace(weights, name=IDF_WEIGHTS)] if weights else []
        return arrays

    def _find_part(self, layer: int, *names: str) -> int | None:
        parts = (self._saved.find(layer, inner, name) for inner in _INNER_LAYERS for name in names)
        return next(filter(None, parts), None)

    def _load_table(self, table: int) -> Array:
        return np.array(read_table(self._saved, table), object)
