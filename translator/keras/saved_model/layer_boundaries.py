"""Finds what passes from layer to layer in the trace of a whole model: results and masks."""

from collections.abc import Mapping

from translator.common.errors import TranslationError
from translator.keras.traces.trace import Output, Trace
from translator.request import unknown_name_error

_MAKE_MASKS = ("NotEqual", "Equal", "Any", "All", "LogicalAnd", "LogicalOr", "LogicalNot", "Greater", "Less")
_KEEP_MASKS = ("Cast", "ExpandDims", "Reshape", "Squeeze", "StridedSlice")


def _is_mask(x: Output) -> bool:
    return x.below(*_KEEP_MASKS).node.op in _MAKE_MASKS


def passes_masks(trace: Trace) -> bool:
    """Whether a mask goes from one layer to another. The traces of single layers do not show that."""
    return any(x.node.layer != node.layer and _is_mask(x) for node in trace.nodes for x in node.inputs)


def find_layer_result(trace: Trace, name: str, names: Mapping[str, str], known: list[str]) -> Output:
    """Return what a layer or a nested model hands on, for --outputs.

    `names` are those of the scopes, and `known` those of the model's outputs.
    """
    scopes = {f"/{scope}/" for scope, given in names.items() if given == name} or {f"/{name}/"}

    def is_inside(layer: str) -> bool:
        return any(scope in f"/{layer}/" for scope in scopes)

    computed = trace.computed_from_arguments()
    crossing = [y for y in trace.outputs if is_inside(y.node.layer)]
    for node in trace.nodes:
        if not is_inside(node.layer):
            crossing += [x for x in node.inputs if is_inside(x.node.layer) and x.node in computed]
    results = [y for y in dict.fromkeys(crossing) if not _is_mask(y)]
    if not results:
        raise unknown_name_error("--outputs", name, [*names.values(), *known])
    if len(results) > 1:
        raise TranslationError(f"--outputs names {name!r}, which hands on {len(results)} tensors. Name another layer")
    return results[0]
