"""Tracing all of a script's passes on the inputs that its manifest declares."""

import functools
from collections.abc import Callable
from types import ModuleType

from nnlib.graph import Param, StateInput, Tensor
from nnlib.graph.tracing import PASSES, Refit, ScriptTrace, trace_both_modes
from nnlib.storage.manifest import Manifest


def trace_passes(
    script: ModuleType, manifest: Manifest, find_param: Callable[[str], Param], refit: Refit | None = None
) -> dict[str, ScriptTrace]:
    """Return the trace of each pass that the script has, or raise UntraceableError. They share their parameters."""
    find_once = functools.cache(find_param)
    return {
        name: trace_both_modes(getattr(script, name), make_inputs(manifest, "loss" in name), find_once, refit)
        for name in PASSES
        if hasattr(script, name)
    }


def make_inputs(manifest: Manifest, with_targets: bool) -> dict[str, Tensor]:
    inputs = {name: Tensor(name, spec.shape, dtype=spec.dtype) for name, spec in manifest.inputs.items()}
    for name, state in manifest.states.items():
        inputs[name] = StateInput(name, state.shape, layer=name, output=state.output)
    if with_targets and manifest.fitting:
        inputs |= {name: Tensor(name, shape) for name, shape in manifest.fitting.targets.items()}
    return inputs
