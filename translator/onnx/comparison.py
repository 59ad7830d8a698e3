"""Compares an exported file, on ONNX Runtime, with its folder on the CPU engine."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnlib.common import Array, DType, is_text, relative_error
from nnlib.graph import Graph, Op, Tensor, ops
from nnlib.net import Net
from nnlib.storage import Manifest
from translator.common.errors import TranslationError
from translator.model.core import Model
from translator.verify.degenerate_data import find_empty_detections
from translator.verify.oracle import NoOracleError
from translator.verify.samples import draw_samples, predict_all

_TOLERANCE = 1e-3
"""Between two float32 engines, in a network of any depth."""
_TIES = 0.002
"""The share of whole numbers, such as the pixels' classes, that rounding may decide."""
_DECIDING = (
    ops.TopK, ops.Compare, ops.CompareTensors, ops.Rounded, ops.ToInteger, ops.FloorDivide, ops.Bucketize,
    ops.MaxPoolPositions,
)  # fmt: skip
_RANKED_OTHERWISE = 0.05
"""The share of boxes that rounding may rank or suppress otherwise, since near ties abound on seeded data."""
_COMPARED_BOXES = 300


def compare_with_folder(file: Path, graph: Graph, manifest: Manifest, net: Net) -> str:
    """Return a note of the result, or raise TranslationError if the two differ."""
    try:
        import onnxruntime
    except ImportError:
        return "not compared with the CPU engine, since onnxruntime is not installed"
    calls = 2 if graph.states else 1
    inputs, expected = _draw_samples(graph, manifest, net, calls)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # an error is raised as well
    try:
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        outputs = _run(session, graph, inputs, calls) if inputs else {}
    except Exception as error:  # its errors share no other class
        raise TranslationError(f"ONNX Runtime cannot run the export, so it is not kept: {error}") from error
    if not inputs:
        return "opened by ONNX Runtime, but not compared, since no seeded data suits the model"
    random = _find_behind(graph, lambda op: op.is_always_random)
    boxes = _find_behind(graph, lambda op: isinstance(op, ops.Detect | ops.ProposeRegions))
    measures = dict.fromkeys(_find_behind(graph, lambda op: isinstance(op, _DECIDING)), _measure_decisions)
    measures |= dict.fromkeys(boxes, measure_boxes)
    errors = {
        name: measures.get(name, _measure)(outputs[name].astype(y.dtype), y)
        for name, y in expected.items()
        if name not in random
    }
    if not errors:
        return "run by ONNX Runtime, but not compared, since the model is random in inference"
    worst = max(errors, key=errors.__getitem__)
    if errors[worst] > _TOLERANCE:
        raise TranslationError(
            f"on ONNX Runtime, the export's {worst!r} differs from the CPU engine's by {errors[worst]:.1e} of its "
            "largest value, so it is not kept"
        )
    closeness = f"to {errors[worst]:.0e}" if errors[worst] else "exactly"
    note = f"on ONNX Runtime, it gives the CPU engine's outputs {closeness} on seeded data"
    if random:
        note += f", apart from the random {', '.join(map(repr, random))}"
    if empty := find_empty_detections(graph.hide_states(), list(expected.values())):
        note += f". But {empty[0]!r} holds no detection there, which shows little"
    return note


def _draw_samples(graph: Graph, manifest: Manifest, net: Net, calls: int) -> tuple[list[Array], dict[str, Array]]:
    """Return inputs and the CPU engine's outputs, or nothing if no seeded data suits the model."""

    def predict_numbers(inputs: Sequence[Array]) -> list[Array]:
        outputs = predict_all(net, inputs, calls)
        return [np.zeros(y.shape) if is_text(y) else y for y in outputs]

    model = Model(manifest.name, manifest.source, graph, graph, manifest.inputs, "", streams=manifest.streams)
    try:
        inputs, outputs = draw_samples(model, predict_numbers)
    except NoOracleError:
        return [], {}
    if any(y.dtype is DType.STRING for y in graph.outputs.values()):
        outputs = predict_all(net, inputs, calls)
    return inputs, dict(zip(graph.hide_states().outputs, outputs, strict=True))


def _find_behind(graph: Graph, is_start: Callable[[Op], bool]) -> list[str]:
    """Return the outputs that depend on such an op."""
    reached: set[Tensor] = set()
    for node in graph.nodes:
        if is_start(node.op) or not reached.isdisjoint(node.present):
            reached.update(node.results)
    return [name for name, y in graph.outputs.items() if y in reached]


def _run(session: Any, graph: Graph, inputs: Sequence[Array], calls: int) -> dict[str, Array]:
    types = {x.name: x.type.removeprefix("tensor(").rstrip(")") for x in session.get_inputs()}
    feeds = {
        name: array if x.dtype in (DType.FLOAT, DType.STRING) else array.astype(types[name])
        for (name, x), array in zip(graph.inputs.items(), inputs, strict=False)
    }
    for _ in range(calls):
        outputs = dict(zip(graph.outputs, session.run(list(graph.outputs), feeds), strict=True))
        feeds |= {name: outputs[state.output] for name, state in graph.states.items()}
    return outputs


def _measure(got: Array, expected: Array) -> float:
    if is_text(expected):
        return 0 if np.array_equal(got, expected) else math.inf
    return relative_error(got, expected)


def _measure_decisions(got: Array, expected: Array) -> float:
    is_discrete = is_text(expected) or (expected == np.rint(expected)).all()
    if got.shape == expected.shape and is_discrete and np.count_nonzero(got != expected) <= _TIES * got.size:
        return 0
    return _measure(got, expected)


def measure_boxes(got: Array, expected: Array) -> float:
    """Pair each row with the nearest one of the other side, and leave out those that fit worst."""
    if not (got.size and expected.size):
        return _measure(got, expected)
    is_table = expected.shape[:2] == (1, 1)  # as DetectionOutput's, with the rows on its third axis
    ours, theirs = (y.reshape(-1, y.shape[-1]) if is_table else y.reshape(len(y), -1) for y in (got, expected))
    if ours.shape[1] != theirs.shape[1] or abs(len(ours) - len(theirs)) > _RANKED_OTHERWISE * len(theirs):
        return math.inf
    if is_table:  # or the classes' numbers would dwarf the scores and corners
        scales = np.abs(theirs).max(axis=0).clip(1)
        ours, theirs = ours / scales, theirs / scales
    if (in_order := _measure(ours, theirs)) <= _TOLERANCE:
        return in_order
    rows = theirs[:: math.ceil(len(theirs) / _COMPARED_BOXES)]
    distances = [np.abs(ours - row).max(axis=1).min() for row in rows]
    error = np.quantile(distances, 1 - _RANKED_OTHERWISE, method="higher") / np.abs(theirs).max()
    return float(error) if np.isfinite(error) else math.inf
