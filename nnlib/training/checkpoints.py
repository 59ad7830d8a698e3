"""A run's checkpoint: writing it, and deciding whether one that is there belongs to this run."""

import contextlib
import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.common.errors import OtherRunError
from nnlib.common.params import digest
from nnlib.training import state as stored
from nnlib.training.state import Provenance, State


class Checkpoint:
    """`weights_as_stored` says that the run starts from weights that were read from files, and not changed since."""

    def __init__(self, path: Path, script: bytes, weights_as_stored: bool) -> None:
        self.path, self._weights_as_stored = path, weights_as_stored
        self._provenance = Provenance({}, script=hashlib.sha256(script).hexdigest())

    def start(self, state: State, settings: dict[str, str]) -> None:
        """Write a first one, so that no older run's can be mistaken for this one's."""
        self._provenance = replace(self._provenance, settings=settings, starts=(digest(state.params),))
        self._write_first(state)

    def resume(self, source: Path, start: State, settings: dict[str, str], slots: int) -> State:
        """Return the state in `source`, if that continues a run from `start` whose optimizer has so many slots."""
        state, earlier = stored.load(source)
        if {n: p.shape for n, p in state.params.items()} != {n: p.shape for n, p in start.params.items()}:
            raise OtherRunError(f"{source} is the checkpoint of another model")
        _check_settings(source, earlier.settings, settings)
        if any(len(each) != slots for each in state.slots.values()):
            raise ValueError(f"{source} is damaged: it lacks a part of the optimizer's state")
        # The weights that a run ended with may have been saved, and are then where the next resumption finds it.
        present, ended = digest(start.params), digest(state.params)
        if present not in (*earlier.starts, ended):
            self._doubt_weights(source, earlier)
        if earlier.script not in ("", self._provenance.script):
            warnings.warn(f"The model's script has changed since {source} was written", stacklevel=4)
        starts = tuple(dict.fromkeys([*(earlier.starts or [present]), ended]))
        self._provenance = replace(self._provenance, settings=settings, starts=starts)
        if not (self.path.exists() and self.path.samefile(source)):
            self._write_first(state)
        return state

    def _doubt_weights(self, source: Path, earlier: Provenance) -> None:
        """A program's own changes need not repeat to the bit, as with a random start, so those only get a warning."""
        if not earlier.starts:
            doubt = "does not record from which weights its run started"
        elif self._weights_as_stored:
            raise OtherRunError(
                f"{source} is from a run that started from other weights, perhaps those of an earlier translation. "
                "Start a new run without resuming, or to go on with that one, first load it with load_weights or "
                "--weights"
            )
        else:
            doubt = "is from a run that started from other weights than this program has set"
        warnings.warn(f"{source} {doubt}. Its weights replace the model's", stacklevel=5)

    def _write_first(self, state: State) -> None:
        if self.path.exists():
            stored.load(self.path)  # any other file is not ours to move
            self.path.replace(self.path.with_name(f"{self.path.name}.previous"))
        self.write(state)

    def write(self, state: State) -> None:
        stored.save(self.path, state, self._provenance)

    def note_interruption(self, params: Mapping[str, Array]) -> None:
        """Let the run be resumed from the weights that it broke off with, which the user may well save."""
        with contextlib.suppress(OSError, ValueError):  # what broke the run off matters more
            state, provenance = stored.load(self.path)
            if (ended := digest(params)) != digest(state.params):
                stored.save(self.path, state, replace(provenance, starts=(*provenance.starts, ended)))


def _check_settings(source: Path, earlier: Mapping[str, str], present: Mapping[str, str]) -> None:
    for name, before in earlier.items():
        if (now := present.get(name, before)) != before:
            raise OtherRunError(
                f"{source} is from a run with {name} {before:.200}, and this one has {now:.200}. Give the same "
                "settings, or start a new run from its weights with load_weights or --weights"
            )
