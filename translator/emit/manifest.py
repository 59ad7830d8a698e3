"""Building a model's manifest, which its folder stores as `model.json`."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping

from nnlib.common import DType, attribute_name
from nnlib.graph import Graph, StateInput, Tensor, growth, largest_array, ops, pruned
from nnlib.graph.tracing import ScriptTrace
from nnlib.storage import CarriedState, Fitting, Head, Manifest
from nnlib.training import layer_of
from translator.common.errors import TranslationError
from translator.emit.passes import list_logit_heads
from translator.model.core import Model, Objective
from translator.model.heads import strip_final_activations
from translator.model.host import count_padded_together
from translator.model.scores import classify_single_scores


def build_manifest(model: Model) -> Manifest:
    graph = model.graph
    layers_with_params = {layer_of(param.name) for param in model.params}
    submodels = {
        name: tuple(layer for layer in layers if layer in layers_with_params)
        for name, layers in model.submodels.items()
    }
    detections, priors = _find_joinable_outputs(graph)
    return Manifest(
        name=model.name,
        source=model.source,
        inputs=model.inputs,
        outputs={name: tensor.shape for name, tensor in graph.hide_states().outputs.items()},
        independent_samples=graph.independent_samples,
        padded_together=count_padded_together(model.graph),
        largest_tensor=largest_array(graph),
        cannot_train=model.cannot_train,
        fitting=_build_fitting(model, model.objective) if model.objective else None,
        growth=growth(graph),
        detections=detections,
        priors=priors,
        input_keys=model.input_keys,
        output_keys=model.output_keys,
        single_scores=classify_single_scores(model),
        output_types={name: y.dtype for name, y in graph.outputs.items() if y.dtype is not DType.FLOAT},
        narrow_integers=model.narrow_integers,
        states={name: _describe_state(x) for name, x in graph.states.items()},
        streams=model.streams,
        validates_apart=model.validates_apart,
        submodels={name: layers for name, layers in submodels.items() if layers},
    )


def _find_joinable_outputs(graph: Graph) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the outputs that hold detections and those that hold priors, if only they keep the batch together."""
    priors: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.PriorBoxes) or (node.present and priors.issuperset(node.present)):
            priors.update(node.results)
    nodes = [node for node in graph.nodes if isinstance(node.op, ops.Detect) and node.present[2] in priors]
    detections = {node.results[0] for node in nodes}
    per_sample = [x for node in nodes for name, x in node.named_operands() if x and name != "priors"]
    per_sample += [y for y in graph.outputs.values() if y not in detections and y not in priors]
    before = pruned(graph.inputs, {str(i): y for i, y in enumerate(per_sample)}, graph.nodes)
    outputs = graph.outputs if before.independent_samples else {}
    return (
        tuple(name for name, y in outputs.items() if y in detections),
        tuple(name for name, y in outputs.items() if y in priors),
    )


def _describe_state(state: StateInput) -> CarriedState:
    return CarriedState(state.shape, state.output, () if state.saved is None else tuple(state.saved.ravel().tolist()))


def _build_fitting(model: Model, objective: Objective) -> Fitting:
    graph = objective.training_graph
    batch_norms = [node for node in graph.nodes if isinstance(node.op, ops.BatchNorm) and node.op.training is not False]
    learned = [param for param in model.params if param.learned]
    head_masks = _find_dependent_heads(graph)
    feeds = {param.name: head_masks[param] for param in learned if head_masks[param].bit_count() < len(graph.outputs)}
    return Fitting(
        heads=objective.heads,
        targets={name: tensor.shape for name, tensor in graph.inputs.items() if name not in model.graph.inputs},
        learned=tuple(param.name for param in learned),
        averaged=tuple(dict.fromkeys(layer_of(node.present[1].name) for node in batch_norms)),
        independent_samples=graph.independent_samples,
        # A run starts or stops where a bit differs from the one before it.
        feeds={name: tuple(_set_bit_positions(bits ^ (bits << 1))) for name, bits in feeds.items()},
    )


def locate_logits(passes: Mapping[str, ScriptTrace], heads: Mapping[str, Head]) -> dict[str, dict[str, str]]:
    """Return for each pass that gives all the heads the names in `t` of their logits."""
    places: dict[str, dict[str, str]] = {}
    for name, each in passes.items():
        if list(each.graph.outputs) != list(heads):
            continue
        logits = strip_final_activations(each.graph, list_logit_heads(heads)).outputs
        places[name] = {}
        for head in list_logit_heads(heads):
            if logits[head] not in each.keys:
                line = each.lines[each.graph.makers[each.graph.outputs[head]]]
                raise TranslationError(f"line {line}: training needs this activation's input. Keep that in `t`")
            places[name][head] = attribute_name(each.keys[logits[head]])
    return places


def _find_dependent_heads(graph: Graph) -> dict[Tensor, int]:
    """Return for each tensor a bit mask, in which bit i is set if output i depends on it."""
    head_masks: dict[Tensor, int] = defaultdict(int)
    for position, head in enumerate(graph.outputs.values()):
        head_masks[head] |= 1 << position
    for node in reversed(graph.nodes):
        bits = functools.reduce(operator.or_, (head_masks[result] for result in node.results))
        for operand in node.present:
            head_masks[operand] |= bits
    return head_masks


def _set_bit_positions(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
