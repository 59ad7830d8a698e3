"""Where a run stands, and its checkpoint file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from nnlib.arrays import Array, moved, on_host
from nnlib.folder import write_whole
from nnlib.training.optimizers import Slots

FORMAT = 1
PARAMS, _SLOTS = "params/", "optimizer/"


@dataclass(frozen=True)
class State:
    """Nothing in it is ever changed in place. Random numbers derive from the seed and `step`, so it holds none."""

    params: Mapping[str, Array]
    slots: Mapping[str, Slots] = field(default_factory=dict)
    step: int = 0
    """The optimizer's steps, those of earlier runs included."""
    done: int = 0
    """This run's steps."""
    history: tuple[dict[str, float], ...] = ()
    sums: Mapping[str, float] = field(default_factory=dict)
    seen: int = 0
    """The samples of this epoch so far, over which `sums` has added up each measure."""

    def moved(self, xp: Any) -> "State":
        """Return it with its arrays in that module."""
        slots = {name: tuple(moved(slot, xp) for slot in slots) for name, slots in self.slots.items()}
        return replace(self, params={name: moved(value, xp) for name, value in self.params.items()}, slots=slots)


def save(path: Path, state: State, settings: Mapping[str, str]) -> None:
    arrays = {PARAMS + name: value for name, value in state.params.items()}
    arrays |= {f"{_SLOTS}{name}/{i}": slot for name, slots in state.slots.items() for i, slot in enumerate(slots)}
    fields = {name: value for name, value in vars(state).items() if name not in ("params", "slots")}
    described = json.dumps({"format": FORMAT, "settings": settings, **fields})
    contiguous = {name: np.require(on_host(value), "float32", "C") for name, value in arrays.items()}
    write_whole(path, safetensors.numpy.save(contiguous, {"checkpoint": described}))


def load(path: Path) -> tuple[State, dict[str, str]]:
    """Return a checkpoint's state, and the settings of the run that wrote it."""
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads(file.metadata()["checkpoint"])
        if (version := fields.pop("format")) <= FORMAT:
            arrays, settings = safetensors.numpy.load_file(path), fields.pop("settings")
            params = {name.removeprefix(PARAMS): array for name, array in arrays.items() if name.startswith(PARAMS)}
            slots: dict[str, Slots] = {}
            for key in sorted(key for key in arrays if key.startswith(_SLOTS)):
                name = key.removeprefix(_SLOTS).rpartition("/")[0]
                slots[name] = (*slots.get(name, ()), arrays[key])
            return State(params, slots, **fields | {"history": tuple(fields["history"])}), settings
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is no checkpoint ({error})") from error
    raise ValueError(f"{path} has format {version}, and this nn2dml reads up to {FORMAT}: upgrade nn2dml")
