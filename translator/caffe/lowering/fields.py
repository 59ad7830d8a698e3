"""Reading and checking the fields of a layer's or a solver's settings."""

from nnlib.graph import Tensor, axis_of
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal


def read_float(settings: Message, name: str) -> float:
    """Return a finite float field as the short decimal that the text has."""
    return shortest_decimal(name, getattr(settings, name))


def read_floats(settings: Message, name: str) -> tuple[float, ...]:
    """Return the values of a repeated float field, each as `read_float` would."""
    return tuple(shortest_decimal(name, value) for value in getattr(settings, name))


def read_positive_int(settings: Message, name: str) -> int:
    value = getattr(settings, name)
    if value < 1:
        raise TranslationError(f"{name} is {value if settings.HasField(name) else 'missing'}. Set it to at least 1")
    return value


def read_axis(x: Tensor, settings: Message, legacy_name: str | None = None) -> int:
    """Return the field `axis`, or its legacy form, as a non-negative axis of `x`."""
    if legacy_name and settings.HasField(legacy_name):
        if settings.HasField("axis"):
            raise TranslationError(f"it sets both axis and {legacy_name}. Keep one")
        return axis_of(x.shape, getattr(settings, legacy_name))
    return axis_of(x.shape, settings.axis)


def has_any_field(settings: Message, *names: str) -> bool:
    return any(map(settings.HasField, names))


def read_per_axis(settings: Message, name: str, rank: int, default: int | None) -> tuple[int, ...]:
    """Return a window setting for each of `rank` spatial axes. It is required if `default` is None.

    The field `name` holds one value or one per axis. The alternative is its _h and _w forms.
    """
    values = list(getattr(settings, name))
    stem = name.removesuffix("_size")
    pair = [] if name == "dilation" else [f"{stem}_h", f"{stem}_w"]
    if pair and settings.HasField(f"{stem}_shape"):
        raise TranslationError(f"{stem}_shape belongs to NdConvolution and NdPooling. Give {name} in its place")
    if has_any_field(settings, *pair):
        if values or rank != 2:
            raise TranslationError(
                f"it sets {pair[0]} or {pair[1]}, which exclude {name} and need two axes. Keep one form"
            )
        return tuple(getattr(settings, field) for field in pair)
    if not values:
        if default is None:
            raise TranslationError(f"{name} is missing. Set it")
        return (default,) * rank
    if len(values) == 1:
        return (values[0],) * rank
    if len(values) != rank:
        raise TranslationError(f"{name} is {values}. Give one value, or one for each of {rank} spatial axes")
    return tuple(values)
