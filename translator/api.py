"""`translate`: from a model to its folder."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from nnlib import folder
from nnlib.training.setup import refusal
from translator.emit.folder import write
from translator.errors import TranslationError, about
from translator.explain import explanation
from translator.graph.core import Model
from translator.plugins import Plugin, loaded
from translator.request import Request
from translator.summary import summarize

StrPath = str | os.PathLike[str]
TARGETS = ("python", "dml", "all")
BACKENDS = ("tensorflow", "theano")


class LiveKerasModel(Protocol):
    name: str

    def save(self, filepath: str) -> object: ...


@dataclass(frozen=True)
class Translation:
    """What `translate` wrote, and what the commands print about it. It can stand for its folder's path."""

    folder: Path
    summary: str
    warnings: tuple[str, ...]
    explanation: str = ""
    """The rewrites of `predict` that fired, and those that declined."""

    def __fspath__(self) -> str:
        return os.fspath(self.folder)


def translate(
    model: StrPath | LiveKerasModel,
    output: StrPath | None = None,
    *,
    framework: Literal["keras", "caffe"] | None = None,
    weights: StrPath | None = None,
    force: bool = False,
    target: str = "all",
    input_shape: Sequence[int] | Mapping[str, Sequence[int]] | Mapping[str | None, Sequence[int]] | None = None,
    outputs: Sequence[str] = (),
    backend: str | None = None,
    stage: Sequence[str] = (),
    level: int | None = None,
    solver: StrPath | None = None,
    skip_weights: Sequence[str] | Mapping[str, int | None] = (),
    fuse: bool = True,
    plugins: Sequence[StrPath | Plugin] | StrPath | Plugin = (),
) -> Translation:
    """Translate a model file or a live Keras model into the folder `output`, or raise TranslationError.

    The options are those of keras2dml and caffe2dml. Without `framework`, a name that ends in .prototxt, .pbtxt, .txt,
    .pt, .proto or .caffemodel means Caffe, and any other Keras. `plugins` are Python files, which are run, or functions
    marked with `plugin`.
    """
    _check_choice("framework", framework, (None, "keras", "caffe"))
    _check_choice("target", target, TARGETS)
    _check_choice("backend", backend, (None, *BACKENDS))
    path = Path(model) if isinstance(model, str | os.PathLike) else Path(f"{Path(model.name).name}.keras")
    destination = Path(f"{path.stem}_dml" if output is None else output)
    shapes = {} if input_shape is None else input_shape if isinstance(input_shape, Mapping) else {None: input_shape}
    sources = [plugins] if isinstance(plugins, str | os.PathLike | Plugin) else plugins
    request = Request(
        path,
        None if weights is None else Path(weights),
        dict(shapes.items()),
        _listed(outputs),
        backend,
        _listed(stage),
        level,
        None if solver is None else Path(solver),
        skip_weights if isinstance(skip_weights, Mapping) else dict.fromkeys(_listed(skip_weights)),
        loaded(each if isinstance(each, Plugin) else Path(each) for each in sources),
    )
    try:
        _check_destination(destination, force)
        if isinstance(model, str | os.PathLike):
            with about(path):
                graph = _read(request, framework)
        else:
            with about(model.name), tempfile.TemporaryDirectory() as scratch:
                model.save(str(scratch / path))
                graph = _read(replace(request, path=scratch / path), "keras")
        unsupported = graph.objective.setup.unsupported if graph.objective else {}
        graph.warnings += [f"Training will be refused. {refusal(*entry)}" for entry in unsupported.items()]
        with about(path):
            rewrites = write(graph, destination, target, fuse)
    except OSError as error:
        raise TranslationError(f"cannot write {destination}: {error.strerror or error}. Choose another -o") from error
    except MemoryError as error:
        raise TranslationError(f"{path}: its arrays do not fit in memory ({error}). Check its sizes") from error
    return Translation(destination, summarize(graph, destination, target), tuple(graph.warnings), explanation(rewrites))


def _check_choice(name: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise TranslationError(f"{name} is {value!r}; choose from {list(filter(None, choices))}")


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _check_destination(destination: Path, force: bool) -> None:
    folder.check_destination(destination)
    if folder.is_model_folder(destination) and not force:
        raise TranslationError(
            f"{destination} holds a model, perhaps with trained weights. Pass --force to replace it, or another -o"
        )


def _read(request: Request, framework: str | None) -> Model:
    """Import only the reader that is needed: each brings a slow library."""
    caffe_suffixes = (".prototxt", ".pbtxt", ".txt", ".pt", ".proto", ".caffemodel")
    if framework == "caffe" or (framework is None and request.path.suffix.lower() in caffe_suffixes):
        if request.backend:
            raise TranslationError("backend applies to Keras models only")
        from translator.caffe.reader import read
    else:
        if request.stages or request.level is not None or request.solver:
            raise TranslationError("stage, level and solver apply to Caffe nets only")
        from translator.keras.reader import read
    return read(request)
