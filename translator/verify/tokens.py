"""Drawing the inputs that a model looks up or hashes: mostly its own tokens, among some that it does not know."""

from collections import defaultdict
from typing import Any

import numpy as np

from nnlib.common import Array, DType
from nnlib.graph import Graph, Op, Tensor, ops

_STRANGERS = ("Zq-9", "ÉTÉ", "it's", "<br />", "x_1!", "日本", "\t", "")
_UNKNOWN_SHARE = 0.25
_WORDS = (3, 16)


def draw_tokens(graph: Graph, rng: np.random.Generator, shapes: dict[Tensor, tuple[int, ...]]) -> dict[Tensor, Array]:
    """Return an array for each input that is text, or that is looked up as it is."""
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
        is_passed_on = node.op.moves or isinstance(node.op, ops.TextOp | ops.ToInteger)
        found = [op for y in node.results for op in readers[y]] if is_passed_on else []
        for x in node.present:
            is_lookup = isinstance(node.op, ops.Lookup | ops.TokenIndices)
            readers[x] = list(dict.fromkeys([*readers[x], *([node.op] if is_lookup else found)]))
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
