"""Replaces the patterns of ops that Keras writes for lookups, tokens and crossings by one op each.

Between splitting a text and padding or counting its indices, TensorFlow has ragged tensors, which the graph lacks.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from nnlib.layers.categories import CROSS_SEED
from translator.keras.traces.encodings import equal_bounds
from translator.keras.traces.scalars import ADDS, split_scalar
from translator.keras.traces.strings import HASHES, hashed_keys, salt_of
from translator.keras.traces.trace import CONDITIONALS, RESOURCE, Output, Trace, TraceNode, both_orders

LOOKUP = "Lookup"
TOKEN_INDICES = "TokenIndices"
TOKEN_COUNTS = "TokenCounts"
CROSS = "HashCross"


@dataclass(frozen=True)
class TracedLookup:
    table: int
    """The number of the table's object."""
    read_table: Callable[[int], dict[Any, Any]] = field(repr=False, compare=False)
    default: Any
    mask: tuple[Any, Any] | None = None
    """A key, and the value that it gets whatever the table holds."""
    oov_buckets: int = 1
    oov_index: int | None = None
    """That of the first bucket, if there are several."""
    hashes_integers: bool = False
    salt: tuple[int, ...] | None = None


def replace_lookups(trace: Trace, read_table: Callable[[int], dict[Any, Any]]) -> None:
    if any(node.op != "Assert" for node in trace.effects):  # it changes a table
        return
    checked = {_read_miss_assertion(node.inputs[0]) for node in trace.effects}
    for node in trace.all_nodes():
        if node.op in HASHES:
            node.inputs = [hashed_keys(node)]
        elif node.op == "LookupTableFindV2":
            _replace_find(node, read_table)
        elif node.op in ("SelectV2", "Select"):
            _absorb_mask(node)
            _absorb_buckets(node)
        elif node.op == "RaggedTensorToTensor":
            _replace_padding(node)
        elif node.op in CONDITIONALS:
            _absorb_length(node)
        elif node.op == "RaggedBincount":
            _replace_counting(node)
        elif node.op == "SparseToDense":
            _replace_crossing(node)
        lookup = _lookup_of(Output(node))
        if lookup and lookup.default == -1 and Output(node) in checked:
            node.attributes["lookup"] = replace(lookup, oov_buckets=0)


def _scalar(x: Output) -> Any:
    return x.number if x.text is None else x.text


def _lookup_of(x: Output) -> TracedLookup | None:
    return x.node.attributes.get("lookup") if x.node.op == LOOKUP else None


def _read_equality(condition: Output) -> tuple[Output, Any] | None:
    """Return the tensor and the constant that an Equal compares."""
    pairs = ((x, _scalar(other)) for x, other in both_orders(condition.made_by("Equal")))
    return next((pair for pair in pairs if pair[1] is not None), None)


def _read_miss_assertion(condition: Output) -> Output | None:
    """Return the indices of which an assertion says that none is -1."""
    count = _read_equality(condition)
    if not (count and count[1] == 0 and count[0].made_by("Size") and count[0].below("Size").made_by("Where")):
        return None
    missed = _read_equality(count[0].below("Size", "Where"))
    return missed[0] if missed and missed[1] == -1 else None


def _replace_find(node: TraceNode, read_table: Callable[[int], dict[Any, Any]]) -> None:
    table, keys, default = node.inputs
    if table.node.op == RESOURCE and _scalar(default) is not None:
        node.replace_by(
            LOOKUP, [keys], lookup=TracedLookup(table.node.attribute("object"), read_table, _scalar(default))
        )


def _absorb_mask(node: TraceNode) -> None:
    """where(keys == token, value, lookup(keys))"""
    if len(node.inputs) != 3:
        return
    condition, value, looked_up = node.inputs
    lookup = _lookup_of(looked_up)
    compared = _read_equality(condition)
    is_plain = lookup and not lookup.mask and lookup.oov_index is None
    if lookup and is_plain and compared and [compared[0]] == looked_up.node.inputs and _scalar(value) is not None:
        node.replace_by(LOOKUP, looked_up.node.inputs, lookup=replace(lookup, mask=(compared[1], _scalar(value))))


def _absorb_buckets(node: TraceNode) -> None:
    """where(lookup(keys) == -1, first + bucket(keys), lookup(keys))"""
    if len(node.inputs) != 3:
        return
    condition, index, looked_up = node.inputs
    lookup = _lookup_of(looked_up)
    shifted = split_scalar(index, *ADDS)
    if not (
        lookup and shifted and lookup.oov_index is None and _read_equality(condition) == (looked_up, lookup.default)
    ):
        return
    bucket = shifted[0].node
    if bucket.inputs[:1] != looked_up.node.inputs:
        return
    lookup = replace(lookup, oov_index=int(shifted[1]))
    if bucket.op in HASHES:
        count = bucket.attribute("num_buckets")
        lookup = replace(lookup, hashes_integers=True, salt=salt_of(bucket))
    else:
        count = bucket.inputs[1].number if bucket.op == "FloorMod" else None
    if count and count > 0:
        node.replace_by(LOOKUP, looked_up.node.inputs, lookup=replace(lookup, oov_buckets=int(count)))


@dataclass(frozen=True)
class _Tokens:
    """The flat values of a ragged tensor with a row for each text."""

    text: Output
    rows: TraceNode
    """The op that also gives how many values each row has."""
    options: dict[str, Any]


