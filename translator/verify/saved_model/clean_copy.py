"""Writing the SavedModel that TensorFlow gets: one checked function, with the variables and constants that it reads.

It is built anew, so it has no assets, no functions that save or restore, and none of Keras's metadata. Its lookup
tables are empty, for the child to fill.
"""

from collections.abc import Sequence
from pathlib import Path

from translator.common.protos import Message, message_class
from translator.keras.files.tensor_types import type_number
from translator.keras.saved_model import GRAPH_FILE
from translator.keras.saved_model.file import SavedModel
from translator.keras.saved_model.functions import ConcreteFunction
from translator.keras.saved_model.lookup_tables import table_types
from translator.keras.traces.trace import CONSTANT
from translator.verify.oracle import RECORD_ELSEWHERE, NoOracleError
from translator.verify.saved_model.guard import checked_functions

_SHAPE_HINTS = ("_input_shapes", "_output_shapes")
_SESSION_SETTINGS = ("config", "config_proto", "executor_type")


def write_clean_copy(saved: SavedModel, function: ConcreteFunction, folder: Path) -> None:
    """The root object has `function`, and each variable as `variable_N`, where N is its number in `saved`."""
    copy = message_class("tensorflow", "SavedModel")(saved_model_schema_version=1)
    meta_graph = copy.meta_graphs.add()
    meta_graph.meta_info_def.tags.append("serve")
    for definition in checked_functions(saved.library, function.name):
        _copy_function(definition, meta_graph.graph_def.library.function.add())
    objects = meta_graph.object_graph_def
    root = objects.nodes.add()
    root.user_object.identifier = "_generic_user_object"
    numbers = {number: position + 1 for position, number in enumerate(dict.fromkeys(function.captures))}
    for number, new_number in numbers.items():
        _copy_capture(saved, number, objects.nodes.add(), meta_graph.graph_def)
        root.children.add(node_id=new_number, local_name=f"variable_{number}")
    for number, new_number in numbers.items():
        if saved.objects[number].HasField("resource"):
            _add_table_maker(meta_graph, new_number, table_types(saved, number))
    root.children.add(node_id=len(objects.nodes), local_name="function")
    # TensorFlow sorts the names as text.
    names = [f"input_{position:05}" for position in range(len(function.inputs))]
    entry = objects.nodes.add().bare_concrete_function
    entry.concrete_function_name = function.name
    entry.argument_keywords.extend(names)
    concrete = objects.concrete_functions[function.name]
    concrete.bound_inputs.extend(numbers[number] for number in function.captures)
    _state_flat_signature(concrete, saved.library.functions[function.name].signature, function, names)
    folder.mkdir()
    (folder / GRAPH_FILE).write_bytes(copy.SerializeToString())


def _copy_function(definition: Message, copy: Message) -> None:
    """Copy it without what steers TensorFlow from outside the ops: devices, session settings and other functions."""
    copy.CopyFrom(definition)
    for holder in [copy, *copy.node_def]:
        for key in list(holder.attr):
            if key not in _SHAPE_HINTS and (holder is copy or key.startswith("_") or key in _SESSION_SETTINGS):
                del holder.attr[key]
    for node in copy.node_def:
        node.DiscardUnknownFields()


def _copy_capture(saved: SavedModel, number: int, copy: Message, graph: Message) -> None:
    original = saved.objects[number]
    if original.HasField("variable"):
        copy.variable.CopyFrom(original.variable)
        copy.variable.DiscardUnknownFields()
        copy.variable.trainable = True  # to get the gradients of frozen layers too
    elif saved.capture(number).op == CONSTANT:
        source = saved.meta_graph.graph_def.node
        node = next(node for node in source if (node.op, node.name) == (CONSTANT, original.constant.operation))
        constant = graph.node.add(name=f"constant_{number}", op=CONSTANT)
        constant.attr["value"].CopyFrom(node.attr["value"])
        constant.DiscardUnknownFields()
        copy.constant.operation = constant.name
    elif original.HasField("resource"):
        copy.resource.SetInParent()
    else:
        raise NoOracleError(f"Its graph reads an asset, so it is never given to TensorFlow. {RECORD_ELSEWHERE}")


def _add_table_maker(meta_graph: Message, table: int, types: tuple[str, str]) -> None:
    """Give a table's object the function by which TensorFlow makes it."""
    name = f"make_table_{table}"
    function = meta_graph.graph_def.library.function.add()
    function.signature.name = name
    function.signature.output_arg.add(name="handle", type=type_number("resource"))
    node = function.node_def.add(name="table", op="HashTableV2")
    node.attr["shared_name"].s = name.encode()
    node.attr["key_dtype"].type, node.attr["value_dtype"].type = map(type_number, types)
    function.ret["handle"] = "table:table_handle:0"
    objects = meta_graph.object_graph_def
    objects.nodes[table].children.add(node_id=len(objects.nodes), local_name="_create_resource")
    objects.nodes.add().bare_concrete_function.concrete_function_name = name
    concrete = objects.concrete_functions[name]
    concrete.canonicalized_input_signature.tuple_value.values.add().tuple_value.SetInParent()
    concrete.canonicalized_input_signature.tuple_value.values.add().dict_value.SetInParent()
    concrete.output_signature.tensor_spec_value.dtype = type_number("resource")


def _state_flat_signature(
    concrete: Message, signature: Message, function: ConcreteFunction, names: Sequence[str]
) -> None:
    """Say that the function takes tensors by these names, and gives a list."""
    positional = concrete.canonicalized_input_signature.tuple_value.values.add()
    positional.tuple_value.SetInParent()
    keywords = concrete.canonicalized_input_signature.tuple_value.values.add().dict_value.fields
    for name, argument, (_, spec) in zip(names, signature.input_arg, function.inputs, strict=False):
        stated = keywords[name].tensor_spec_value
        stated.name = name
        stated.dtype = argument.type
        stated.shape.unknown_rank = spec.shape is None
        for size in spec.shape or ():
            stated.shape.dim.add(size=-1 if size is None else size)
    for result in signature.output_arg:
        stated = concrete.output_signature.list_value.values.add().tensor_spec_value
        stated.dtype = result.type
        stated.shape.unknown_rank = True
