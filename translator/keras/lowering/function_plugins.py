"""Which plug-in stands for a function that a file names: an activation, a loss, a metric or a regulariser."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from translator.keras.config.origins import Origin, marked_names, name_of, origin_of, without_package
from translator.plugins import Plugin
from translator.plugins.stubs import Stub


class Definitions:
    def __init__(self, plugins: Mapping[str, Plugin], configs: Sequence[Any], for_layers: Collection[str]) -> None:
        """`configs` are the file's architecture and compile settings. The plug-ins `for_layers` name a layer."""
        self.used: set[str] = set()
        self._plugins, self._configs, self._for_layers = plugins, list(configs), for_layers

    @functools.cached_property
    def _marked(self) -> set[str]:
        return set(marked_names(self._configs))

    def find(self, entry: Any) -> Plugin | None:
        """A plug-in also replaces Keras's function of its name, unless the file shows that another is meant."""
        name, origin = name_of(entry), origin_of(entry)
        registered = str(entry.get("registered_name")) if isinstance(entry, dict) else ""
        keys = [registered] if ">" in registered else []
        key = next((key for key in (*keys, name, without_package(name)) if key in self._plugins), None)
        if key is None:
            return None
        if origin in (Origin.KERAS, Origin.UNSTATED) and (key in self._for_layers or key in self._marked):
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
    """For a function or class of the user's that has the name of one of Keras's, which is used in its place."""
    if is_certain:
        return (
            f"The {what} {name!r} is custom code that has the name of a built-in. Its code is not in the file, so "
            f"Keras's own is used, which may give other numbers. {way_out}"
        )
    return (
        f"The {what} {name!r} was passed as a function, and the file does not show whether that is Keras's own, "
        f"which is used, or custom code of the same name. {way_out}"
    )
