"""Building the graph of a subnet, by lowering its layers in order."""

import functools
import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnlib.graph import Graph, Scope, Tensor, ops
from translator.caffe import plugins
from translator.caffe.files.proposal_layer import kind_of
from translator.caffe.files.prototxt import CaffeLayer
from translator.caffe.layers import TABLE
from translator.caffe.layers.regions import implied_bottom_shapes
from translator.caffe.lowering.labels import abbreviate_type
from translator.caffe.lowering.parameters import Parameters, has_blobs
from translator.caffe.lowering.table import LayerCall, NetContext, Sizes
from translator.caffe.net.crop_alignment import CropAlignment
from translator.caffe.net.inputs import declared_shape_of
from translator.caffe.net.wiring import Blob, Wiring, tops_of
from translator.caffe.subnet import Subnet
from translator.common.errors import TranslationError, about
from translator.model.core import SourceLayer

_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class SubnetGraph:
    graph: Graph
    layers: list[SourceLayer]


class SubnetBuilder:
    """Builds and caches the graphs of one net's subnets, over one set of parameters.

    The first subnet to have an input fixes that input's shape for all.
    """

    def __init__(self, parameters: Parameters, given_shapes: Mapping[str, Sizes], stateful: bool = False) -> None:
        self.parameters = parameters
        self._stateful = stateful
        self.aligned_offsets: dict[CaffeLayer, tuple[int, ...]] = {}
        """The offsets that `CropAlignment` has computed in any of the graphs."""
        self._sample_shapes = dict(given_shapes)
        self._cache: dict[object, SubnetGraph] = {}

    def build_graph(self, subnet: Subnet) -> SubnetGraph:
        key = tuple(subnet.inputs.items()), tuple(subnet.layers), tuple(subnet.outputs.items())
        if key not in self._cache:
            subnet.check_translatable()
            self._cache[key] = self._lower_subnet(subnet)
        return self._cache[key]

    def _lower_subnet(self, subnet: Subnet) -> SubnetGraph:
        self._sample_shapes = _find_implied_shapes(subnet) | self._sample_shapes
        _check_shapes_known({name: blob for name, blob in subnet.inputs.items() if name not in self._sample_shapes})
        first_input = next(iter(subnet.inputs.values()))
        batch = declared_shape_of(first_input).batch
        context = NetContext(self.parameters, batch, CropAlignment(subnet.wiring), self._stateful)
        tensors: dict[Blob, Tensor] = {}
        producers: dict[Blob, SourceLayer] = {}
        for name, blob in subnet.inputs.items():
            tensors[blob] = _create_input(name, blob, self._sample_shapes.get(name), context)
            producers[blob] = SourceLayer(name, blob.producer.spec.type, blob, (tensors[blob],))
        inputs = {name: tensors[blob] for name, blob in subnet.inputs.items()}
        self._sample_shapes |= {name: context.declared_shapes[tensor][1:] for name, tensor in inputs.items()}

        source_layers = list(producers.values())
        occurrences = _count_occurrences(subnet.wiring)
        for layer in subnet.layers:
            call = LayerCall(layer, occurrences[layer], context)
            first_node = len(context.builder.nodes)
            scope = Scope(layer.name, layer.spec.type, title=layer.plugin.name if layer.plugin else "")
            with about(f"layer {layer.name!r} ({layer.spec.type})"), context.builder.within(scope):
                bottoms = subnet.wiring.bottoms_of(layer)
                tops = tuple(_lower_layer(call, [tensors[blob] for blob in bottoms]))
            nodes = tuple(context.builder.nodes[first_node:])
            context.alignment.track_layer(layer, nodes)
            reads = tuple(dict.fromkeys(producers[blob] for blob in bottoms))
            label = abbreviate_type(layer.spec.type, nodes)
            source_layer = SourceLayer(
                layer.name, layer.spec.type, layer, tops, reads, nodes, tuple(call.blobs), label=label
            )
            source_layers.append(source_layer)
            for blob, top in zip(tops_of(layer), tops, strict=True):
                tensors[blob] = top
                producers[blob] = source_layer

        for layer, offsets in context.alignment.offsets.items():
            if not any(self.aligned_offsets.get(layer, ())):  # keep a non-zero offset from either phase, to warn of it
                self.aligned_offsets[layer] = offsets
        outputs = {name: tensors[blob] for name, blob in subnet.outputs.items()}
        return SubnetGraph(context.builder.finish(inputs, outputs), source_layers)


