"""A model's inputs and outputs, from what the file states and what --outputs and --input-shape ask for."""

from nnlib.common import Shape
from nnlib.graph import Graph, Tensor
from translator.common.errors import TranslationError, about
from translator.keras.architecture import input_shape
from translator.keras.config.network import INPUT, CallSite, KerasLayer, Network, Result
from translator.keras.integers import IntegerTypes
from translator.keras.lowering.inline import FlatNetwork
from translator.request import Request, unknown_name_error


def find_output(flat: FlatNetwork, name: str) -> Result:
    """Return the result that a name in --outputs selects: an output, a layer, or `layer:index`."""
    if name in flat.outputs:
        return flat.outputs[name]
    layer, _, index = name.rpartition(":")
    calls = flat.results.get(layer, [])
    if name not in flat.results and index.isdecimal() and len(calls) == 1:
        return Result(calls[0].site, calls[0].index + int(index))
    if name not in flat.results:
        raise unknown_name_error("--outputs", name, list(flat.results))
    if len(flat.results[name]) > 1:
        raise TranslationError(
            f"--outputs names {name!r}, which gives {len(flat.results[name])} tensors: it is called several times or "
            "has several outputs. Name a layer that gives one"
        )
    flat.single_result_sites.add(flat.results[name][0].site)
    return flat.results[name][0]


def make_inputs(
    flat: FlatNetwork, sites: list[CallSite], request: Request, types: IntegerTypes
) -> dict[CallSite, Tensor]:
    needed = set(sites)
    kept = {name: site for name, site in flat.inputs.items() if site in needed or not request.outputs}
    given = request.shapes_for(list(kept), flat.inputs)
    tensors = {}
    for name, site in kept.items():
        with about(f"input {name!r}"):
            shape = _choose_shape(site.layer, given.get(name))
            tensors[site] = types.make_input(name, shape, site.layer.config.get("dtype"))
    return tensors


def _choose_shape(layer: KerasLayer, given: tuple[int, ...] | None) -> Shape:
    """Return an input's shape: the one `given` as --input-shape, or else the file's."""
    saved = input_shape(layer)
    if layer.config.get("ragged"):
        raise TranslationError("it is ragged, which is not implemented. Rebuild the model with a dense input")
    if saved is None:
        if given is None:
            raise TranslationError("the file records no shape for it. Give one with --input-shape")
        return (None, *given)
    if not isinstance(saved, list) or not all(n is None or (type(n) is int and n > 0) for n in saved):
        raise TranslationError(f"its shape is {saved!r:.80}, but must be a list of sizes. Save the model again")
    if given is not None and len(given) != len(saved) - 1:
        raise TranslationError(
            f"--input-shape is {given}, but it has {len(saved) - 1} axes after the batch: {saved[1:]}"
        )
    return (None, *(saved[1:] if given is None else given))


def find_streams(network: Network, flat: FlatNetwork, graph: Graph) -> int | None:
    """Return the batch size that a stateful model was built for. Only a nested model may state it."""
    if all(state.shape[0] for state in graph.states.values()):
        return None
    if saved := [state.saved for state in graph.states.values() if state.saved is not None]:
        return len(saved[0])
    layers = [*(site.layer for site in flat.inputs.values()), *network.leaves()]
    shapes = (input_shape(layer) for layer in layers if layer.kind == INPUT)
    sizes = (shape[0] for shape in shapes if isinstance(shape, list) and shape)
    return next((size for size in sizes if type(size) is int and size > 0), None)


def takes_channels_last(network: Network) -> bool:
    layouts = (layer.config.get("data_format") for layer in network.leaves())
    return next(filter(None, layouts), None) != "channels_first"
