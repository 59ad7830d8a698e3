"""Checking that a config is safe to hand to Keras, which imports and calls what a file names."""

from collections.abc import Collection
from typing import Any

from translator.keras.files.era import Era
from translator.keras.handover.code import activation_names, find_code, walk_objects
from translator.keras.layers.activations import FUNCTIONS
from translator.verify.oracle import RECORD_ELSEWHERE, NoOracleError


def check_holds_no_code(config: dict[str, Any], era: Era) -> None:
    """Raise NoOracleError if any part of the config holds or names code.

    Translating is no proof: it skips what --outputs cuts off, initialisers, and what plug-ins stand for.
    """
    for entry in walk_objects({key: value for key, value in config.items() if key != "compile_config"}):
        if culprit := find_code(entry, era):
            raise NoOracleError(
                f"The file holds or names code ({culprit:.80}), so it is never given to Keras, which would run that. "
                f"{RECORD_ELSEWHERE}"
            )


def check_activations_are_built_in(config: dict[str, Any], era: Era, plugins: Collection[str]) -> None:
    """Raise NoOracleError for a custom activation that has the name of one of Keras's.

    Keras would run its own function, and agreeing with that shows nothing about the user's.
    """
    for entry in walk_objects(config):
        for name in activation_names(entry):
            if name in FUNCTIONS and (name in plugins or era.version < FUNCTIONS[name][1]):
                sign = "a plug-in defines it" if name in plugins else f"{era.label} has none of that name"
                raise NoOracleError(
                    f"The activation {name!r} is custom code, since {sign}, but Keras would run its own {name!r}. "
                    f"{RECORD_ELSEWHERE}"
                )
