"""Counts parameters as Keras does. A translation stores a few arrays that Keras lacks, and merges others."""

from nnlib.graph import Param
from translator.keras.config.network import KerasLayer
from translator.keras.lowering.table import is_constant_role


def stored_size(layer: KerasLayer, param: Param) -> int:
    """Return how many of the values that Keras stores for `layer` this parameter stands for."""
    role = param.name.rpartition("/")[2]
    size = int(param.value.size)
    if param.learned:
        has_two_biases = getattr(layer.config.get("layer"), "kind", layer.saved_class) == "CuDNNLSTM"
        return 2 * size if has_two_biases and role.endswith("bias") else size
    if layer.saved_class == "Normalization":  # given statistics are settings; adapted ones come with a count
        if layer.config.get("mean") is not None:
            return 0
        return size + 1 if role == "mean" else size
    return 0 if layer.saved_class == "Rescaling" or is_constant_role(role) else size
