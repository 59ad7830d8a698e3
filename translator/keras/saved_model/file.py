"""Opens a SavedModel folder: its graph of Python objects, their variables, and what Keras has noted about them."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from translator.common import limits
from translator.common.errors import TranslationError, about
from translator.common.protos import Message, message_class
from translator.keras.files import json_text
from translator.keras.files.checkpoint import Checkpoint
from translator.keras.files.folders import file_inside
from translator.keras.saved_model import GRAPH_FILE, METADATA_FILE, TEXT_GRAPH_FILE, find_folder
from translator.keras.traces.constants import decode_attribute
from translator.keras.traces.inlining import Library
from translator.keras.traces.trace import CONSTANT, RESOURCE, VARIABLE, TraceNode
from translator.keras.traces.variables import SavedVariable

ROOT = 0

_FROM_TENSORFLOW_1 = "Where it was made, load it in Keras and call model.save('model.h5'), then translate that file"


def _read_message(folder: Path, name: str, kind: str) -> Message | None:
    """Parse a file as a message of this kind, or return None if it is none."""
    path = file_inside(folder, name)
    if path.stat().st_size > limits.GRAPH_BYTES:
        raise TranslationError(f"{name} has {path.stat().st_size:,} bytes, and the limit is {limits.GRAPH_BYTES:,}")
    try:
        return message_class("tensorflow", kind).FromString(path.read_bytes())
    except DecodeError:
        return None


def _read_meta_graph(folder: Path, name: str) -> Message:
    if name.endswith(".pbtxt"):
        raise TranslationError(f"{name} is a graph in text form, which only TensorFlow 1 wrote. {_FROM_TENSORFLOW_1}")
    saved = _read_message(folder, name, "SavedModel")
    if not (saved and saved.meta_graphs):
        if (graph := _read_message(folder, name, "GraphDef")) and any(node.op for node in graph.node):
            raise TranslationError(f"this is a frozen graph of TensorFlow 1, not a SavedModel. {_FROM_TENSORFLOW_1}")
        raise TranslationError(f"{name} is truncated or damaged, or is no SavedModel. Copy or download it again")
    meta_graph = saved.meta_graphs[0]
    if not meta_graph.object_graph_def.nodes:
        version = meta_graph.meta_info_def.tensorflow_version
        raise TranslationError(
            f"it holds a TensorFlow 1 graph (saved by {version:.20}), which has no traced functions. "
            f"{_FROM_TENSORFLOW_1}"
        )
    return meta_graph


class SavedModel:
    """Objects go by their numbers. `metadata` stands in for Keras's own, by each object's path from the root."""

    def __init__(self, path: Path, metadata: Mapping[str, dict[str, Any]] | None = None) -> None:
        self.folder = find_folder(path) or path
        name = GRAPH_FILE if path.is_dir() or path.name in (METADATA_FILE, "fingerprint.pb") else path.name
        if not (self.folder / name).exists() and (self.folder / TEXT_GRAPH_FILE).exists():
            name = TEXT_GRAPH_FILE
        self.meta_graph = _read_meta_graph(self.folder, name)
        self.graph_file = self.folder / name
        self.tensorflow_version: str = self.meta_graph.meta_info_def.tensorflow_version[:20]
        self.objects = self.meta_graph.object_graph_def.nodes
        self.checkpoint = Checkpoint(self.folder / "variables" / "variables", self.folder)
        self.size = self.graph_file.stat().st_size + self.checkpoint.size
        self.warnings: list[str] = []
        self._check_objects()
        self._captures: dict[int, TraceNode] = {}
        self._metadata = {self.find(ROOT, *key.split("/")): entry for key, entry in (metadata or {}).items()}
        self._metadata_texts = {} if metadata else self._read_metadata_texts()

    def _check_objects(self) -> None:
        count = len(self.objects)
        if count > limits.SAVED_OBJECTS:
            raise TranslationError(f"it has {count:,} objects, and the limit is {limits.SAVED_OBJECTS:,}")
        for number, saved in enumerate(self.objects):
            if not all(0 <= child.node_id < count for child in saved.children):
                raise TranslationError(f"{GRAPH_FILE} refers to an object that it lacks. Copy or save the model again")
            if saved.HasField("variable"):
                stored = self.checkpoint.objects[number].array if number < len(self.checkpoint.objects) else None
                shape = [dim.size for dim in saved.variable.shape.dim]
                if not stored or not (saved.variable.shape.unknown_rank or -1 in shape or [*stored.shape] == shape):
                    raise TranslationError(
                        f"its folder variables/ lacks {saved.variable.name!r:.80} of shape {tuple(shape)}, so it is "
                        f"from another model than {GRAPH_FILE}. Copy all the files of one model"
                    )

    def _read_metadata_texts(self) -> dict[int, str]:
        texts = {n: saved.user_object.metadata for n, saved in enumerate(self.objects) if saved.user_object.metadata}
        if not (self.folder / METADATA_FILE).exists():
            return texts
        message = _read_message(self.folder, METADATA_FILE, "KerasMetadata")
        nodes = message.nodes if message else []
        if nodes and all(self.find(ROOT, *node.node_path.split(".")[1:]) == node.node_id for node in nodes):
            return {node.node_id: node.metadata for node in nodes}
        self.warnings.append(f"{METADATA_FILE} is damaged or belongs to another model, so it is not used")
        return texts

    @functools.cached_property
    def library(self) -> Library:
        return Library(self.meta_graph)

    def children(self, number: int | None) -> dict[str, int]:
        return {} if number is None else {child.local_name: child.node_id for child in self.objects[number].children}

    def find(self, number: int | None, *path: str) -> int | None:
        """Follow the names of attributes from an object."""
        for name in filter(None, path):
            number = self.children(number).get(name)
        return number

    def descendants(self, number: int) -> Iterator[int]:
        """Yield an object, and all that it holds."""
        seen = {number}
        pending = [number]
        while pending:
            yield pending[-1]
            new = set(self.children(pending.pop()).values()) - seen
            seen |= new
            pending += sorted(new)

    def metadata(self, number: int) -> dict[str, Any]:
        """Return what Keras has noted about a layer or a model, such as its config."""
        if number not in self._metadata:
            text = self._metadata_texts.get(number)
            with about("Keras's metadata"):
                self._metadata[number] = json_text.parse_object(f"object {number}", text) if text else {}
        return self._metadata[number]

    def capture(self, number: int) -> TraceNode:
        """Return the node that stands for an object in all functions that capture it."""
        if not 0 <= number < len(self.objects):
            raise TranslationError("a function reads an object that the file lacks. Copy or save the model again")
        if number not in self._captures:
            self._captures[number] = self._make_capture(number)
        return self._captures[number]

    def _make_capture(self, number: int) -> TraceNode:
        saved = self.objects[number]
        if saved.HasField("variable") and (array := self.checkpoint.objects[number].array):
            variable = SavedVariable(saved.variable.name or array.name, array, saved.variable.trainable)
            return TraceNode(VARIABLE, attributes={"variable": variable})
        if saved.HasField("constant") and (node := self._constants.get(saved.constant.operation)):
            return TraceNode(CONSTANT, attributes={"value": decode_attribute(node.attr["value"])})
        return TraceNode(RESOURCE, attributes={"object": number})

    @functools.cached_property
    def _constants(self) -> dict[str, Message]:
        return {node.name: node for node in self.meta_graph.graph_def.node if node.op == CONSTANT}
