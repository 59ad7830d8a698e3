"""An op's attributes: a frozen dataclass whose defaults are those of its layer function."""

import dataclasses
import functools
import inspect
import re
from typing import Any, ClassVar, NoReturn, dataclass_transform

from nnlib import layers
from nnlib.layers import chains

DEFAULT: Any = object()
"""As an attribute's default: that of the keyword of this name in the layer function, or in its backward one."""

_PER_AXIS = {"window", "stride", "padding", "output_padding", "dilation", "factor", "cropping", "offset"}


@dataclass_transform(frozen_default=True)
class Attributes:
    """The base of all ops. They share these methods, since generating them for each would slow the import by 50 ms."""

    name: ClassVar[str]
    """That of the layer function: the class's, in snake case."""

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        cls.name = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.__doc__ = cls.__doc__ or cls.name  # or dataclass would spell out a signature
        inherits_all_fields = not inspect.get_annotations(cls) and len(cls.__bases__) == 1
        if not (inherits_all_fields and dataclasses.is_dataclass(cls)):
            dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)

    def __init__(self, *positional: Any, **named: Any) -> None:
        op_class: type = type(self)
        by_position, defaults = _attribute_defaults(op_class)
        values = defaults | dict(zip(by_position, positional, strict=False)) | named
        if len(positional) > len(by_position) or len(values) > len(defaults):
            raise TypeError(f"{self.name} has the attributes {list(defaults)}, but got {positional} and {named}")
        if missing := [name for name, value in values.items() if value is dataclasses.MISSING]:
            raise TypeError(f"{self.name} needs {missing}")
        vars(self).update(values)
        self.check_attributes()

    def check_attributes(self) -> None:
        """Raise ValueError for a value that is wrong whatever the operands are."""

    def keywords(self, function: str) -> dict[str, Any]:
        """Return the attributes that a call of this layer function must state, in their shortest form."""
        defaults = keyword_defaults(function)
        values = {name: self.shortest_form(name) for name in defaults if vars(self).get(name) is not None}
        return {name: value for name, value in values.items() if value != defaults[name]}

    def shortest_form(self, name: str) -> Any:
        """Return an attribute, with ((1, 1), (1, 1)) and (1, 1) as 1 where it has an entry for each axis."""
        value = vars(self)[name]
        if name not in _PER_AXIS or not isinstance(value, tuple):
            return value
        entries = tuple(entry[0] if isinstance(entry, tuple) and entry[0] == entry[1] else entry for entry in value)
        if any(isinstance(entry, tuple) for entry in entries):
            return value
        return entries[0] if len(set(entries)) == 1 else entries

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot assign to {name!r}: use dataclasses.replace")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


@functools.cache
def keyword_defaults(function: str) -> dict[str, Any]:
    """Return each keyword-only parameter of a layer function with its default, or with MISSING."""
    layer = inspect.unwrap(getattr(layers, function, None) or getattr(chains, function))
    code = layer.__code__
    names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return dict.fromkeys(names, dataclasses.MISSING) | (layer.__kwdefaults__ or {})


@functools.cache
def _attribute_defaults(op_class: Any) -> tuple[list[str], dict[str, Any]]:
    """Return the attributes that can be given by position, and each attribute's default."""
    keywords: dict[str, Any] = {}
    for name in f"{op_class.name}_backward", op_class.name:
        if name in layers.__all__ or hasattr(chains, name):
            keywords |= keyword_defaults(name)
    fields = dataclasses.fields(op_class)
    defaults = {field.name: keywords[field.name] if field.default is DEFAULT else field.default for field in fields}
    return [field.name for field in fields if not field.kw_only], defaults
