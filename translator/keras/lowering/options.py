"""Reads a layer's config with its types checked, and refuses any option that nobody has read."""

from collections.abc import Collection
from typing import Any

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal
from translator.keras.config.network import Slot
from translator.keras.config.nodes import array_of
from translator.keras.files.budget import StepBudget
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import FunctionPlugins
from translator.plugins.stubs import Stub

_HARMLESS = {
    "name", "trainable", "dtype", "autocast", "dynamic", "batch_input_shape", "input_dtype", "input_dim",
    "input_length", "init", "seed", "force_generator", "rng_type",
}  # fmt: skip
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")
# Every Keras saves these for every layer that has them. Keras would take its default for one that is lost.
_ALWAYS_SAVED = {
    "activation", "alpha", "attention_axes", "axis", "epsilon", "go_backwards", "mask_value", "mask_zero", "max_value",
    "momentum", "normalize", "padding", "pool_size", "return_sequences", "size", "strides", "theta",
}  # fmt: skip
_SAVED_FROM_2_4 = ("dilation_rate", "negative_slope", "offset", "threshold")
_MAY_BE_NULL = ("activation", "attention_axes", "axis", "max_value", "strides")
_REQUIRED: Any = object()


def _is_int(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _is_margin_pair(pair: list[Any]) -> bool:
    return len(pair) == 2 and all(_is_int(size) and size >= 0 for size in pair)


class Options:
    """One config, with a record of the options that were read and of the weights and keywords that were declared."""

    def __init__(
        self,
        kind: str,
        config: dict[str, Any],
        era: Era,
        nearby_layout: str | None = None,
        function_plugins: FunctionPlugins | None = None,
        steps: StepBudget | None = None,
    ) -> None:
        self.kind = kind
        self.era = era
        self.function_plugins = function_plugins or FunctionPlugins({}, (), ())
        self.undefined: list[tuple[str, Stub]] = []
        """For each function that needs a plug-in, the reason and the stub."""
        self.slots: list[Slot] = []
        self.binds_arrays = False
        """Whether the builder itself matches the stored arrays with the slots."""
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.source_lines: list[str] = []
        """The layer's own code, for the scripts' comments."""
        self.steps = steps or StepBudget()
        self.keywords: set[str] | None = set()
        self.takes_any_dtype = False
        """The layer's dtype may be that of its text or its indices."""
        self._config = config
        self._nearby_layout = nearby_layout
        self._read: set[str] = set()
        self._attribute = ""

    def inner(self, kind: str, config: dict[str, Any]) -> "Options":
        """Return the options of a layer inside this one. Its warnings and undefined functions join this one's."""
        inner = Options(kind, config, self.era, function_plugins=self.function_plugins, steps=self.steps)
        inner.warnings = self.warnings
        inner.undefined = self.undefined
        inner.notes = self.notes
        return inner

    def sublayer(self, attribute: str, kind: str, config: dict[str, Any]) -> "Options":
        """Return the options of the layer in an attribute of this one. Its arrays join this one's."""
        inner = self.inner(kind, config)
        inner.slots = self.slots
        inner._attribute = attribute
        return inner

    def slot(
        self, role: str, learned: bool = True, path: str = "", checkpoint_path: str | None = None, frozen: bool = False
    ) -> Slot:
        """Declare the layer's next stored array."""
        if self._attribute:
            role = f"{self._attribute}_{role}"
            path = f"{self._attribute}/{path}".rstrip("/")
            frozen = not self.flag("trainable", True)
        self.slots.append(Slot(len(self.slots), role, learned, path, checkpoint_path, frozen))
        return self.slots[-1]

    def takes(self, *keywords: str) -> None:
        """Declare the keywords that the layer's calls may have, beside `training` and `mask`."""
        self.keywords = {*(self.keywords or ()), *keywords}

    def takes_anything(self) -> None:
        """Accept any arguments. The builder then gets no inputs, but reads the Call's, and refuses unknown ones."""
        self.keywords = None

    def has(self, key: str) -> bool:
        return self._config.get(key) is not None

    def lists(self, key: str) -> bool:
        """Whether the config has the key, even with a null, which `has` does not count."""
        return key in self._config

    def is_null(self, key: str) -> bool:
        """Whether the config has the key with a null, which for some options means more than the default."""
        return self.lists(key) and not self.has(key)

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def refusal(self, key: str, expected: str) -> TranslationError:
        return TranslationError(f"{key} is {self._config.get(key)!r:.80}, but must be {expected}")

    def raw(self, key: str, default: Any = _REQUIRED) -> Any:
        """Return a value without checking its type. A null counts as missing."""
        self._read.add(key)
        if self.has(key):
            return self._config[key]
        if default is _REQUIRED:
            raise TranslationError(f"the option {key} is missing")
        is_saved = key in _ALWAYS_SAVED or (key in _SAVED_FROM_2_4 and self.era.version >= (2, 4))
        if is_saved and not (self.lists(key) and key in _MAY_BE_NULL):
            self.warn_of_lost(key)
        return default

    def warn_of_lost(self, key: str) -> None:
        self.warnings.append(
            f"{self._config.get('name') or self.kind!r:.80} lacks {key}, which Keras always saves, so the "
            "default is used. Unless it was left out on purpose, the file is damaged"
        )

    def flag(self, key: str, default: bool) -> bool:
        value = self.raw(key, default)
        if value not in (True, False):
            raise self.refusal(key, "true or false")
        return bool(value)

    def number(self, key: str, default: float = _REQUIRED) -> float:
        value = self.raw(key, default)
        if not isinstance(value, int | float):
            raise self.refusal(key, "a number")
        return shortest_decimal(key, value)

    def array(self, key: str, default: float = _REQUIRED) -> Array:
        array = array_of(self.raw(key, default))
        if array is None:
            raise self.refusal(key, "a number or an array")
        return array

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        value = self.raw(key, default)
        if not isinstance(value, str) or value.lower() not in choices:
            raise self.refusal(key, f"one of {list(choices)}")
        return value.lower()

    def integers(self, key: str, default: Any = _REQUIRED) -> tuple[int, ...]:
        """Read a list of integers; a lone one is a list of one."""
        value = self.raw(key, default)
        values = value if isinstance(value, list | tuple) else [value]
        # A size that was computed with `/` is saved as 23.0, which TensorFlow takes.
        values = [
            int(each) if isinstance(each, float) and each.is_integer() and abs(each) < 2**31 else each
            for each in values
        ]
        if not all(map(_is_int, values)):
            raise self.refusal(key, "whole numbers")
        return tuple(values)

    def sizes(self, key: str, rank: int, default: Any = _REQUIRED, least: int = 1) -> tuple[int, ...]:
        """Read one size for all axes, or one each."""
        values = self.integers(key, default)
        is_list = isinstance(self.raw(key, default), list | tuple)
        if (is_list and len(values) != rank) or min(values) < least:
            noun = "numbers" if rank > 1 else "number"
            raise self.refusal(key, f"{rank} whole {noun} of at least {least}")
        return values * rank if len(values) == 1 else values

    def size(self, key: str, default: int = _REQUIRED) -> int:
        return self.sizes(key, 1, default)[0]

    def axes(self, key: str, count: int, default: Any = _REQUIRED) -> tuple[int, ...]:
        """Read `count` axes, or one that stands for them all. A negative one counts from the end."""
        return self.sizes(key, count, default, least=-limits.AXES)

    def margins(self, key: str, rank: int) -> tuple[tuple[int, int], ...]:
        """Read a padding or cropping as a (before, after) pair for each axis."""
        value = self.raw(key)
        by_axis = isinstance(value, list) and (rank > 1 or any(isinstance(item, list) for item in value))
        axes = value if by_axis else [value] * rank
        pairs = [axis if isinstance(axis, list) else [axis, axis] for axis in axes]
        if len(pairs) != rank or not all(map(_is_margin_pair, pairs)):
            raise self.refusal(key, f"a (before, after) pair for each of {rank} axes")
        return tuple((before, after) for before, after in pairs)

    def channels_last(self, rank: int) -> bool:
        """Read the layout. Where an old file leaves it out, take a nearby layer's: it was one global setting."""
        default = "channels_last" if rank == 1 else self._nearby_layout
        if default is None and not self.has("data_format"):
            default = "channels_first" if self.era.version < (2,) and self.era.theano else "channels_last"
            self.warnings.append(f"No layer records a layout, so {self.kind} is taken to be {default}")
        return self.choice("data_format", ("channels_last", "channels_first"), default or "") == "channels_last"

    def dtype(self) -> Any:
        """Return the layer's dtype, or the name of its dtype policy. A damaged one comes as it was saved."""
        policy = self._config.get("dtype")
        if isinstance(policy, dict) and isinstance(policy.get("config"), dict):
            return policy["config"].get("name") or policy["config"]
        return policy

    def check_all_read(self) -> None:
        for key, value in self._config.items():
            harmless = key in self._read or key in _HARMLESS or key.endswith(_TRAINING_ONLY)
            if not harmless and value is not None and value is not False:
                raise TranslationError(f"the option {key} = {value!r:.80} is not implemented")
