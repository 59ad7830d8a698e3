"""The state of one evaluation, and its way into the table of bare ops."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Op, Tensor
from translator.common.errors import TranslationError
from translator.keras.bare import BARE_OPS, Dialect, apply_bare_op
from translator.keras.bare.arguments import apply_op, as_tensor
from translator.keras.bare.folding import is_small
from translator.keras.bare.free_sizes import FreeSize, number_types, sizes_of, to_object_array
from translator.keras.bare.slicing import make_span
from translator.keras.config.nodes import find_leaves
from translator.keras.files.era import Era
from translator.keras.integers import IntegerTypes
from translator.keras.lambdas.evaluation.values import LibraryName, Opaque, TensorValue, describe
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import TABLE, Call

_STEPS_PER_NODE = 50
_VALUES_PER_STEP = 32
_TYPE_NAMES = {"builtins.float": "float32", "builtins.int": "int64", "builtins.bool": "bool"}


@dataclass
class Evaluator:
    """One call of a Lambda."""

    call: Call
    options: Options
    caller: "Callable[[Evaluator, Any, list[Any], dict[str, Any]], Any]"
    is_python_2: bool
    depth: int = 0
    """Of the functions that are running."""
    _integers: IntegerTypes = field(init=False)

    def __post_init__(self) -> None:
        self._integers = IntegerTypes(self.call.integer_types)

    @property
    def era(self) -> Era:
        return self.options.era

    @property
    def tensorflow_major(self) -> int | None:
        """Which TensorFlow ran the function. Keras 2.3 and tf.keras 2.2.4 ran on both."""
        era = self.era
        if era.standalone:
            return 1 if era.version < (2, 3) else None
        if era.version == (2, 2, 4):
            return None
        return 1 if era.version < (2, 2, 4) else 2

    def spend(self, steps: int = 1) -> None:
        self.options.steps.spend(steps)

    def spend_on_values(self, count: int) -> None:
        self.spend(1 + count // _VALUES_PER_STEP)

    def invoke(self, function: Any, *positional: Any) -> Any:
        return self.caller(self, function, list(positional), {})

    def is_training(self) -> bool:
        """Return the call's mode. Unless that is fixed, the function is followed in inference only."""
        call = self.call
        if call.training is None:
            reason = f"Layer {call.name!r} tells training from inference, and only its inference is translated"
            call.untrainable[f"{call.name}/training"] = reason
            call.warnings.append(reason)
        return bool(call.training)

    def is_channels_last(self, data_format: Any = None) -> bool:
        """Read a layout. Keras's default one is not in the file, so that of the layers nearby stands for it."""
        if data_format in (None, "default"):
            is_last = self.options.channels_last(2)
            self.call.warnings += self.options.warnings
            return is_last
        if data_format not in ("channels_last", "tf", "NHWC", "channels_first", "th", "NCHW"):
            raise ValueError(f"the layout is {describe(data_format)}")
        return data_format in ("channels_last", "tf", "NHWC")

    def tf(self, spelling: str, /, *positional: Any, **keywords: Any) -> Any:
        """Apply a bare op by its name in TensorFlow."""
        return self.apply(Dialect.FUNCTION, spelling, list(positional), keywords)[0]

    def apply(self, dialect: Dialect, spelling: str, positional: list[Any], keywords: dict[str, Any]) -> list[Any]:
        """Apply a bare op, and return all its results."""
        keywords = {key: value for key, value in keywords.items() if key != "name"}
        lower = functools.partial(apply_bare_op, self.call, BARE_OPS[dialect, spelling])
        return self._lower(lower, positional, keywords)

    def apply_op(self, op: Op, *operands: Any) -> Any:
        return self._lower(lambda tensors, _: [apply_op(self.call, op, *tensors)], list(operands), {})[0]

    def apply_layer(self, kind: str, x: Any, **config: Any) -> Any:
        """Apply one of Keras's layers without weights, as this version of Keras has it."""
        options = self.options.inner(kind, {key: self.to_plain(value) for key, value in config.items()})
        build = TABLE[kind](options)
        self.call.warnings += options.warnings
        return self._lower(lambda tensors, _: [build(self.call, as_tensor(self.call, tensors[0]))], [x], {})[0]

    def _lower(self, lower: Callable[..., Any], positional: list[Any], keywords: dict[str, Any]) -> list[Any]:
        call = self.call
        first_node = len(call.builder.nodes)
        arguments = [self.to_plain(positional), {key: self.to_plain(value) for key, value in keywords.items()}]
        call.integer_type = None
        results = lower(*arguments)
        nodes = call.builder.nodes[first_node:]
        self.spend(_STEPS_PER_NODE * max(len(nodes), 1))
        operands = find_leaves(Tensor, arguments)
        return [TensorValue(self._integers.guard(call, operands, nodes, y, is_bare=True)) for y in results]

    def to_plain(self, value: Any) -> Any:
        """Return a value as bare ops take it."""
        self.spend()
        if isinstance(value, TensorValue):
            return self.to_plain(value.value)
        if isinstance(value, list | tuple | range):
            return [self.to_plain(item) for item in value]
        if isinstance(value, slice):
            return make_span(*map(self.to_plain, (value.start, value.stop, value.step)))
        if isinstance(value, np.ndarray):
            if is_small(value.shape):
                return self.to_plain(value.tolist())
            self.spend_on_values(value.size)
            return self.call.tensor(value.astype("int64") if value.dtype.kind == "u" else value.copy())
        if isinstance(value, LibraryName | str):
            return type_name(value)
        if value is Opaque.TEXT:
            return "..."
        if isinstance(value, Tensor | FreeSize | int | float | None) or value is ...:
            return value
        raise TranslationError(f"passes {describe(value)} to a tensor's op, which is not implemented")

    def shape_of(self, x: Any) -> list[Any]:
        """Return the sizes of a tensor or a constant, with a FreeSize for each free axis."""
        plain = self.to_plain(x)
        if isinstance(plain, Tensor):
            return list(sizes_of(self.call, plain))
        if find_leaves(Tensor, plain):
            raise TranslationError("takes a list of tensors for one tensor, which is not implemented")
        return list(to_object_array(plain).shape)

    def rank_of(self, x: Any) -> int:
        return len(self.shape_of(x))

    def dtype_of(self, x: Any) -> str:
        """Return the source's type of a tensor or a constant."""
        plain = self.to_plain(x)
        if isinstance(plain, Tensor):
            if plain.dtype is DType.INTEGER:
                return self.call.integer_types.get(plain, "int32")
            return {DType.BOOLEAN: "bool", DType.STRING: "string"}.get(plain.dtype, "float32")
        kinds = number_types(plain)
        if kinds == {bool}:
            return "bool"
        return "int32" if kinds <= {int, bool} else "float32"


def type_name(value: LibraryName | str) -> str:
    """Return the name of the type that `np.float32`, `float` or "float" stands for. Any other text stays as it is."""
    if isinstance(value, str):
        return {"float": "float32", "double": "float64"}.get(value, value)
    if value.path.startswith(("np.float", "np.int", "np.uint", "np.bool")) or value.path in _TYPE_NAMES:
        return _TYPE_NAMES.get(value.path) or value.path.removeprefix("np.")
    raise TranslationError(f"passes {describe(value)} as a value, which is not implemented")
