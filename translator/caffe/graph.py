"""Building the graph of a net in one state."""

import functools
import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnlib.graph import ops
from nnlib.graph.core import Graph, Tensor
from translator.caffe import plugins
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.layers import TABLE
from translator.caffe.lowering.parameters import Parameters, has_blobs
from translator.caffe.lowering.table import LayerCall, NetContext, Sizes
from translator.caffe.net.crop_alignment import Alignment
from translator.caffe.net.inputs import declared
from translator.caffe.net.wiring import Blob, Wiring
from translator.caffe.subnet import Cut
from translator.common.errors import TranslationError, about
from translator.model.core import SourceLayer

_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Built:
    graph: Graph
    layers: list[SourceLayer]


class Graphs:
    """Builds the cuts of one net over one set of parameters. The first to have an input fixes its shape for all."""

    def __init__(self, parameters: Parameters, given_shapes: Mapping[str, Sizes]) -> None:
        self.parameters = parameters
        self.aligned_offsets: dict[CaffeLayer, tuple[int, ...]] = {}
        """What `Alignment` has found in any of the graphs."""
        self._shapes = dict(given_shapes)
        self._built: dict[object, Built] = {}

    def build(self, cut: Cut) -> Built:
        key = tuple(cut.inputs.items()), tuple(cut.layers), tuple(cut.outputs.items())
        if key not in self._built:
            cut.check()
            self._built[key] = self._build(cut)
        return self._built[key]

    def _build(self, cut: Cut) -> Built:
        batch = declared(next(iter(cut.inputs.values()))).batch
        context = NetContext(self.parameters, batch, Alignment(cut.wiring))
        tensors = {blob: _input(name, blob, self._shapes.get(name), context) for name, blob in cut.inputs.items()}
        inputs = {tensor.name: tensor for tensor in tensors.values()}
        self._shapes |= {name: context.declared[tensor][1:] for name, tensor in inputs.items()}
        writers = {blob: SourceLayer(x.name, blob.writer.spec.type, blob, (x,)) for blob, x in tensors.items()}
        layers, occurrences = list(writers.values()), _occurrences(cut.wiring)
        for layer in cut.layers:
            call, first_node = LayerCall(layer, occurrences[layer], context), len(context.builder.nodes)
            with about(f"layer {layer.name!r} ({layer.spec.type})"):
                bottoms = cut.wiring.bottoms(layer)
                tops = tuple(_lower(call, [tensors[blob] for blob in bottoms]))
            reads, nodes = tuple(dict.fromkeys(map(writers.__getitem__, bottoms))), context.builder.nodes[first_node:]
            context.alignment.follow(layer, nodes)
            layers.append(SourceLayer(layer.name, layer.spec.type, layer, tops, reads, tuple(nodes), tuple(call.blobs)))
            writers |= {Blob(layer, index): layers[-1] for index in range(len(tops))}
            tensors |= {Blob(layer, index): top for index, top in enumerate(tops)}
        for layer, offsets in context.alignment.found.items():
            if not any(self.aligned_offsets.get(layer, ())):  # a doubt in one phase is enough
                self.aligned_offsets[layer] = offsets
        outputs = {name: tensors[blob] for name, blob in cut.outputs.items()}
        return Built(context.builder.finish(inputs, outputs), layers)


def _occurrences(wiring: Wiring) -> dict[CaffeLayer, int]:
    """Number the layers with blobs that have one name: over all of a phase, so that every cut of it agrees.

    Those borrowed from the other phase count apart, since the phases share blobs by name.
    """
    seen: Counter[tuple[str, bool]] = Counter()
    numbers = {}
    for layer in wiring.layers:
        key = layer.name, wiring.state.keeps(layer)
        seen[key] += has_blobs(layer)
        numbers[layer] = seen[key]
    return numbers


def _input(name: str, blob: Blob, given: Sizes | None, context: NetContext) -> Tensor:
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


def _lower(call: LayerCall, bottoms: list[Tensor]) -> Sequence[Tensor]:
    spec, lower = call.spec, plugins.lowered if call.layer.plugin else TABLE[call.spec.type]
    if spec.propagate_down and len(spec.propagate_down) != len(bottoms):
        raise TranslationError(f"it has {len(spec.propagate_down)} propagate_down values. Give one for each bottom")
    if any(None in call.sizes(bottom) for bottom in bottoms):
        raise TranslationError("it reads detections, whose number varies. Cut the net before it with --outputs")
    for position, flows in enumerate(spec.propagate_down):
        bottoms[position] = bottoms[position] if flows else call.apply(ops.StopGradient(), bottoms[position])
    try:
        _signature(lower).bind(call, *bottoms)
    except TypeError:
        raise TranslationError(f"it cannot take the bottoms {list(spec.bottom)}. Check their number") from None
    try:
        result = lower(call, *bottoms)
    except ValueError as error:
        raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
    tops = [result] if isinstance(result, Tensor) else result
    if len(tops) != len(spec.top):
        raise TranslationError(f"it gives {len(tops)} tops, but names {list(spec.top)}. Check their number")
    passed_on = set(bottoms)
    for top, name in zip(tops, spec.top, strict=True):
        if top not in passed_on:
            top.name = call.layer.name if len(tops) == 1 else name
    return tops
