"""Choosing the samples that both sides run on: the user's files, or seeded random data."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnlib.common import Array, DType, as_input, is_text
from nnlib.data import image_files
from nnlib.data.image_options import ImageOptions
from nnlib.data.input_files import InputFiles
from nnlib.data.table_columns import ColumnOptions
from nnlib.data.validation import validate_inputs
from nnlib.graph import Graph, Op, Param, Tensor, ops
from nnlib.net import Net
from nnlib.storage import Manifest
from translator.common.errors import TranslationError
from translator.model.core import Model
from translator.verify.degenerate_data import find_empty_detections, is_informative
from translator.verify.oracle import NoOracleError, OracleModel

Predict = Callable[[Sequence[Array]], list[Array]]
Samples = tuple[list[Array], list[Array]]
"""The inputs, and our outputs."""

_DRAWN_SAMPLES = 2
_READ_SAMPLES = 16
# Both sides keep every layer's results.
_MAX_VALUES = 2**26
# An odd size shows how 'same' pads; the others suit networks that halve theirs many times.
_FREE_SIZES = (17, 32, 64, 256)
_STRANGERS = ("Zq-9", "ÉTÉ", "it's", "<br />", "x_1!", "日本", "\t", "")
_UNKNOWN_SHARE = 0.25
_WORDS = (3, 16)
_DISTRIBUTIONS: tuple[Callable[[np.random.Generator, Sequence[int]], Array], ...] = (
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: rng.uniform(0.01, 1, shape),
    lambda rng, shape: rng.standard_normal(shape) / 100,
)


def predict_all(net: Net, inputs: Sequence[Array], calls: int = 1) -> list[Array]:
    """Return a list of the outputs of the last call, even of a single one. The states of `net` stay as they are."""
    net = copy.copy(net)
    with np.errstate(all="ignore"):
        for _ in range(calls):
            result = net.predict(dict(zip(net.inputs, inputs, strict=True)))
    return list(result.values()) if isinstance(result, dict) else [result]


def check_outputs_are_numbers(model: Model) -> None:
    if texts := [name for name, y in model.graph.outputs.items() if y.dtype is DType.STRING]:
        raise NoOracleError(f"The output {texts[0]!r} is text, which is not compared. Cut it off with --outputs")


def read_samples(
    files: Sequence[Path],
    model: Model,
    manifest: Manifest,
    predict: Predict,
    notes: list[str],
    everything: bool = False,
) -> Samples:
    """Return the first samples of the user's files, or `everything`. What was assumed of the files goes to `notes`.

    Images are prepared as `model.py predict` does by default.
    """
    count = model.streams or _limit_sample_count(model.graph, _READ_SAMPLES)
    try:
        with image_files.ignore_pillow_warnings():
            reader = InputFiles(
                files, manifest.inputs, ImageOptions(), model.mean_images, ColumnOptions(manifest.input_keys)
            )
            is_whole = everything or not manifest.can_split_batch
            arrays = reader.read_all() if is_whole else next(reader.read_pieces(lambda *_: count))
        if not everything:  # the framework gets them as one batch
            arrays = [x[: manifest.padded_together] for x in arrays]
        notes += [note.partition(" To change that")[0] for note in reader.notes]  # by options that only predict has
        pairs = zip(validate_inputs(manifest, arrays), manifest.inputs.values(), strict=True)
        inputs = [np.array(as_input(x, np, spec.dtype)) for x, spec in pairs]
        for name, x in zip(manifest.inputs, inputs, strict=True):
            if not is_text(x) and np.isnan(x).any():
                raise ValueError(f"the samples for {name!r} hold NaN, which would hide any difference")
        return inputs, predict(inputs)
    except (OSError, ValueError) as error:
        raise TranslationError(f"--verify-input: {error}") from error


def first_samples(graph: Graph, inputs: Sequence[Array]) -> Sequence[Array]:
    """Return no more samples than leave room for every layer's results."""
    can_split = graph.independent_samples and not graph.states
    return [x[: _limit_sample_count(graph, _READ_SAMPLES)] for x in inputs] if can_split else inputs