def _count_occurrences(wiring: Wiring) -> dict[CaffeLayer, int]:
    """Number the layers with blobs that have one name: over all of a phase, so that its subnets agree.

    Those borrowed from the other phase count apart, since the phases share blobs by name.
    """
    seen: Counter[tuple[str, bool]] = Counter()
    numbers = {}
    for layer in wiring.layers:
        key = layer.name, wiring.state.includes(layer)
        if has_blobs(layer):
            seen[key] += 1
        numbers[layer] = seen[key]
    return numbers


def _find_implied_shapes(subnet: Subnet) -> dict[str, Sizes]:
    """Return the shapes of the inputs that the net does not state, but that follow from a layer that reads them."""
    implied = {
        blob: shape
        for layer in subnet.layers
        for position, blob in enumerate(subnet.wiring.bottoms_of(layer))
        if (shape := implied_bottom_shapes(layer.spec).get(position))
    }
    unstated = {name: blob for name, blob in subnet.inputs.items() if declared_shape_of(blob).sample is None}
    return {name: implied[blob] for name, blob in unstated.items() if blob in implied}


def _check_shapes_known(inputs: Mapping[str, Blob]) -> None:
    """Ask at once for all the shapes that the net does not state."""
    unknown = {name: blob.producer for name, blob in inputs.items() if declared_shape_of(blob).sample is None}
    if not unknown:
        return
    causes = []
    for layer in dict.fromkeys(unknown.values()):
        names = " or ".join(repr(name) for name in unknown if unknown[name] is layer)
        problem = layer.read_shapes().problem if layer.read_shapes else ""
        data = f" (and its data does not tell: {problem})" if problem else ""
        causes.append(f"layer {layer.name!r} ({layer.spec.type}) does not state the shape of {names}{data}")
    options = " ".join(f"--input-shape {name}=3,224,224" for name in unknown)
    subject = "it" if len(unknown) == 1 else "each"
    raise TranslationError(f"{', and '.join(causes)}. Give {subject} without the batch, as in {options}")


def _create_input(name: str, blob: Blob, given: Sizes | None, context: NetContext) -> Tensor:
    """Return an input's tensor. The sample shape `given` wins over the one that the net states."""
    stated = declared_shape_of(blob)
    sample = stated.sample if given is None else given
    assert sample is not None
    if blob.producer.spec.type == "Input" and stated.sample is not None and len(sample) != len(stated.sample):
        raise TranslationError(f"--input-shape is {sample}, but {name!r} has {stated.sample} after its batch axis")
    tensor = Tensor(name, (None, *sample))
    context.declared_shapes[tensor] = (stated.batch, *sample)
    return tensor


def _lower_layer(call: LayerCall, bottoms: list[Tensor]) -> Sequence[Tensor]:
    """Run a layer's lowering, check the numbers of its bottoms and tops, and return the tops."""
    spec = call.spec
    lower = plugins.lower_plugin_layer if call.layer.plugin else TABLE[kind_of(spec)]
    if spec.propagate_down and len(spec.propagate_down) != len(bottoms):
        raise TranslationError(f"it has {len(spec.propagate_down)} propagate_down values. Give one for each bottom")
    if any(None in call.sizes(bottom) for bottom in bottoms):
        raise TranslationError("it reads detections, whose number varies. Cut the net before it with --outputs")
    for position, propagates in enumerate(spec.propagate_down):
        if not propagates:
            bottoms[position] = call.apply(ops.StopGradient(), bottoms[position])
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
    passed_through = set(bottoms)
    for top, name in zip(tops, spec.top, strict=True):
        if top not in passed_through:
            top.name = call.layer.name if len(tops) == 1 else name
    return tops
