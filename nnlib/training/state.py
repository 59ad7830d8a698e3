"""The state of a training run, and the format of the checkpoint file that stores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from nnlib.common.arrays import Array, move_to, on_host
from nnlib.common.dtypes import storage_of
from nnlib.storage import json_records
from nnlib.storage.folder import TRAINED_ON, read_metadata, read_weights, write_atomically
from nnlib.training.optimizers import Slots

FORMAT = 2
_HEADER = "checkpoint"
_PARAMS = "params/"
_SLOTS = "optimizer/"
_CARRIED = "carried/"
_COUNTS = "counts/"
_BEST = "best/"


@dataclass(frozen=True)
class State:
    """The parameters, the optimizer's slots and the progress of a run.

    Nothing in it is ever changed in place. It holds no generator: random numbers derive from the seed and `step`.
    """

    params: Mapping[str, Array]
    slots: Mapping[str, Slots] = field(default_factory=dict)
    step: int = 0
    """The optimizer's steps, those of earlier runs included."""
    done: int = 0
    """This run's steps."""
    history: tuple[dict[str, float], ...] = ()
    sums: Mapping[str, float | Array] = field(default_factory=dict)
    seen: int = 0
    """The samples of this epoch so far, over which `sums` has added up each loss and metric."""
    carried: tuple[Array, ...] = ()
    """A stateful model's states, for the next batch."""
    epoch: int = 0
    into_epoch: int = 0
    """This run's whole epochs, and its steps since the last of them."""
    rate_scale: float = 1
    """The factor by which plateaus have lowered the learning rate."""
    best: Mapping[str, Array] | None = None
    """The parameters of the best whole epoch, if the run keeps them."""

    def to_device(self, xp: Any) -> "State":
        """Return a copy whose arrays belong to the array module `xp`."""
        slots = {name: tuple(move_to(slot, xp) for slot in own) for name, own in self.slots.items()}
        return replace(
            self,
            params={name: move_to(value, xp, storage_of(value)) for name, value in self.params.items()},
            slots=slots,
            carried=tuple(move_to(state, xp) for state in self.carried),
        )


@dataclass(frozen=True)
class Provenance:
    """Which run a checkpoint belongs to. Format 1 has only the settings."""

    settings: dict[str, str]
    starts: tuple[str, ...] = ()
    """Digests of the weights that the run started from, and of those that it has stopped at since."""
    script: str = ""
    """A digest of model.py."""
    trained_on: str | None = None
    """As the run's weights will have it."""


@dataclass(frozen=True)
class _Header:
    """What a checkpoint holds beside its arrays. A change here raises FORMAT."""

    settings: dict[str, str]
    step: int
    done: int
    history: tuple[dict[str, float], ...]
    sums: dict[str, float]
    seen: int
    starts: tuple[str, ...] = ()
    script: str = ""
    epoch: int = 0
    into_epoch: int = 0
    rate_scale: float = 1


def save_checkpoint(path: Path, state: State, provenance: Provenance) -> None:
    arrays = {_PARAMS + name: value for name, value in state.params.items()}
    for name, slots in state.slots.items():
        arrays |= {f"{_SLOTS}{name}/{i}": slot for i, slot in enumerate(slots)}
    arrays |= {f"{_CARRIED}{i}": value for i, value in enumerate(state.carried)}
    arrays |= {_BEST + name: value for name, value in (state.best or {}).items()}
    header = _Header(
        settings=provenance.settings,
        step=state.step,
        done=state.done,
        history=state.history,
        sums={name: float(total) for name, total in state.sums.items() if not np.ndim(total)},
        seen=state.seen,
        starts=provenance.starts,
        script=provenance.script,
        epoch=state.epoch,
        into_epoch=state.into_epoch,
        rate_scale=state.rate_scale,
    )
    contiguous = {name: np.require(on_host(value), storage_of(value), "C") for name, value in arrays.items()}
    contiguous |= {_COUNTS + name: np.asarray(total, "float64") for name, total in state.sums.items() if np.ndim(total)}
    metadata = {_HEADER: json_records.dump(header, FORMAT)}
    metadata |= {TRAINED_ON: provenance.trained_on} if provenance.trained_on else {}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata))


def is_checkpoint(path: Path) -> bool:
    with json_records.reading(path, "is no safetensors file"):
        return read_metadata(path, _HEADER) is not None


def load_checkpoint(path: Path) -> tuple[State, Provenance]:
    with json_records.reading(path, "is no checkpoint"):
        header = json_records.parse(_Header, read_metadata(path, _HEADER) or "{}", FORMAT)
        if not 0 <= header.done <= header.step or min(header.seen, header.epoch, header.into_epoch) < 0:
            raise ValueError(f"it stands at step {header.done} of {header.step}, after {header.seen} samples")
    arrays = read_weights(path)
    params = _select_prefix(arrays, _PARAMS)
    slots: dict[str, Slots] = {}
    for key, slot in sorted(_select_prefix(arrays, _SLOTS).items()):
        name = key.rpartition("/")[0]
        if name not in params or slot.shape not in ((), params[name].shape):
            raise ValueError(f"{path} is damaged: {_SLOTS + key!r} fits no parameter")
        slots[name] = (*slots.get(name, ()), slot)
    carried = _select_prefix(arrays, _CARRIED)
    state = State(
        params=params,
        slots=slots,
        step=header.step,
        done=header.done,
        history=header.history,
        sums=header.sums | _select_prefix(arrays, _COUNTS),
        seen=header.seen,
        carried=tuple(carried[str(i)] for i in range(len(arrays)) if str(i) in carried),
        epoch=header.epoch,
        into_epoch=header.into_epoch,
        rate_scale=header.rate_scale,
        best=_select_prefix(arrays, _BEST) or None,
    )
    return state, Provenance(header.settings, header.starts, header.script, read_metadata(path, TRAINED_ON))


def _select_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    """Return the arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
