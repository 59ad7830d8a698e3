"""The optimizer's state at which the source stopped: its file in a model's folder, and when a run starts from it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from nnlib.common.arrays import Array
from nnlib.common.params import digest
from nnlib.storage import folder, json_records
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.training.choices import Optimizer, keywords
from nnlib.training.optimizers import RULES, Slots
from nnlib.training.plan import Plan
from nnlib.training.state import State

FORMAT = 1
_HEADER = "optimizer"


@dataclass(frozen=True)
class _SourceHeader:
    """What the file holds beside its arrays. A change here raises FORMAT."""

    step: int
    weights: str
    """A digest of the parameters that the state belongs to."""
    kind: str
    options: dict[str, float]
    """Those of the update rule, which give the slots their meaning."""


def _rule_options(optimizer: Optimizer) -> dict[str, float]:
    return {name: float(optimizer.get(name)) for name in keywords(optimizer.function)}


def write_source_state(
    directory: Path, params: Mapping[str, Array], optimizer: Optimizer, step: int, slots: Mapping[str, Slots]
) -> None:
    header = _SourceHeader(step, digest(params), optimizer.kind, _rule_options(optimizer))
    arrays = {
        f"{name}/{i}": np.require(slot, "float32", "C") for name, own in slots.items() for i, slot in enumerate(own)
    }
    metadata = {_HEADER: json_records.dump(header, FORMAT)}
    (directory / folder.OPTIMIZER).write_bytes(safetensors.numpy.save(arrays, metadata))


def start_from_source(files: LoadedFiles, params: Mapping[str, Array], plan: Plan) -> State:
    """Return a run's first state: the source's if the folder has one that applies, and else a fresh one."""
    content = files.contents.get(folder.OPTIMIZER)
    if content is None:
        return State(params)
    path = files.home / folder.OPTIMIZER
    with json_records.reading(path, "is not an optimizer's state"):
        arrays, metadata = folder.parse_safetensors(content)
        header = json_records.parse(_SourceHeader, metadata.get(_HEADER, "{}"), FORMAT)
        if header.step < 0:
            raise ValueError(f"it stands at step {header.step}")
        mismatch = _explain_mismatch(header, params, plan.optimizer)
        slots = {} if mismatch else _group_slots(arrays, params, RULES[plan.optimizer.kind].slots)
    if mismatch:
        message = f"{path} {mismatch}, so this run starts at step 0 and without momentum. If you mean that, delete it"
        warnings.warn(message, stacklevel=4)
        return State(params)
    lacking = [name for name in plan.trained_params if name not in slots]
    if slots and lacking:
        warnings.warn(
            f"{path} has no state for {lacking[:6]}, which the source did not train. Theirs starts from zeros at "
            f"step {header.step}, where a bias correction such as Adam's no longer makes up for that",
            stacklevel=4,
        )
    return State(params, slots, header.step)


def _explain_mismatch(header: _SourceHeader, params: Mapping[str, Array], optimizer: Optimizer) -> str | None:
    if digest(params) != header.weights:
        return "belongs to the weights as they were translated, and those have been trained or replaced"
    if optimizer.kind != header.kind:
        return f"is the state of {header.kind}, and not of {optimizer.kind}"
    options = _rule_options(optimizer)
    for name, value in header.options.items():
        if options.get(name) != value:
            return f"is the state of {header.kind} with {name}={value:g}, and not {optimizer.get(name)}"
    return None


def _group_slots(arrays: Mapping[str, Array], params: Mapping[str, Array], count: int) -> dict[str, Slots]:
    slots = {}
    for name in dict.fromkeys(key.rpartition("/")[0] for key in arrays):
        own = tuple(arrays[key] for i in range(count) if (key := f"{name}/{i}") in arrays)
        shapes = ((), params[name].shape) if name in params else ()
        if len(own) != count or any(slot.shape not in shapes or slot.dtype != "float32" for slot in own):
            raise ValueError(f"the arrays for {name!r} fit no parameter")
        slots[name] = own
    return slots
