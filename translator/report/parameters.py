"""Counting parameters as the source does. A translation stores a few arrays that its source lacks, or merges some."""

from collections.abc import Iterable, Iterator

from translator.graph.core import Param, SourceLayer


def own_parameters(layers: Iterable[SourceLayer]) -> Iterator[tuple[int, bool]]:
    """Yield how many parameters each layer is the first to have, and whether an earlier layer has its others."""
    seen: set[Param] = set()
    for layer in layers:
        sizes = {param: size for param in layer.params if (size := _size_in_source(layer, param))}
        yield sum(size for param, size in sizes.items() if param not in seen), not seen.isdisjoint(sizes)
        seen.update(sizes)


def _size_in_source(layer: SourceLayer, param: Param) -> int:
    role, size = param.name.rpartition("/")[2], int(param.value.size)
    config = getattr(layer.origin, "config", {})
    if param.learned:
        has_two_biases = getattr(config.get("layer"), "kind", layer.kind) == "CuDNNLSTM"
        return 2 * size if has_two_biases and role.endswith("bias") else size
    if layer.kind == "Normalization":  # given statistics are settings; adapted ones come with a count
        return size + (role == "mean") if config.get("mean") is None else 0
    return 0 if layer.kind == "Rescaling" or role.startswith(("constant_", "window")) else size
