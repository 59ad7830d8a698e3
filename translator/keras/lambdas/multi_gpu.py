"""Unwraps the model in a file of `multi_gpu_model`.

That calls one model on a slice of the batch for each GPU, and joins the results. A Lambda takes each slice.
"""

from collections.abc import Collection

from translator.common.errors import TranslationError
from translator.keras.config.network import CallSite, KerasLayer, Network, Result
from translator.keras.files.budget import StepBudget
from translator.keras.lambdas.bytecode.instructions import Action
from translator.keras.lambdas.evaluation.machine import PYTHON_ERRORS
from translator.keras.lambdas.saved import SavedFunction, read_saved_function

_NAMES_IN_GET_SLICE = {"shape", "slice"}


def unwrap_replicas(network: Network, plugins: Collection[str]) -> list[str]:
    """If `network` is such a wrapper, make it call its model once, on the whole batch. Return a note of that."""
    joins = [result.site for _, result in network.outputs]
    if not all(join.layer.kind == "Concatenate" and join.layer.config.get("axis") == 0 for join in joins):
        return []
    replicas = [part.site for part in joins[0].arguments]
    inputs = [result for _, result in network.inputs]
    if not replicas or not replicas[0].layer.nested:
        return []
    model = replicas[0].layer
    steps = StepBudget()
    for part, replica in enumerate(replicas):
        slices = [argument.site for argument in replica.arguments]
        if replica.layer is not model or [site.arguments for site in slices] != [[x] for x in inputs]:
            return []
        if not all(_takes_slice(site.layer, part, len(replicas), plugins, steps) for site in slices):
            return []
    indices = [join.arguments[0].index for join in joins if join.arguments]
    if [join.arguments for join in joins] != [[Result(replica, index) for replica in replicas] for index in indices]:
        return []

    whole = CallSite(model, [inputs])
    network.outputs = [(name, Result(whole, index)) for (name, _), index in zip(network.outputs, indices, strict=True)]
    network.layers = [*(x.site.layer for x in inputs), model]
    return [f"It was saved from multi_gpu_model. Its inner model {model.name!r} runs on the whole batch"]


def _takes_slice(layer: KerasLayer, part: int, parts: int, plugins: Collection[str], steps: StepBudget) -> bool:
    """Whether it is Keras's `get_slice` for this part, or that of the recipe which Keras took over."""
    config = layer.config
    if layer.kind != "Lambda" or layer.name in plugins or layer.saved_class in plugins:
        return False
    if config.get("arguments") not in ({"i": part, "parts": parts}, {"idx": part, "parts": parts}):
        return False
    try:
        function = read_saved_function(config.get("function"), config.get("function_type"), None, steps)
    except (TranslationError, *PYTHON_ERRORS):
        return False
    if not isinstance(function, SavedFunction) or function.program.name != "get_slice":
        return False
    return {name for action, name in function.program.walk() if action is Action.ATTRIBUTE} >= _NAMES_IN_GET_SLICE
