"""Works out which Keras and back end wrote a file. The same config means different numbers in different ones."""

import re
from dataclasses import dataclass

from translator.common.errors import TranslationError
from translator.keras.files.container import KerasFile
from translator.keras.files.tfjs_config import VERSION_PREFIX

# Keras records its version from 1.0.4 on, except in Keras 3's JSON.
_BEFORE_VERSIONS = "1.0.3"
_PORTED_TO_JAVASCRIPT = (2, 2, 4)


@dataclass(frozen=True)
class Era:
    """The Keras that wrote a file: its version, its lineage and its back end."""

    version: tuple[int, ...]
    tf_keras: bool
    backend: str
    label: str
    """How messages name it."""
    keras1_kernels: bool
    """Whether the weights, which may be older than the config, have Keras 1's layouts."""
    backend_guess: str | None = None
    """A warning, if the back end had to be guessed."""
    javascript: bool = False
    """Whether TensorFlow.js wrote the file. The version is then that of the Keras which it follows."""
    keeps_sizes: bool = False
    """Whether to leave out its crops that change an image's size in training alone."""

    @property
    def standalone(self) -> bool:
        """Whether it is the multi-backend Keras 1 or 2."""
        return self.version < (3,) and not self.tf_keras

    @property
    def version_is_guessed(self) -> bool:
        """Keras 3 records no version in an architecture's JSON."""
        return self.label == "Keras 3"

    @property
    def runs_in_order(self) -> bool:
        """Whether a change of a variable is sure to reach the next op that reads it. TensorFlow 1 has no such rule."""
        return not self.standalone and self.version >= (2, 3)

    @property
    def loads_today(self) -> bool:
        """Whether tf_keras or Keras 3 reads its files as they were meant."""
        return self.version >= (2,) and not self.javascript and (not self.standalone or self.backend == "tensorflow")

    @property
    def theano(self) -> bool:
        """Whether the back end is Theano. This refuses an unknown one, so ask it wherever back ends differ."""
        if self.standalone and self.backend not in ("tensorflow", "theano"):
            raise TranslationError(
                f"the back end is {self.backend!r}, whose padding and kernel order are not known. "
                "Pass --backend tensorflow or --backend theano if it behaves as one of those"
            )
        return self.standalone and self.backend == "theano"


def _parse_version(version: str) -> tuple[int, ...]:
    match = re.match(r"(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", version)
    if not match or not 1 <= int(match[1]) <= 3:
        raise TranslationError(f"keras_version is {version!r}; only files of Keras 1, 2 and 3 can be read")
    return tuple(int(part or 0) for part in match.groups())


def era_of(model: KerasFile, weights: KerasFile, backend: str | None) -> Era:
    is_keras3 = model.config is not None and "module" in model.config
    recorded = model.version or (None if is_keras3 else weights.version)
    if recorded and recorded.startswith(VERSION_PREFIX):
        label = f"TensorFlow.js {recorded.removeprefix(VERSION_PREFIX):.20}"
        return Era(_PORTED_TO_JAVASCRIPT, False, "tensorflow", label, keras1_kernels=False, javascript=True)
    text = recorded or ("3.0" if is_keras3 else _BEFORE_VERSIONS)
    version = _parse_version(text)
    tf_keras = text.endswith("-tf") or (2, 4) <= version < (3,)
    keras1_kernels = weights.store.is_classic and _parse_version(weights.version or _BEFORE_VERSIONS) < (2,)
    label = f"{'tf.keras' if tf_keras else 'Keras'} {recorded or text[0]}"
    backend = backend or weights.backend or model.backend
    guess = None
    if version < (3,) and not tf_keras:
        if backend is None:
            backend = "tensorflow" if weights.store.has_tensorflow_names else "theano"
            guess = (
                f"The file records no back end; its weight names suggest {backend}. If that is wrong, pass --backend"
            )
        label += f" on {backend}"
    return Era(version, tf_keras, backend or "tensorflow", label, keras1_kernels, guess)
