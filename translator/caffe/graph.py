"""Building the graph of a net in one state."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence

from translator.caffe import plugins, schema, v0
from translator.caffe.inputs import declared, is_input
from translator.caffe.layers import TABLE
from translator.caffe.lowering import Call, Context
from translator.caffe.parameters import Parameters
from translator.caffe.prototxt import Layer
from translator.caffe.weights import Weights
from translator.caffe.wiring import Blob, Wiring
from translator.errors import TranslationError, about, refuse_layers
from translator.graph import ops
from translator.graph.builder import UniqueNames
from translator.graph.core import Graph, SourceLayer, Tensor
from translator.plugins.stubs import advice


class Cut:
    """The part of a net that some outputs need."""

    def __init__(self, wiring: Wiring, outputs: dict[str, Blob], stored: Weights | None = None) -> None:
        """With the `stored` weights, a refusal offers stubs for plug-ins."""
        self.wiring, self.outputs = wiring, outputs
        needed = wiring.needed_for(list(outputs.values()))
        blobs = [Blob(layer, index) for layer in wiring.layers for index in range(len(layer.spec.top))]
        names = UniqueNames()
        self.inputs = {names.take(blob.name): blob for blob in blobs if blob in needed and is_input(blob.writer)}
        writers = {blob.writer for blob in needed}
        self.layers = [layer for layer in wiring.layers if layer in writers and not is_input(layer)]
        problems = [(layer.name, unsupported(layer)) for layer in wiring.layers if layer in writers]
        foreign = [layer for layer in self.layers if unsupported(layer) and stored is not None]
        stubs = [plugins.stub(layer, stored or {}) for layer in foreign]
        refuse_layers([(name, reason) for name, reason in problems if reason], advice(stubs))
        if not self.inputs:
            raise TranslationError("its outputs depend on no input. Declare one with an Input layer")


def unsupported(layer: Layer) -> str | None:
    spec = layer.spec
    if layer.plugin:
        return None
    if spec.type == "Python":
        return "Python holds code, which is never run"
    if spec.type not in (*TABLE, v0.PADDING) and not is_input(layer):
        return f"{spec.type or 'a layer without a type'} is not supported"
    if layer.unknown:
        return f"{spec.type}: the field {layer.unknown} is not implemented"
    pooling = {"Pooling": spec.pooling_param, "SPP": spec.spp_param}
    if spec.type in pooling and schema.enum_name(pooling[spec.type], "pool") == "STOCHASTIC":
        return f"{spec.type}: the method STOCHASTIC is not implemented"
    return None


def build(cut: Cut, shapes: Mapping[str, tuple[int, ...]], parameters: Parameters) -> Graph:
    return build_with_layers(cut, shapes, parameters)[0]


def build_with_layers(
    cut: Cut, shapes: Mapping[str, tuple[int, ...]], parameters: Parameters
) -> tuple[Graph, list[SourceLayer]]:
    context = Context(parameters, batch=declared(next(iter(cut.inputs.values()))).batch)
    tensors = {blob: _input(name, blob, shapes.get(name), context) for name, blob in cut.inputs.items()}
    inputs = {tensor.name: tensor for tensor in tensors.values()}
    writers = {blob: SourceLayer(x.name, blob.writer.spec.type, blob, (x,)) for blob, x in tensors.items()}
    layers = list(writers.values())
    seen: Counter[str] = Counter()
    for layer in cut.layers:
        seen[layer.name] += 1
        call, first_node = Call(layer, seen[layer.name], context), len(context.builder.nodes)
        with about(f"layer {layer.name!r} ({layer.spec.type})"):
            bottoms = cut.wiring.bottoms(layer)
            tops = tuple(_lower(call, [tensors[blob] for blob in bottoms]))
        reads, nodes = tuple(dict.fromkeys(map(writers.__getitem__, bottoms))), context.builder.nodes[first_node:]
        layers.append(SourceLayer(layer.name, layer.spec.type, layer, tops, reads, tuple(nodes), tuple(call.blobs)))
        writers |= {Blob(layer, index): layers[-1] for index in range(len(tops))}
        tensors |= {Blob(layer, index): top for index, top in enumerate(tops)}
    return context.builder.finish(inputs, {name: tensors[blob] for name, blob in cut.outputs.items()}), layers


def _input(name: str, blob: Blob, given: tuple[int, ...] | None, context: Context) -> Tensor:
    stated = declared(blob)
    sample = stated.sample if given is None else given
    if sample is None:
        raise TranslationError(
            f"layer {blob.writer.name!r} ({blob.writer.spec.type}) does not state the shape of {name!r}. "
            f"Give it without the batch, as in --input-shape {name}=3,224,224"
        )
    if blob.writer.spec.type == "Input" and stated.sample is not None and len(sample) != len(stated.sample):
        raise TranslationError(f"--input-shape is {sample}, but {name!r} has {stated.sample} after its batch axis")
    tensor = Tensor(name, (None, *sample))
    context.declared[tensor] = (stated.batch, *sample)
    return tensor


def _lower(call: Call, bottoms: list[Tensor]) -> Sequence[Tensor]:
    spec, lower = call.spec, plugins.lowered if call.layer.plugin else TABLE[call.spec.type]
    if spec.propagate_down and len(spec.propagate_down) != len(bottoms):
        raise TranslationError(f"it has {len(spec.propagate_down)} propagate_down values. Give one for each bottom")
    if any(None in call.sizes(bottom) for bottom in bottoms):
        raise TranslationError("it reads detections, whose number varies. Cut the net before it with --outputs")
    for position, flows in enumerate(spec.propagate_down):
        bottoms[position] = bottoms[position] if flows else call.apply(ops.StopGradient(), bottoms[position])
    try:
        inspect.signature(lower).bind(call, *bottoms)
    except TypeError:
        raise TranslationError(f"it cannot take the bottoms {list(spec.bottom)}. Check their number") from None
    try:
        result = lower(call, *bottoms)
    except ValueError as error:
        raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
    tops = [result] if isinstance(result, Tensor) else result
    if len(tops) != len(spec.top):
        raise TranslationError(f"it gives {len(tops)} tops, but names {list(spec.top)}. Check their number")
    for top, name in zip(tops, spec.top, strict=True):
        if top not in bottoms:
            top.name = call.layer.name if len(tops) == 1 else name
    return tops
