"""Extends the graph for training, by heads for masks, activity regularisers and for what plug-ins define.

The ops of a plug-in's loss, metric or regulariser are traced into the graph, and their result becomes a head.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from nnlib.common import Shape, show_shape
from nnlib.graph import Graph, Node, Tensor, UniqueNames, ops, pruned
from translator.common.errors import TranslationError
from translator.keras.config.origins import without_package
from translator.keras.training import PluginError
from translator.model.builder import Builder
from translator.plugins import Plugin, tracing


class ExtraHeads:
    """Collects the tensors that losses and metrics read beside the model's outputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._builder = Builder()
        # A head's name is also that of the layer whose constants it stores.
        self._names = UniqueNames(*graph.outputs, *(node.layer for node in graph.nodes))
        self._heads: dict[str, Tensor] = {}
        self._targets: dict[str, Tensor] = {}

    def build_graph(self) -> Graph:
        """Return the model's graph with the targets as further inputs, and the heads as further outputs."""
        model = self._graph
        return pruned(model.inputs | self._targets, model.outputs | self._heads, model.nodes + self._builder.nodes)

    def add(self, name: str, tensor: Tensor) -> str:
        """Add a tensor as a head, and return the unique name that it gets."""
        name = self._names.take(name)
        self._heads[name] = tensor
        return name

    def include(self, nodes: list[Node]) -> None:
        """Take in the nodes that later heads may need, and that the model's graph has dropped."""
        known = {*self._graph.makers, *(node.results[0] for node in self._builder.nodes)}
        self._builder.nodes += [node for node in nodes if node.results[0] not in known]

    def add_without_gradient(self, name: str, tensor: Tensor) -> str:
        head = self.add(name, tensor)
        self._stop_gradient(head)
        return head

    def add_mask(self, output: str, mask: Tensor, nodes: list[Node]) -> str:
        """Add an output's mask as a head. `nodes` has those that make it, which the model's graph may have dropped."""
        known = self.build_graph()
        needed = pruned(known.inputs, {output: mask}, nodes).nodes
        self._builder.nodes += [node for node in needed if node.results[0] not in known.makers]
        return self.add_without_gradient(f"{output}_mask", mask)

    def trace_loss(self, plugin: Plugin, config: Mapping[str, Any], output: str, target_shape: Shape) -> str:
        return self._trace(plugin, config, f"{output}_loss", self._target_and_output(output, target_shape))

    def trace_metric(self, plugin: Plugin, config: Mapping[str, Any], output: str, target_shape: Shape) -> str:
        head = self._trace(plugin, config, f"{output}_metric", self._target_and_output(output, target_shape))
        self._stop_gradient(head)
        return head

    def _stop_gradient(self, head: str) -> None:
        """A metric may have no finite gradient, which even a factor of 0 would spread."""
        (self._heads[head],) = self._builder.add(head, ops.StopGradient(), self._heads[head])

    def trace_regularizer(
        self, plugin: Plugin, config: Mapping[str, Any], name: str, x: Tensor, axes: tuple[int, ...] = ()
    ) -> str:
        """Trace a penalty on `x`, and return its head's name. `axes` transposes a kernel to Keras's layout."""
        if axes:
            (x,) = self._builder.add(name, ops.Transpose(axes), x)
        head = self._trace(plugin, config, name, [x])
        if x.batched and not self._heads[head].rank:
            raise PluginError(
                f"the plug-in {plugin.name!r} must keep the batch axis of an activity, by whose size Keras may divide. "
                "What it returns is summed"
            )
        return head

    def _target_and_output(self, output: str, shape: Shape) -> list[Tensor]:
        if output in self._graph.inputs:
            raise TranslationError(f"the output {output!r} is also an input, so a plug-in cannot judge it")
        target = self._targets.setdefault(output, Tensor(f"{output}_true", shape))
        if target.shape != shape:
            raise PluginError(
                f"the plug-ins for the output {output!r} take targets of {show_shape(target.shape)} and of "
                f"{show_shape(shape)}. Give them one target_shape"
            )
        return [target, self._graph.outputs[output]]

    def _trace(self, plugin: Plugin, config: Mapping[str, Any], name: str, inputs: Sequence[Tensor]) -> str:
        name = self._names.take(name)
        layer = tracing.PluginLayer(name, config, self._builder, None)
        try:
            result = tracing.trace_function(plugin, layer, inputs)
        except TranslationError as error:
            raise PluginError(f"the plug-in {plugin.name!r}: {error}") from error
        self._heads[name] = result
        return name


def target_shape_of(plugin: Plugin, output: Shape) -> Shape:
    """Return the shape of a plug-in loss's target, which the file does not show."""
    if plugin.target_shape is not None:
        return (None, *plugin.target_shape)
    # Like Keras's own, a loss that is called sparse takes class numbers.
    is_sparse = without_package(plugin.name).lower().startswith("sparse")
    return output[:-1] if is_sparse and len(output) > 1 else output