def _limit_sample_count(graph: Graph, wanted: int) -> int:
    values = sum(math.prod(size or 1 for size in y.shape[1:]) for node in graph.nodes for y in node.results)
    return max(1, min(wanted, _MAX_VALUES // max(values, 1)))


def draw_samples(model: Model, predict: Predict, source: OracleModel | None = None) -> Samples:
    """Return the first random inputs whose outputs are informative, or else the first that run."""
    uninformative = []
    failure = None
    graph = model.graph.hide_states()
    count = model.streams or _limit_sample_count(graph, _DRAWN_SAMPLES)
    declared = source.first_axes if source and not graph.independent_samples else {}
    free_sizes = _FREE_SIZES if any(None in x.shape[1:] for x in graph.inputs.values()) else _FREE_SIZES[:1]
    for free_size in free_sizes:
        shapes = [
            (declared.get(name, count), *(n or free_size for n in x.shape[1:])) for name, x in graph.inputs.items()
        ]
        for inputs in _draw_inputs(graph, source.flags if source else [], shapes):
            try:
                outputs = predict(inputs)
            except ValueError as error:
                failure = error
                continue
            if all(map(is_informative, outputs)) and not find_empty_detections(graph, outputs):
                return inputs, outputs
            uninformative.append((inputs, outputs))
        if uninformative:
            return max(uninformative, key=lambda samples: all(np.isfinite(y).all() for y in samples[1]))
    raise NoOracleError(f"No seeded data suits the model ({failure}). Give yours with --verify-input")


def _draw_inputs(graph: Graph, flags: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> Iterator[list[Array]]:
    """Yield inputs from each distribution in turn."""
    bounds = _find_index_bounds(graph) | {graph.inputs[name]: 2 for name in flags}
    paddings = {
        node.present[0]: node.op.value
        for node in graph.nodes
        if isinstance(node.op, ops.Compare) and node.op.relation == "!="
    }
    for draw in _DISTRIBUTIONS:
        rng = np.random.default_rng(0)
        tokens = _draw_tokens(graph, rng, dict(zip(graph.inputs.values(), shapes, strict=True)))
        inputs = []
        for x, shape in zip(graph.inputs.values(), shapes, strict=True):
            if x in tokens:
                inputs.append(tokens[x])
                continue
            values = rng.integers(bounds[x], size=shape) if x in bounds else draw(rng, shape)
            inputs.append(values.astype(x.dtype.storage))
            if x in paddings and x.rank > 1:  # so that masks have work to do, at both ends
                quarter = shape[1] // 4
                inputs[-1][0, shape[1] - quarter :] = paddings[x]
                inputs[-1][1:2, :quarter] = paddings[x]
        yield _draw_boxes(graph, inputs, rng)


def _draw_tokens(graph: Graph, rng: np.random.Generator, shapes: dict[Tensor, tuple[int, ...]]) -> dict[Tensor, Array]:
    """For each input that is text or is looked up, draw the model's own tokens among some that it does not know."""
    readers = _find_lookups(graph)
    arrays = {}
    for x, shape in shapes.items():
        if x.dtype is DType.STRING or readers[x]:
            values = [_draw_value(readers[x], x.dtype is DType.STRING, rng) for _ in np.ndindex(shape)]
            arrays[x] = np.array(values, x.dtype.storage).reshape(shape)
    return arrays


def _find_lookups(graph: Graph) -> dict[Tensor, list[Any]]:
    """Return for each tensor the ops that look its values up, perhaps after those were moved or cleaned."""
    readers: dict[Tensor, list[Op]] = defaultdict(list)
    for node in reversed(graph.nodes):
        lookups: list[Op] = []
        if isinstance(node.op, ops.Lookup | ops.TokenIndices):
            lookups = [node.op]
        elif node.op.moves or isinstance(node.op, ops.TextOp | ops.ToInteger):
            lookups = [op for y in node.results for op in readers[y]]
        for x in node.present:
            readers[x] = list(dict.fromkeys([*readers[x], *lookups]))
    return readers


def _draw_value(readers: list[Any], is_text: bool, rng: np.random.Generator) -> Any:
    if not readers:
        return f"{_pick(_STRANGERS, rng)}{rng.integers(1000)}"
    reader = _pick(readers, rng)
    may_be_unknown = all(each.vocabulary.oov_buckets for each in readers)

    def draw_token() -> Any:
        if may_be_unknown and rng.random() < _UNKNOWN_SHARE:
            return _pick(_STRANGERS, rng) if is_text else int(rng.integers(1000))
        return _pick(reader.vocabulary.tokens, rng)

    if isinstance(reader, ops.Lookup):
        return draw_token()
    separator = {"whitespace": " ", "character": "", "separator": reader.separator}[reader.split]
    text = separator.join(draw_token() for _ in range(rng.integers(*_WORDS)))
    return f"{text.capitalize()}." if may_be_unknown else text


def _pick(choices: Any, rng: np.random.Generator) -> Any:
    return choices[rng.integers(len(choices))]


def _draw_boxes(graph: Graph, inputs: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """Return the inputs, with plausible values in those that hold regions or an image's size."""
    arrays = dict(zip(graph.inputs.values(), inputs, strict=True))
    image = max(inputs, key=lambda x: (x.ndim, np.size(x[0])))
    for node in graph.nodes:
        if not isinstance(node.op, ops.RegionOp | ops.ProposeRegions):
            continue
        source = node.present[-1]
        while source in graph.makers and graph.makers[source].op.moves:
            source = graph.makers[source].present[0]
        if source not in arrays or image.ndim != 4:
            continue
        rows = arrays[source].reshape(len(arrays[source]), -1)
        if isinstance(node.op, ops.ProposeRegions):
            rows[:] = 0  # a scale of 0 keeps small proposals, as OpenCV always does
            rows[:, :2] = image.shape[2:]
        elif rows.shape[1] == 5:
            corners = np.sort(rng.uniform(size=(len(rows), 2, 2)), axis=1) * image.shape[:1:-1]
            rows[:, 0] = rng.integers(len(image), size=len(rows))
            rows[:, 1:] = corners.reshape(-1, 4)
    return list(arrays.values())


def _find_index_bounds(graph: Graph) -> dict[Tensor, int]:
    """For each input that holds whole numbers, return the number that they must stay below."""
    bounds: dict[Tensor, int] = {}
    for node in reversed(graph.nodes):
        operand_bounds = []
        if isinstance(node.op, ops.Embedding):
            operand_bounds = [(node.present[0], node.present[1].shape[0])]
        elif isinstance(node.op, ops.OneHot | ops.CountIndices):
            operand_bounds = [(node.present[0], node.op.depth)]
        elif not isinstance(node.op, ops.HostOp | ops.Compare | ops.CompareTensors | ops.TopK | ops.MaxPoolPositions):
            operand_bounds = [(x, 2) for name, x in node.named_operands() if x and name in node.op.labels]
            if not any(isinstance(x, Param) and x.learned for x in node.present):
                operand_bounds += itertools.product(node.present, [bounds[y] for y in node.results if y in bounds])
        for x, bound in operand_bounds:
            bounds[x] = min(filter(None, [bound, bounds.get(x)]))
    # Integers with several axes are mostly pixels, and the others counts.
    typed = {x: 128 if x.rank > 3 else 10 for x in graph.inputs.values() if x.dtype is DType.INTEGER}
    typed |= {x: 2 for x in graph.inputs.values() if x.dtype is DType.BOOLEAN}
    return typed | {x: bounds[x] for x in graph.inputs.values() if x in bounds}
