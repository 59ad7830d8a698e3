"""Takes Keras's random image augmentations out of a trace, so that they do what they do in prediction: nothing.

They stand in training traces, and in the exports of those versions of Keras 3 that leave them switched on.
"""

import re
from collections import defaultdict

from translator.keras.traces.trace import Output, Trace, TraceNode, inner_traces

_SCOPE = re.compile(r"(.*?/)??random_(brightness|contrast|flip|rotation|shear|translation|zoom)(_\d+)*(?=/|$)")


def skip_augmentations(trace: Trace) -> list[str]:
    """Connect the readers of each augmentation to its input, and return the scopes that are skipped."""
    nodes = trace.nodes
    members = defaultdict[str, set[TraceNode]](set)
    for node in nodes:
        if match := _SCOPE.match(node.layer):
            members[match[0]].add(node)
    if not members:
        return []
    computed = trace.computed_from_arguments()
    skipped = []
    for scope, inside in members.items():
        sources = {x for node in inside for x in node.inputs if x.node in computed and x.node not in inside}
        read = [*trace.outputs, *(x for node in nodes if node not in inside for x in node.inputs)]
        results = {x for x in read if x.node in inside}
        if len(sources) == len(results) == 1 and any(map(_is_random, inside)):
            (source,) = sources
            casts = (Output(node) for node in inside if node.op == "Cast" and node.inputs == [source])
            trace.redirect(results.pop(), next(casts, source))
            skipped.append(scope)
    return skipped


def _is_random(node: TraceNode) -> bool:
    inner = (each for function in inner_traces(node) for each in function.all_nodes())
    return any("Random" in each.op for each in (node, *inner))
