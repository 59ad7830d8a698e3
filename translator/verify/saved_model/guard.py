"""Checking that a graph is safe to hand to TensorFlow, some of whose ops read files, write them or call Python."""

from collections.abc import Iterator

from translator.common.protos import Message
from translator.keras.traces import evaluation  # noqa: F401  (it fills the tables)
from translator.keras.traces.inlining import CALLS, PASSING, WRITES, Library
from translator.keras.traces.normalization import FUSED_BATCH_NORMS
from translator.keras.traces.table import SHORTCUTS, find_op
from translator.keras.traces.trace import CONDITIONALS, LOOPS
from translator.verify.oracle import RECORD_ELSEWHERE, NoOracleError

_HARMLESS = {
    *CALLS, *CONDITIONALS, *FUSED_BATCH_NORMS, *LOOPS, *PASSING, *WRITES,
    "Assert", "Const", "IdentityN", "NoOp", "OptionalFromValue", "OptionalNone",
    # What the reader replaces before it looks into its tables, or meets only in layers that it reads from configs
    "BatchToSpaceND", "BroadcastArgs", "Bitcast", "RngReadAndSkip", "SpaceToBatchND", "StatelessRandomGetKeyCounter",
    "StatelessRandomNormal", "StatelessRandomNormalV2", "StatelessRandomUniform", "StatelessRandomUniformV2",
    "TensorListFromTensor", "TensorListGetItem", "TensorListLength", "TensorListPopBack", "TensorListPushBack",
    "TensorListReserve", "TensorListSetItem", "TensorListStack", "EmptyTensorList", "TensorListElementShape",
    "AsString", "Bincount", "LookupTableFindV2", "RaggedBincount", "RaggedTensorToTensor", "SparseCross",
    "SparseToDense", "StringFormat", "StringNGrams", "StringSplitV2", "UnicodeDecode", "UnicodeEncode", "Where",
}  # fmt: skip


def checked_functions(library: Library, entry: str) -> list[Message]:
    """Return a function and all that it may call, or raise NoOracleError if any has an op that is not on our list.

    Translating is no proof: it skips ops whose results nothing reads, and the traces of layers that have a config.
    """
    functions: dict[str, Message] = {}
    unknown = set()
    pending = [entry]
    while pending:
        name = pending.pop()
        if name not in library.functions:
            unknown.add(name)
        elif name not in functions:
            functions[name] = library.functions[name]
            for node in functions[name].node_def:
                pending += _callees(node)
                if not (node.op in _HARMLESS or node.op in SHORTCUTS or find_op(node.op)):
                    unknown.add(node.op)
    if unknown:
        raise NoOracleError(
            f"Its graph has ops that are not on our list ({', '.join(sorted(unknown)):.200}), so it is never given to "
            f"TensorFlow, which would run them. {RECORD_ELSEWHERE}"
        )
    return list(functions.values())


def _callees(node: Message) -> Iterator[str]:
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func.name
        yield from (function.name for function in value.list.func)
