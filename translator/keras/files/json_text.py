"""Parses a model's JSON within the limits, so that all later code may recurse through it and use its numbers."""

import json
from typing import Any

from translator.common import limits
from translator.common.errors import TranslationError

# Text can swell twentyfold as Python objects, so these characters are counted first. A real layer needs about half of
# what it is allowed here.
_MAX_COUNTS = {"entries": (",", 100 * limits.LAYERS), "lists and objects": ("[{", 30 * limits.LAYERS)}
MAX_DIGITS = 20
"""As in 64 bits. Far longer integers would overflow wherever they meet a float."""
_NO_MODEL = "Keras writes no such file: save the model again"


def check_size(what: str, size: int) -> None:
    if size > limits.TEXT_BYTES:
        raise TranslationError(f"{what} has {size:,} bytes, and the limit is {limits.TEXT_BYTES:,}. {_NO_MODEL}")


def parse_object(what: str, data: str | bytes) -> dict[str, Any]:
    """Parse a JSON object. `what` names it in messages."""
    value = _parse(what, data)
    if isinstance(value, str):  # json.dump(model.to_json(), file)
        value = _parse(f"the string in {what}", value)
    if not isinstance(value, dict):
        raise TranslationError(f"{what} holds a {type(value).__name__}, not an object. Write model.to_json() as it is")
    _check_depth(what, value)
    return value


def _check_depth(what: str, value: Any) -> None:
    """Refuse too deep a nesting. This goes level by level, so that it needs no recursion itself."""
    level = [value]
    for _ in range(limits.NESTING):
        contents = (container.values() if type(container) is dict else container for container in level)
        level = [item for items in contents for item in items if type(item) is dict or type(item) is list]
    if level:
        raise too_deep_error(what)


def _parse(what: str, data: Any) -> Any:
    check_size(what, len(data))
    for things, (characters, limit) in _MAX_COUNTS.items():
        count = sum(map(data.count, characters if isinstance(data, str) else characters.encode()))
        if count > limit:
            raise TranslationError(f"{what} has more than {limit:,} {things}, which is the limit. {_NO_MODEL}")

    def parse_int(digits: str) -> int:
        if len(digits) > MAX_DIGITS:
            raise TranslationError(f"{what} has a number of {len(digits):,} digits. {_NO_MODEL}")
        return int(digits)

    try:
        return json.loads(data, parse_int=parse_int)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno} of {what}"
        raise TranslationError(f"{place}: {error.msg}. Correct it") from error
    except RecursionError:
        raise too_deep_error(what) from None
    except ValueError as error:
        raise TranslationError(f"{what} cannot be read ({error}). Save it again, as UTF-8") from error


def too_deep_error(what: str) -> TranslationError:
    return TranslationError(f"{what} nests more than {limits.NESTING} levels deep, which is the limit. {_NO_MODEL}")
