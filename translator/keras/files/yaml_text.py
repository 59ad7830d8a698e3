"""Parses an architecture from Keras's to_yaml into what to_json would have given.

The loader is PyYAML's safe one. It is taught to read, as plain data, the few Python objects that Keras's configs held.
"""

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.files import json_text

_PYTHON_TAG = "tag:yaml.org,2002:python/"
_NUMPY_TYPE = re.compile(r"b1|[iu][1248]|f[248]")

if TYPE_CHECKING:
    _SafeLoader = yaml.SafeLoader
else:
    _SafeLoader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


class _KerasLoader(_SafeLoader):
    pass


def parse_object(data: bytes) -> dict[str, Any]:
    try:
        _check_expanded_size(data)
        value = yaml.load(data, _KerasLoader)
        if not isinstance(value, dict):
            raise TranslationError(f"the YAML holds a {type(value).__name__}. Write model.to_yaml() as it is")
        text = json.dumps(value, default=_bytes_as_text)
    except yaml.MarkedYAMLError as error:
        raise TranslationError(f"{_place_of(error.problem_mark)}: {error.problem}. Correct it") from error
    except (yaml.YAMLError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise TranslationError(f"the YAML cannot be read ({cause:.200}). Save it again, as UTF-8") from error
    return json_text.parse_object("the YAML", text)


def _place_of(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1} of the YAML"


def _bytes_as_text(value: object) -> str:
    """Spell bytes, such as a Lambda's code from Python 2, as Keras does in JSON."""
    if not isinstance(value, bytes):
        raise TypeError(f"it holds the {type(value).__name__} {value}")
    return value.decode("latin-1")


def _check_expanded_size(data: bytes) -> None:
    """Refuse, before anything is built, YAML that is too large or too deep once its aliases are written out."""
    values = characters = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    open_collections: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(data, _KerasLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = open_collections.pop()
            anchored[anchor] = values - values_before, characters - characters_before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1, len(event.value)
            values += 1
            characters += len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise TranslationError(
                    f"{_place_of(event.start_mark)}: the alias *{event.anchor} names nothing that ends before it. "
                    "Correct it"
                )
            values += anchored[event.anchor][0]
            characters += anchored[event.anchor][1]
        if len(open_collections) > limits.NESTING:
            raise json_text.too_deep_error("the YAML")
        if values > limits.YAML_VALUES or characters > limits.TEXT_BYTES:
            raise TranslationError(
                f"with its aliases written out, the YAML has more than {limits.YAML_VALUES:,} keys and values or "
                f"{limits.TEXT_BYTES:,} characters, which are the limits. Save the architecture with model.to_json()"
            )


def _construct_int(loader: Any, node: yaml.Node) -> int:
    if len(node.value) > json_text.MAX_DIGITS:  # long ones take quadratic time
        raise ValueError(f"a number has {len(node.value):,} digits")
    return loader.construct_yaml_int(node)


def _numpy_type(arguments: list[Any], fields: dict[str, Any]) -> str:
    if not _NUMPY_TYPE.fullmatch(arguments[0]):
        raise TypeError(f"a NumPy value has the type {arguments[0]!r}")
    return (">" if fields["state"][1] == ">" else "<") + arguments[0]


def _numpy_values(dtype: str, data: bytes | str) -> Any:
    if not _NUMPY_TYPE.fullmatch(dtype[1:]):
        raise TypeError(f"a NumPy value has the type {dtype!r}")
    # Python 2 wrote bytes as text if they happened to be UTF-8.
    return np.frombuffer(data.encode() if isinstance(data, str) else data, dtype)


def _numpy_array(arguments: list[Any], fields: dict[str, Any]) -> Any:
    _, shape, dtype, is_fortran, data = fields["state"]
    values = _numpy_values(dtype, data)
    if not values.size:  # an empty array can have any other sizes
        return []
    return values.reshape(shape, order="F" if is_fortran else "C").tolist()


def _list_items(arguments: list[Any], fields: dict[str, Any]) -> list[Any]:
    return list(arguments[0] if arguments else fields.get("listitems", []))


def _dict_items(arguments: list[Any], fields: dict[str, Any]) -> dict[Any, Any]:
    return dict(arguments[0] if arguments else fields.get("dictitems", {}))


_OBJECTS: dict[str, Callable[[list[Any], dict[str, Any]], Any]] = {
    "numpy.dtype": _numpy_type,
    "numpy.scalar": lambda arguments, _: _numpy_values(*arguments).item(),
    "numpy._reconstruct": _numpy_array,
    "collections.OrderedDict": _dict_items,
    "tensorflow.Dimension": lambda arguments, fields: arguments[0] if arguments else fields["_value"],
    "tensorflow.TensorShape": lambda arguments, fields: arguments[0] if arguments else fields["_dims"],
    "tensorflow.TensorShapeV1": lambda arguments, fields: arguments[0] if arguments else fields["_dims"],
    "tensorflow.ListWrapper": _list_items,
    "tensorflow._ListWrapper": _list_items,
    "tensorflow._TupleWrapper": _list_items,
    "tensorflow._DictWrapper": _dict_items,
}
"""How to read an object from its arguments and other fields, by its package and name. Modules between those moved."""


def _construct_python(loader: Any, tag: str, node: yaml.Node) -> Any:
    if tag == "tuple":
        return loader.construct_sequence(node, deep=True)
    if tag in ("str", "unicode"):
        return loader.construct_scalar(node)
    if tag == "long":
        return _construct_int(loader, node)
    if tag == "name:numpy.ndarray":
        return None
    kind, _, path = tag.partition(":")
    read = _OBJECTS.get(f"{path.partition('.')[0]}.{path.rpartition('.')[2]}")
    if not read or kind not in ("object", "object/apply", "object/new"):
        raise TranslationError(
            f"{_place_of(node.start_mark)}: the tag !!python/{tag:.120} asks for a Python object, which is never "
            "built. Put its value there, or save the architecture with model.to_json()"
        )
    if isinstance(node, yaml.SequenceNode):
        return read(loader.construct_sequence(node, deep=True), {})
    fields = loader.construct_mapping(node, deep=True)
    return read(fields.get("args", []), fields)


_KerasLoader.add_constructor("tag:yaml.org,2002:int", _construct_int)
_KerasLoader.add_multi_constructor(_PYTHON_TAG, _construct_python)