def _tokens_of(values: Output) -> _Tokens | None:
    node = values.node
    if node.op == "StringSplitV2" and values.position == 1 and node.attribute("maxsplit", -1) < 0:
        separator = node.inputs[1].text
        options = {"split": "separator", "separator": separator} if separator else {}
        return None if separator is None else _Tokens(node.inputs[0], node, options)
    if node.op == "UnicodeEncode" and node.attribute("output_encoding") == "UTF-8":
        return _characters_of(node)
    if node.op == "StringNGrams" and values.position == 0:
        words = _tokens_of(node.inputs[0])
        is_plain = node.attribute("separator") == " " and not node.attribute("pad_width")
        is_plain &= not node.attribute("preserve_short_sequences")
        if words and is_plain and "ngrams" not in words.options and _are_row_splits(node.inputs[1], words):
            return _Tokens(words.text, node, words.options | {"ngrams": tuple(node.attribute("ngram_widths"))})
    return None


def _characters_of(encoding: TraceNode) -> _Tokens | None:
    """tf.strings.unicode_split decodes the texts, and encodes each code point by itself."""
    points, splits = encoding.inputs
    decoding, position = points.below("Reshape", "ExpandDims")
    steps = split_scalar(splits, "Mul")
    if not (steps and steps[1] == 1 and [x.number for x in steps[0].made_by("Range")][::2] == [0, 1]):
        return None
    is_plain = decoding.attribute("input_encoding") == "UTF-8" and not decoding.attribute("replace_control_characters")
    if decoding.op != "UnicodeDecode" or position != 1 or not is_plain:
        return None
    return _Tokens(decoding.inputs[0], decoding, {"split": "character"})


def _is_slice(x: Output, whole: Output, begin: list[int], shrunk: int) -> bool:
    sliced = x.below("Cast", "Reshape")
    parts = sliced.made_by("StridedSlice")
    is_shrunk = sliced.node.attribute("shrink_axis_mask") == shrunk
    return parts[:1] == [whole] and parts[1].constant == begin and is_shrunk


def _are_row_ids(x: Output, tokens: _Tokens) -> bool:
    return tokens.rows.op == "StringSplitV2" and _is_slice(x, Output(tokens.rows, 0), [0, 0], shrunk=2)


def _are_row_splits(x: Output, tokens: _Tokens) -> bool:
    if tokens.rows.op != "StringSplitV2":
        return x == Output(tokens.rows, int(tokens.rows.op == "StringNGrams"))
    parts = x.made_by("ConcatV2")
    if len(parts) != 3 or parts[0].constant != [0] or not parts[1].made_by("Cumsum"):
        return False
    counted = parts[1].node.inputs[0].made_by("Bincount", "DenseBincount")
    return bool(counted) and _are_row_ids(counted[0], tokens)


def _replace_padding(node: TraceNode) -> None:
    shape, indices, padding, *partition = node.inputs
    lookup = _lookup_of(indices)
    tokens = lookup and _tokens_of(indices.node.inputs[0])
    sizes = [-1, -1] if shape.constant == -1 else shape.constant
    if not tokens or padding.number != 0 or not isinstance(sizes, list) or len(sizes) != 2:
        return
    match node.attribute("row_partition_types"):
        case ["ROW_SPLITS"]:
            has_own_rows = _are_row_splits(partition[0], tokens)
        case ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]:
            has_own_rows = _is_slice(partition[0], Output(tokens.rows, 2), [0], shrunk=1)
            has_own_rows &= _are_row_ids(partition[1], tokens)
        case _:
            return
    if has_own_rows:  # a first size can only be that of a batch that was fixed for the trace
        length = None if sizes[1] < 0 else sizes[1]
        node.replace_by(TOKEN_INDICES, [tokens.text], lookup=lookup, options=tokens.options | {"length": length})


def _absorb_length(node: TraceNode) -> None:
    """Up to TensorFlow 2.5: pad(indices) if their length is less than the wanted one, else indices[:, :wanted]."""
    indices = next((x for x in node.inputs if x.node.op == TOKEN_INDICES), None)
    comparison = node.inputs[0].made_by("Less")
    if not indices or not comparison or indices.node.attribute("options")["length"] is not None:
        return
    size, wanted = comparison
    padded, cut = (node.attribute(branch).outputs for branch in ("then_branch", "else_branch"))
    is_own_size = size.below("StridedSlice", "Shape") == indices and size.node.inputs[1].constant == [1]
    bounds = [x.constant for x in cut[0].made_by("StridedSlice")[1:]]
    if is_own_size and len(cut) == 1 and padded[0].made_by("Pad") and bounds == [[0, 0], [0, wanted.number], [1, 1]]:
        options = indices.node.attribute("options") | {"length": wanted.number}
        node.replace_by(TOKEN_INDICES, indices.node.inputs, lookup=indices.node.attribute("lookup"), options=options)


def _replace_counting(node: TraceNode) -> None:
    splits, values, size, weights = node.inputs
    indices = values.below("Cast")
    lookup = _lookup_of(indices)
    tokens = lookup and _tokens_of(indices.node.inputs[0])
    depth = equal_bounds(size) or size.number
    if tokens and depth and weights.constant == [] and _are_row_splits(splits, tokens):
        counting = {"depth": depth, "binary": bool(node.attribute("binary_output")), "dtype": node.attribute("T")}
        node.replace_by(TOKEN_COUNTS, [tokens.text], lookup=lookup, options=tokens.options, **counting)


def _replace_crossing(node: TraceNode) -> None:
    cross = node.inputs[0].node
    is_whole = node.inputs[:3] == [Output(cross, position) for position in (0, 2, 1)]
    is_hashed = cross.attribute("hashed_output") and cross.attribute("hash_key") == CROSS_SEED
    if cross.op == "SparseCross" and is_whole and is_hashed and not cross.attribute("N"):
        node.replace_by(CROSS, cross.inputs, bins=cross.attribute("num_buckets"))
