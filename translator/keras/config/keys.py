"""Reads the keys of a functional model's inputs or outputs, where it has them in dicts."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from nnlib.storage import Keys
from translator.keras.config.nodes import Reference, parse_structure

_Path = tuple[str | int, ...]


def read_keys(model: dict[str, Any], field: str, names: Sequence[str], kept: Collection[str]) -> Keys:
    """Read "input_layers" or "output_layers". `names` are ours for them, in Keras's flat order, by sorted key."""
    config = model.get("config")
    ends = dict(_iter_ends(parse_structure(config.get(field)), ())) if isinstance(config, dict) else {}
    if len(ends) != len(names):  # a Sequential, or the wrapper around a model's replicas
        return Keys()
    name_at = dict(zip(sorted(ends), names, strict=True))
    aliases = [(reference.layer, name_at[path]) for path, reference in ends.items()]
    for path, name in name_at.items():
        if len(path) > 1 and all(isinstance(part, str) for part in path):
            aliases.append(("/".join(map(str, path)), name))
    return make_keys(names, kept, aliases, [name_at[path] for path in ends])


def _iter_ends(value: Any, path: _Path) -> Iterator[tuple[_Path, Reference]]:
    """Yield each tensor with the keys and positions that lead to it, in the order of the file, which is the user's."""
    if isinstance(value, Reference):
        yield path, value
    elif isinstance(value, dict | list):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_ends(item, (*path, part))


def make_keys(
    names: Sequence[str], kept: Collection[str], aliases: Iterable[tuple[str, str]], declared: Sequence[str] | None
) -> Keys:
    """Return the keys of those `names` that are `kept`. `declared` is None if the file has lost the user's order."""
    pairs = list(dict.fromkeys(aliases))
    uses = Counter([*{*names, *kept}, *(alias for alias, _ in pairs)])
    unique = {alias: name for alias, name in pairs if uses[alias] == 1 and name in kept}
    if declared is None:
        return Keys(unique, is_reordered=len(kept) > 1)
    order = tuple(name for name in declared if name in kept)
    if set(order) != set(kept) or order == tuple(kept):
        return Keys(unique)
    return Keys(unique, is_reordered=True, declared=order)
