"""The data that both sides run on."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nnlib.common import Array, DType, as_input
from nnlib.data import image_files
from nnlib.data.input_files import InputFiles
from nnlib.data.preprocessing import ImageOptions
from nnlib.data.validation import validate_inputs
from nnlib.graph import Graph, Param, Tensor, ops
from nnlib.storage import Manifest
from translator.common.errors import TranslationError
from translator.model.core import Model
from translator.verify.evidence import tells_something
from translator.verify.oracle import NoOracleError, OracleModel

Predict = Callable[[Sequence[Array]], list[Array]]
Samples = tuple[list[Array], list[Array]]
"""The inputs, and our outputs."""

_SEEDED, _GIVEN = 2, 16
# Both sides keep every layer's results.
_MOST_VALUES = 2**26
# An odd size shows how 'same' pads; the others suit networks that halve theirs many times.
_FREE_SIZES = (17, 32, 64, 256)
_DRAWS: tuple[Callable[[np.random.Generator, Sequence[int]], Array], ...] = (
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: rng.uniform(0.01, 1, shape),
    lambda rng, shape: rng.standard_normal(shape) / 100,
)


def given(files: Sequence[Path], model: Model, manifest: Manifest, predict: Predict) -> Samples:
    """Return the first samples of the user's files. Images are prepared as `model.py predict` does by default."""
    count = _affordable(model.graph, _GIVEN)
    try:
        with image_files.ignore_pillow_warnings():
            found = InputFiles(files, manifest.inputs, ImageOptions(), model.mean_images)
            arrays = next(found.read_pieces(lambda *_: count)) if manifest.independent_samples else found.read_all()
        pairs = zip(validate_inputs(manifest, arrays), manifest.inputs.values(), strict=True)
        inputs = [np.array(as_input(x, np, spec.dtype)) for x, spec in pairs]
        if gaps := [name for name, x in zip(manifest.inputs, inputs, strict=True) if np.isnan(x).any()]:
            raise ValueError(f"the samples for {gaps[0]!r} hold NaN, which would hide any difference")
        return inputs, predict(inputs)
    except (OSError, ValueError) as error:
        raise TranslationError(f"--verify-input: {error}") from error


def _affordable(graph: Graph, wanted: int) -> int:
    values = sum(math.prod(size or 1 for size in y.shape[1:]) for node in graph.nodes for y in node.results)
    return max(1, min(wanted, _MOST_VALUES // max(values, 1)))


def seeded(graph: Graph, source: OracleModel, predict: Predict) -> Samples:
    """Return the first draw whose outputs tell something, or else the first that runs."""
    running, failure = [], None
    count, declared = _affordable(graph, _SEEDED), {} if graph.independent_samples else source.first_axes
    frees = _FREE_SIZES if any(None in x.shape[1:] for x in graph.inputs.values()) else _FREE_SIZES[:1]
    for free in frees:
        shapes = [(declared.get(name, count), *(n or free for n in x.shape[1:])) for name, x in graph.inputs.items()]
        for inputs in _draws(graph, source, shapes):
            try:
                outputs = predict(inputs)
            except ValueError as error:
                failure = error
                continue
            if all(map(tells_something, outputs)):
                return inputs, outputs
            running.append((inputs, outputs))
        if running:
            return max(running, key=lambda samples: all(np.isfinite(y).all() for y in samples[1]))
    raise NoOracleError(f"No seeded data suits the model ({failure}). Give yours with --verify-input")


def _draws(graph: Graph, source: OracleModel, shapes: Sequence[tuple[int, ...]]) -> Iterator[list[Array]]:
    bounds = _index_bounds(graph) | {graph.inputs[name]: 2 for name in source.flags}
    paddings = {
        node.present[0]: node.op.value
        for node in graph.nodes
        if isinstance(node.op, ops.Compare) and node.op.relation == "!="
    }
    for draw in _DRAWS:
        rng, inputs = np.random.default_rng(0), []
        for x, shape in zip(graph.inputs.values(), shapes, strict=True):
            values = rng.integers(bounds[x], size=shape) if x in bounds else draw(rng, shape)
            inputs.append(values.astype(x.dtype.storage))
            if x in paddings and x.rank > 1:  # so that masks have work to do, at both ends
                quarter = shape[1] // 4
                inputs[-1][0, shape[1] - quarter :] = inputs[-1][1:2, :quarter] = paddings[x]
        yield inputs


def _index_bounds(graph: Graph) -> dict[Tensor, int]:
    """For each input that holds whole numbers, return the number that they must stay below."""
    bounds: dict[Tensor, int] = {}
    for node in reversed(graph.nodes):
        found = []
        if isinstance(node.op, ops.Embedding | ops.OneHot):
            found = [(node.present[0], node.op.depth if isinstance(node.op, ops.OneHot) else node.present[1].shape[0])]
        elif not isinstance(node.op, ops.Compare | ops.TopK | ops.MaxPoolPositions):
            found = [(x, 2) for name, x in node.named_operands() if x and name in node.op.labels]
            if not any(isinstance(x, Param) and x.learned for x in node.present):
                found += itertools.product(node.present, [bounds[y] for y in node.results if y in bounds])
        for x, bound in found:
            bounds[x] = min(filter(None, [bound, bounds.get(x)]))
    # Integers with several axes are mostly pixels, and the others counts.
    typed = {x: 128 if x.rank > 3 else 10 for x in graph.inputs.values() if x.dtype is DType.INTEGER}
    typed |= {x: 2 for x in graph.inputs.values() if x.dtype is DType.BOOLEAN}
    return typed | {x: bounds[x] for x in graph.inputs.values() if x in bounds}
