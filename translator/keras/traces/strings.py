"""Lowers the ops that clean, join, compare and hash the strings of a tensor, each string by itself."""

from typing import Any

from nnlib.common import DType, Vocabulary
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import as_tensor
from translator.keras.lowering.table import Call
from translator.keras.traces.regular_expressions import convert_replacement
from translator.keras.traces.scalars import ADDS
from translator.keras.traces.table import Frame, shortcut, trace_op
from translator.keras.traces.trace import Output, TraceNode, both_orders

HASHES = ("StringToHashBucketFast", "StringToHashBucketStrong")

_KERAS_PUNCTUATION = r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']"""


def _as_text(x: Any) -> Tensor:
    if not isinstance(x, Tensor) or x.dtype is not DType.STRING:
        raise TranslationError("it is only implemented for text that comes from an input")
    return x


@trace_op("StringLower")
def lower_case(call: Call, x: Any, encoding: str = "") -> Tensor:
    if encoding not in ("", "utf-8"):
        raise TranslationError(f"the encoding {encoding!r:.40} is not implemented")
    return call.apply(ops.StandardizeText(lower=True, unicode=bool(encoding)), _as_text(x))


@trace_op("StringStrip")
def strip(call: Call, x: Any) -> Tensor:
    return call.apply(ops.ReplaceText(r"^\s+|(?<!\s)\s+\Z"), _as_text(x))


@shortcut("StaticRegexReplace", "RegexReplace")
def replace_matches(call: Call, node: TraceNode, frame: Frame) -> Tensor:
    x, *operands = node.inputs
    pattern, rewrite = [each.text for each in operands] or [node.attribute("pattern"), node.attribute("rewrite")]
    if pattern is None or rewrite is None or not node.attribute("replace_global", True):
        raise TranslationError("it is only implemented for all matches of a constant pattern")
    if (pattern, rewrite) != (_KERAS_PUNCTUATION, ""):
        return call.apply(ops.ReplaceText(*convert_replacement(pattern, rewrite)), _as_text(frame.value(x)))
    is_lowered = x.node.op == "StringLower" and not x.node.attribute("encoding")
    text = _as_text(frame.value(x.node.inputs[0] if is_lowered else x))
    return call.apply(ops.StandardizeText(lower=is_lowered, strip_punctuation=True), text)


@shortcut("StringJoin", *ADDS)
def join(call: Call, node: TraceNode, frame: Frame) -> Tensor | None:
    if node.op in ADDS and node.attribute("T") != "string":
        return None
    between = [""]
    tensors = []
    for position, x in enumerate(node.inputs):
        between[-1] += node.attribute("separator", "") if position else ""
        if x.text is None:
            tensors.append(_as_text(frame.value(x)))
            between.append("")
        else:
            between[-1] += x.text
    return call.apply(ops.JoinText(tuple(between)), *tensors)


@shortcut("Equal", "NotEqual")
def compare(call: Call, node: TraceNode, frame: Frame) -> Tensor | None:
    """Compare with a constant string, as a lookup in a vocabulary of that one token."""
    for x, other in both_orders(node.inputs):
        if other.text is not None:
            name = call.builder.vocabulary_names.take(f"{call.name}_constant")
            vocabulary = Vocabulary(name=name, first_index=1, oov_index=0, tokens=[other.text])
            is_found = call.apply(ops.Lookup(vocabulary), _as_text(frame.value(x)))
            return call.apply(ops.Compare("!=" if node.op == "Equal" else "=="), is_found)
    return None


def hashed_keys(hashing: TraceNode) -> Output:
    """Return what an op hashes. For integers that are spelt as plain decimals, that is the integers."""
    (x,) = hashing.inputs
    spelling = x.node
    is_plain = spelling.attribute("width", -1) == -1 and str(spelling.attribute("T")).startswith(("int", "uint"))
    return spelling.inputs[0] if spelling.op == "AsString" and is_plain else x


def salt_of(hashing: TraceNode) -> tuple[int, ...] | None:
    if hashing.op == HASHES[0]:
        return None
    first, second = map(int, hashing.attribute("key"))
    return first, second


@shortcut(*HASHES)
def hash_buckets(call: Call, node: TraceNode, frame: Frame) -> Tensor:
    keys = as_tensor(call, frame.value(node.inputs[0]))
    if keys.dtype not in (DType.STRING, DType.INTEGER):
        raise TranslationError(f"it hashes strings or integers, but gets {keys.dtype}")
    return call.apply(ops.HashBuckets(node.attribute("num_buckets"), salt_of(node)), keys)
