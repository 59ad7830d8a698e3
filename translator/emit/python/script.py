"""Generating model.py: its functions in their order, and the training set-up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from nnlib.common import attribute_name
from nnlib.graph import Graph
from nnlib.graph.tracing import ScriptTrace
from translator.common.templating import render
from translator.emit.passes import Pass
from translator.emit.python.backward import write_backward
from translator.emit.python.calls import PythonFunction, format_bracketed
from translator.emit.python.forward import write_forward, write_preprocess
from translator.emit.python.training_setup import format_setup
from translator.model.core import Model, show_shape_and_type
from translator.model.host import find_vocabularies

Derived = list[tuple[str, PythonFunction]]
"""The functions that follow from the passes, each with the name of the one that it stands behind."""


def derive_functions(
    model: Model, passes: Mapping[str, ScriptTrace], preprocessing: Graph | None, taken: Iterable[str]
) -> Derived:
    """Return what `nn2dml sync` writes anew. `preprocessing` gives DML's inputs, and the names `taken` are avoided."""
    backward = write_backward(passes, model.objective.heads if model.objective else None, taken)
    return [*backward, ("predict", write_preprocess(preprocessing))] if preprocessing else backward


def generate_script(
    model: Model, passes: Mapping[str, Pass], preprocessing: Graph | None = None, fuse: bool = True
) -> tuple[str, Derived]:
    """Return the text of model.py, and those of its functions that are derived."""
    stated = write_forward(passes, model.source_code)
    stated.append(write_predict(passes, fuse))
    derived = derive_functions(model, passes, preprocessing, [function.name for function in stated])
    followers = defaultdict(list)
    for leader, function in derived:
        followers[leader].append(function)
    text = render(
        "python/model.py.j2",
        model=model,
        show_shape_and_type=show_shape_and_type,
        has_vocabularies=bool(find_vocabularies(model)),
        functions=[each.text for function in stated for each in (function, *followers[function.name])],
        setup=model.objective and format_setup(model.objective.setup),
    )
    return text, derived


def write_predict(passes: Mapping[str, ScriptTrace], fuse: bool) -> PythonFunction:
    forward = passes["forward"]
    inputs = [attribute_name(forward.keys[x]) for x in forward.graph.inputs.values()]
    outputs = "outputs" if len(forward.graph.outputs) > 1 else "output"
    manner = "with its layers fused" if fuse else "at one call for each layer"
    docstring = f"Return the {outputs} of `forward` in inference mode, {manner}."
    ending = format_bracketed("return nn.predict(", ["forward", "p", *inputs, *([] if fuse else ["fuse=False"])], ")")
    return PythonFunction("predict", ["p", *inputs], docstring, [], ending)
