"""Writing a model's folder."""

from pathlib import Path

from nnlib import folder
from nnlib.manifest import Manifest, show_shape
from translator.emit import python
from translator.emit.text import render
from translator.graph.core import Model
from translator.graph.shapes import count


def manifest_of(model: Model) -> Manifest:
    graph = model.graph
    sizes = [count(tensor.shape[1:]) for node in graph.nodes for tensor in node.results if tensor.batched]
    return Manifest(
        name=model.name,
        source=model.source,
        inputs=model.inputs,
        outputs={name: tensor.shape for name, tensor in graph.outputs.items()},
        independent_samples=graph.independent_samples,
        largest_tensor=max(filter(None, sizes), default=1),
        cannot_train=model.cannot_train,
    )


def _numbered(letter: str, how_many: int) -> list[str]:
    return [f"{letter}{i + 1}" for i in range(how_many)] if how_many > 1 else [letter]


def _readme(model: Model, manifest: Manifest) -> str:
    arrays, results = _numbered("x", len(manifest.inputs)), _numbered("y", len(manifest.outputs))
    return render("README.md.j2", model=model, manifest=manifest, show_shape=show_shape, arrays=arrays, results=results)


def write(model: Model, destination: Path) -> None:
    manifest = manifest_of(model)
    texts = {
        folder.MANIFEST: manifest.to_json(),
        folder.SCRIPT: python.script(model),
        folder.README: _readme(model, manifest),
    }
    with folder.staged(destination) as new:
        for name, text in texts.items():
            (new / name).write_text(text, encoding="utf-8", newline="\n")
        folder.write_weights(new / folder.WEIGHTS, {param.name: param.value for param in model.params})
