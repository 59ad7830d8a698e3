"""Finds the plug-in for a function that a file names: an activation, a loss, a metric or a regulariser."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from translator.keras.config.origins import Origin, custom_names, name_of, origin_of, without_package
from translator.plugins import Plugin
from translator.plugins.stubs import Stub


class FunctionPlugins:
    """The user's plug-ins, looked up by a saved function or object.

    `configs` are the file's architecture and compile settings. `layer_keys` are the plug-ins that define a layer.
    """

    def __init__(self, plugins: Mapping[str, Plugin], configs: Sequence[Any], layer_keys: Collection[str]) -> None:
        self.used: set[str] = set()
        self._plugins = plugins
        self._configs = list(configs)
        self._layer_keys = layer_keys

    @functools.cached_property
    def _custom_names(self) -> set[str]:
        return set(custom_names(self._configs))

    def find(self, entry: Any) -> Plugin | None:
        """Return the entry's plug-in, and mark it as used.

        A plug-in also replaces Keras's function of its name, unless the file shows that it is meant for another.
        """
        name = name_of(entry)
        keys = [name, without_package(name)]
        registered_name = str(entry.get("registered_name")) if isinstance(entry, dict) else ""
        if ">" in registered_name:
            keys.insert(0, registered_name)
        key = next((key for key in keys if key in self._plugins), None)
        if key is None:
            return None
        may_be_built_in = origin_of(entry) in (Origin.KERAS, Origin.UNSTATED)
        if may_be_built_in and (key in self._layer_keys or key in self._custom_names):
            return None
        self.used.add(key)
        return self._plugins[key]


def settings_of(entry: Any) -> dict[str, Any]:
    """Return the config of an object. A function has none."""
    is_object = isinstance(entry, dict) and entry.get("class_name") != "__lambda__"
    return entry["config"] if is_object and isinstance(entry.get("config"), dict) else {}


def stub_for(entry: Any, *arguments: str) -> Stub:
    settings = {key: value for key, value in settings_of(entry).items() if key not in ("name", "trainable", "dtype")}
    return Stub(without_package(name_of(entry)), arguments, [], settings)


def namesake_warning(what: str, name: str, way_out: str, is_certain: bool = True) -> str:
    """Return the warning that Keras's function or class is used in place of the user's own of the same name."""
    if is_certain:
        return (
            f"The {what} {name!r} is custom code that has the name of a built-in. Its code is not in the file, so "
            f"Keras's own is used, which may give other numbers. {way_out}"
        )
    return (
        f"The {what} {name!r} was passed as a function, and the file does not show whether that is Keras's own, "
        f"which is used, or custom code of the same name. {way_out}"
    )
