"""Compares an exported file, on ONNX Runtime, with its folder on the CPU engine."""

import functools
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnlib.common import Array, DType, relative_error
from nnlib.graph import Graph
from nnlib.net import Net
from translator.common.errors import TranslationError
from translator.model.core import Model
from translator.verify.oracle import NoOracleError
from translator.verify.samples import draw_samples, predict_all

_TOLERANCE = 1e-3
"""Between two float32 engines, in a network of any depth."""
_TIES = 0.002
"""The share of whole numbers, such as the pixels' classes, that rounding may decide."""


def compare_with_folder(file: Path, model: Model, net: Net) -> str:
    """Return a note of the result, or raise TranslationError if the two differ."""
    try:
        import onnxruntime
    except ImportError:
        return "not compared with the CPU engine, since onnxruntime is not installed"
    calls = 2 if model.graph.states else 1
    source: Any = SimpleNamespace(first_axes={}, flags=())
    try:
        inputs, expected = draw_samples(model, source, functools.partial(predict_all, net, calls=calls))
    except NoOracleError:
        inputs, expected = [], []
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # an error is raised as well
    try:
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        outputs = _run(session, model.graph, inputs, calls) if inputs else {}
    except Exception as error:  # its errors share no other class
        raise TranslationError(f"ONNX Runtime cannot run the export, so it is not kept: {error}") from error
    if not inputs:
        return "opened by ONNX Runtime, but not compared, since no seeded data suits the model"
    errors = {name: _measure(outputs[name], y) for name, y in zip(net.outputs, expected, strict=True)}
    worst = max(errors, key=errors.__getitem__)
    if errors[worst] > _TOLERANCE:
        raise TranslationError(
            f"on ONNX Runtime, the export's {worst!r} differs from the CPU engine's by {errors[worst]:.1e} of its "
            "largest value, so it is not kept"
        )
    return f"on ONNX Runtime, it gives the CPU engine's outputs to {errors[worst]:.0e} on seeded data"


def _run(session: Any, graph: Graph, inputs: Sequence[Array], calls: int) -> dict[str, Array]:
    pairs = zip(graph.inputs.items(), inputs, strict=False)
    feeds = {name: array != 0 if x.dtype is DType.BOOLEAN else array for (name, x), array in pairs}
    for _ in range(calls):
        outputs = dict(zip(graph.outputs, session.run(list(graph.outputs), feeds), strict=True))
        feeds |= {name: outputs[state.output] for name, state in graph.states.items()}
    return outputs


def _measure(got: Array, expected: Array) -> float:
    got = got.astype(expected.dtype)
    if got.shape == expected.shape and (expected == np.rint(expected)).all() and np.mean(got != expected) <= _TIES:
        return 0
    return relative_error(got, expected)
