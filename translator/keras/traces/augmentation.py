"""Keras's random image augmentations in traces.

Some versions of Keras 3 export them switched on. Those whose seeds are saved stay, with the draws of the first call
after loading. All others, and those of training traces, are taken out, so that they do what they do in prediction.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from translator.keras.lowering.table import Call
from translator.keras.traces.evaluation import unknown_ops
from translator.keras.traces.seeded_draws import SEEDED_DRAW, SavedSeeds
from translator.keras.traces.table import Frame, shortcut, trace_op
from translator.keras.traces.trace import Output, Trace, TraceNode, inner_traces

_KINDS = (
    "brightness", "color_degeneration", "color_jitter", "contrast", "crop", "elastic_transform", "erasing", "flip",
    "gaussian_blur", "grayscale", "hue", "invert", "perspective", "posterization", "rotation", "saturation",
    "sharpness", "shear", "translation", "zoom",
)  # fmt: skip
_SCOPE = re.compile(rf"(.*?/)??random_(?P<kind>{'|'.join(_KINDS)})(_\d+)*(?=/|$)")
_AUGMENTED = "Augmented"
"""Passes on its first input, the result of a seeded augmentation. A second one stands in if that cannot be lowered."""

_CAUSE = "The source's predictions are random, because {!r} was saved while it augments."


def left_out_warning(scope: str) -> str:
    return f"{_CAUSE.format(scope)} The translation leaves that layer out, as Keras does in predicting"


def _seeded_warning(scope: str) -> str:
    return (
        f"{_CAUSE.format(scope)} The translation repeats the draws of the source's first call after loading: in "
        "every batch, in each piece of a large one, and in training too. To predict without them, export the model "
        "again with that layer removed, or called with training=False"
    )


@dataclass(frozen=True)
class _Augmentation:
    scope: str
    nodes: list[TraceNode]
    result: Output
    unchanged: Output | None
    """What it gives in prediction. A crop has no such tensor."""

    @property
    def draws(self) -> list[TraceNode]:
        return list(filter(_is_random, self.nodes))


def _find_augmentations(trace: Trace) -> list[_Augmentation]:
    """Return those with one input and one result, the last first, so that redirecting one spoils no other."""
    members = defaultdict[tuple[str, str], list[TraceNode]](list)
    for node in trace.nodes:
        if match := _SCOPE.match(node.layer):
            members[match[0], match["kind"]].append(node)
    if not members:
        return []
    computed = trace.computed_from_arguments()
    position = {node: index for index, node in enumerate(trace.nodes)}
    # The next call of a shared layer reads the state that this one has left in its generator.
    states = {x for write in trace.writes for x in write.inputs[1:] if x.node not in computed}
    augmentations = []
    for (scope, kind), nodes in members.items():
        inside = set(nodes)
        sources = {x for node in nodes for x in node.inputs if x.node in computed and x.node not in inside}
        read = [*trace.outputs, *(x for node in position if node not in inside for x in node.inputs)]
        results = {x for x in read if x.node in inside} - states
        if len(sources) == len(results) == 1 and any(map(_is_random, nodes)):
            (source,) = sources
            casts = (Output(node) for node in nodes if node.inputs == [source] and _casts_to_floats(node))
            augmentations.append(
                _Augmentation(scope, nodes, results.pop(), None if kind == "crop" else next(casts, source))
            )
    return sorted(augmentations, key=lambda each: -position[each.result.node])


def _casts_to_floats(node: TraceNode) -> bool:
    return node.op == "Cast" and "float" in node.attribute("DstT")


def _is_random(node: TraceNode) -> bool:
    inner = (each for function in inner_traces(node) for each in function.all_nodes())
    return any("Random" in each.op and "RandomGet" not in each.op for each in (node, *inner))


def seed_augmentations(trace: Trace) -> None:
    """Fix the draws of each augmentation whose seeds are all saved, and whose ops are all known."""
    augmentations = _find_augmentations(trace)
    if not augmentations:
        return
    saved_seeds = SavedSeeds(trace)
    unknown_layers = {f"{node.layer}/" for node in unknown_ops(trace)}
    for augmentation in augmentations:
        scope = augmentation.scope
        seeds = {node: saved_seeds.of_draw(node) for node in augmentation.draws}
        if not all(seeds.values()) or any(layer.startswith(f"{scope}/") for layer in unknown_layers):
            continue
        for node, pair in seeds.items():
            node.replace_by(SEEDED_DRAW, node.inputs[:1], seeds=pair)
        inputs = list(filter(None, (augmentation.result, augmentation.unchanged)))
        marker = TraceNode(_AUGMENTED, f"{scope}/{_AUGMENTED}", inputs, {"scope": scope}, layer=scope)
        trace.redirect(augmentation.result, Output(marker))


def skip_augmentations(trace: Trace) -> list[str]:
    """Connect the readers of each augmentation that is still random to its input, and return the scopes skipped."""
    skipped: list[str] = []
    for augmentation in _find_augmentations(trace):
        if augmentation.unchanged:
            trace.redirect(augmentation.result, augmentation.unchanged)
            skipped.insert(0, augmentation.scope)
    return skipped


@trace_op(_AUGMENTED)
def augmented(call: Call, result: Any, *unchanged: Any, scope: str) -> Any:
    call.warnings.append(_seeded_warning(scope))
    return result


@shortcut(_AUGMENTED)
def leave_out_failed(call: Call, node: TraceNode, frame: Frame) -> Any:
    result, *unchanged = node.inputs
    if not unchanged or not frame.has_failed(result):
        return None
    call.warnings.append(left_out_warning(node.attribute("scope")))
    return frame.value(unchanged[0])
