"""Writes a run's checkpoint, and decides whether an existing one may be resumed by this run."""

import contextlib
import hashlib
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.common.errors import OtherRunError
from nnlib.common.params import digest
from nnlib.data.sources import StrPath
from nnlib.training.state import Provenance, State, load_checkpoint, save_checkpoint

_RATE = re.compile(r", learning_rate=([^,)]+)")
"""In the optimizer's text. It alone may change when a run is resumed."""


def find_resumed_checkpoint(resume: bool | StrPath, checkpoint: StrPath | None) -> Path | None:
    """Return the file that these arguments of `fit` resume from, or None for a new run."""
    if isinstance(resume, str | os.PathLike):
        return Path(resume)
    if resume and checkpoint and Path(checkpoint).exists():
        return Path(checkpoint)
    return None


class CheckpointFile:
    """The checkpoint file of one run.

    `weights_as_stored` says that the run starts from weights that were read from files, and not changed since.
    """

    def __init__(self, path: Path, script: bytes, weights_as_stored: bool, trained_on: str | None) -> None:
        self.path = path
        self._weights_as_stored = weights_as_stored
        self._provenance = Provenance({}, script=hashlib.sha256(script).hexdigest(), trained_on=trained_on)

    def start(self, state: State, settings: dict[str, str]) -> None:
        """Write a first checkpoint, so that no older run's can be mistaken for this one's."""
        self._provenance = replace(self._provenance, settings=settings, starts=(digest(state.params),))
        self._back_up_and_write(state)

    def resume(self, source: Path, start: State, settings: dict[str, str], slots: int) -> State:
        """Return the state in `source`, if that continues a run from `start` whose optimizer has so many slots."""
        state, earlier = load_checkpoint(source)
        if _param_shapes(state) != _param_shapes(start):
            raise OtherRunError(f"{source} is the checkpoint of another model")
        _check_settings(source, earlier.settings, settings)
        old_rate = _describe_rate(earlier.settings)
        new_rate = _describe_rate(settings)
        if new_rate != old_rate:
            warnings.warn(
                f"The run goes on at a learning rate of {new_rate}, in place of that of {old_rate}", stacklevel=4
            )
            state = replace(state, rate_scale=1)
        if [x.shape for x in state.carried] != [x.shape for x in start.carried]:
            raise OtherRunError(f"{source} is the checkpoint of a model that carries other states")
        if any(len(param_slots) != slots for param_slots in state.slots.values()):
            raise ValueError(f"{source} is damaged: it lacks a part of the optimizer's state")

        # The weights that a run ended with may have been saved, and are then where the next resumption finds it.
        model_digest = digest(start.params)
        ends = [digest(state.params)]
        if state.best:
            ends.append(digest(state.best))
        if model_digest not in (*earlier.starts, *ends):
            self._report_other_weights(source, earlier)
        if earlier.script not in ("", self._provenance.script):
            warnings.warn(f"The model's script has changed since {source} was written", stacklevel=4)

        starts = tuple(dict.fromkeys([*(earlier.starts or [model_digest]), *ends]))
        self._provenance = replace(self._provenance, settings=settings, starts=starts)
        if not (self.path.exists() and self.path.samefile(source)):
            self._back_up_and_write(state)
        return state

    def _report_other_weights(self, source: Path, earlier: Provenance) -> None:
        """Refuse or warn of a checkpoint whose run started from other weights.

        Weights that a program has set only get a warning, since a random start need not repeat to the bit.
        """
        if not earlier.starts:
            problem = "does not record from which weights its run started"
        elif self._weights_as_stored:
            raise OtherRunError(
                f"{source} is from a run that started from other weights, perhaps those of an earlier translation. "
                "Start a new run without resuming, or to go on with that one, first load it with load_weights or "
                "--weights"
            )
        else:
            problem = "is from a run that started from other weights than this program has set"
        warnings.warn(f"{source} {problem}. Its weights replace the model's", stacklevel=5)

    def _back_up_and_write(self, state: State) -> None:
        if self.path.exists():
            load_checkpoint(self.path)  # this refuses any other file, which is not ours to move
            self.path.replace(self.path.with_name(f"{self.path.name}.previous"))
        self.write(state)

    def write(self, state: State) -> None:
        save_checkpoint(self.path, state, self._provenance)

    def note_interruption(self, params: Mapping[str, Array]) -> None:
        """Let the run be resumed from the weights that it broke off with, which the user may well save."""
        with contextlib.suppress(OSError, ValueError):  # what broke the run off matters more
            state, provenance = load_checkpoint(self.path)
            last_digest = digest(params)
            if last_digest != digest(state.params):
                save_checkpoint(self.path, state, replace(provenance, starts=(*provenance.starts, last_digest)))


def _param_shapes(state: State) -> dict[str, tuple[int, ...]]:
    return {name: param.shape for name, param in state.params.items()}


def _describe_rate(settings: Mapping[str, str]) -> str:
    rate = _RATE.search(settings.get("optimizer", ""))
    return rate[1] if rate else "the optimizer's default"


def _check_settings(source: Path, earlier: Mapping[str, str], present: Mapping[str, str]) -> None:
    for name, before in earlier.items():
        now = present.get(name, before)
        if _RATE.sub("", now) != _RATE.sub("", before):
            raise OtherRunError(
                f"{source} is from a run with {name} {before:.200}, and this one has {now:.200}. Give the same "
                "settings, or start a new run from its weights with load_weights or --weights"
            )
