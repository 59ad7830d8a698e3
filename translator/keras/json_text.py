"""Reading a model's JSON within the limits, so that all later code may recurse through it and use its numbers."""

import json
from typing import Any

from translator import limits
from translator.errors import TranslationError

# Text can swell twentyfold as Python objects. A layer takes some fifty entries.
_MOST_ENTRIES = 100 * limits.LAYERS
_NO_MODEL = "Keras writes no such file: save the model again"


def check_size(what: str, size: int) -> None:
    if size > limits.TEXT_BYTES:
        raise TranslationError(f"{what} has {size:,} bytes, and the limit is {limits.TEXT_BYTES:,}. {_NO_MODEL}")


def loaded(what: str, data: str | bytes) -> dict[str, Any]:
    value = _value(what, data)
    if isinstance(value, str):  # json.dump(model.to_json(), file)
        value = _value(f"the string in {what}", value)
    if not isinstance(value, dict):
        raise TranslationError(f"{what} holds a {type(value).__name__}, not an object. Write model.to_json() as it is")
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        items = [item for each in level for item in (each.values() if type(each) is dict else each)]
        if any(type(item) is int and item.bit_length() > 64 for item in items):
            raise TranslationError(f"{what} has a number of more than 64 bits. {_NO_MODEL}")
        level = [item for item in items if type(item) in (dict, list)]
    if level:
        raise _too_deep(what)
    return value


def _value(what: str, data: Any) -> Any:
    check_size(what, len(data))
    if sum(map(data.count, ",[{" if isinstance(data, str) else b",[{")) > _MOST_ENTRIES:
        raise TranslationError(f"{what} has more than {_MOST_ENTRIES:,} entries, which is the limit. {_NO_MODEL}")
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno} of {what}"
        raise TranslationError(f"{place}: {error.msg}. Correct it") from error
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise TranslationError(f"{what} cannot be read ({error}). Save it again, as UTF-8") from error


def _too_deep(what: str) -> TranslationError:
    return TranslationError(f"{what} nests more than {limits.NESTING} levels deep, which is the limit. {_NO_MODEL}")
