"""Opens the file that --like names, and works out how the folder was translated from it."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnlib.storage import Manifest, file_kinds
from translator.common import hdf5
from translator.common.errors import TranslationError, about, first_bytes
from translator.model.core import Model
from translator.model.source_copy import SourceCopy
from translator.request import Request

_ENDINGS = (".caffemodel", ".hdf5", ".h5", ".json", ".keras", ".onnx", ".pb", ".prototxt")


@dataclass(frozen=True)
class SourceFile:
    """What is to be copied."""

    make_copy: Callable[[Request], SourceCopy]
    requests: list[Request]
    """The ways in which the folder may have been translated, the likeliest first."""
    ending: str
    """That by which its framework knows the copy's format."""
    files: list[Path]
    """All that is read of it."""
    has_weights: bool = True
    warnings: Sequence[str] = ()

    def check_name(self, destination: Path) -> None:
        """Refuse a name that promises another format."""
        suffix = destination.suffix.lower()
        source = self.requests[0].weights or self.requests[0].path
        allowed = {self.ending, source.suffix.lower()} - {".prototxt"}
        if self.ending == ".h5":
            allowed.add(".hdf5")
        if suffix in _ENDINGS and suffix not in allowed:
            raise TranslationError(
                f"{destination} would be in the format of {source}. Let its name end in {self.ending}"
            )


def _is_from_caffe(manifest: Manifest) -> bool:
    return manifest.source.endswith(" (Caffe)")


def open_source(
    options: Request,
    architecture: Path | None,
    home: Path,
    manifest: Manifest,
    read_keras: Callable[[Request], Model],
    stack: contextlib.ExitStack,
) -> SourceFile:
    """`options` has the source as its path, and those options of the translation that the folder does not show."""
    with about(options.path):
        if _is_from_caffe(manifest):
            return _open_caffe(options, architecture, home, manifest)
        return _open_keras(options, architecture, home, manifest, read_keras, stack)


def _open_caffe(options: Request, architecture: Path | None, home: Path, manifest: Manifest) -> SourceFile:
    from translator.caffe import write_back  # late, since protobuf is slow to import

    path = options.path
    if options.custom_objects is not None:
        raise TranslationError("--custom-objects applies to Keras models only")
    if _is_keras_file(path):
        raise TranslationError("the folder is from a Caffe net. Give its .caffemodel or its .prototxt")
    is_text = write_back.is_text(path)
    if is_text and architecture:
        raise TranslationError("it is an architecture itself. Leave out --architecture")
    request = replace(options, stateful=bool(manifest.states))
    if not is_text:
        net = architecture or _find_architecture(path, home, manifest, ".prototxt")
        request = replace(request, path=net, weights=path)
    requests = _list_requests(request, manifest)
    return SourceFile(
        write_back.NewCaffemodel if is_text else write_back.CaffemodelCopy,
        [*requests, *(replace(each, align_crops=True) for each in requests)],
        ".h5" if first_bytes(path).startswith(hdf5.MAGIC) else ".caffemodel",
        [path, request.path],
        has_weights=not is_text,
    )


def _is_keras_file(path: Path) -> bool:
    if path.is_dir() or file_kinds.kind_of(path) in (file_kinds.KERAS_ARCHIVE, file_kinds.JSON):
        return True
    if not first_bytes(path).startswith(hdf5.MAGIC):
        return False
    with hdf5.open_file(path) as root:
        return root.group("data") is None


def _open_keras(
    options: Request,
    architecture: Path | None,
    home: Path,
    manifest: Manifest,
    read: Callable[[Request], Model],
    stack: contextlib.ExitStack,
) -> SourceFile:
    from translator.keras.write_back.copying import KerasCopy
    from translator.keras.write_back.files import KerasTemplate

    path = options.path
    if file_kinds.kind_of(path) in (file_kinds.CAFFEMODEL, file_kinds.PROTOTXT):
        raise TranslationError("the folder is from a Keras model. Give its .h5 or .keras file")
    template = KerasTemplate(path, stack)
    request = options
    if template.config is None or architecture:
        layers = architecture or _find_architecture(path, home, manifest, ".json")
        request = replace(request, path=layers, weights=path)
    # The folder's back end may be the user's choice, for a file that names none that is known.
    backend = re.search(r" on (tensorflow|theano)\)$", manifest.source)
    warnings = []
    if backend and template.backend not in ("tensorflow", "theano"):
        request = replace(request, backend=backend[1])
    elif backend and template.backend != backend[1]:
        warnings.append(
            f"The folder is from {backend[1]}, but the kernels are laid out for {template.backend}, as {path} says"
        )
    ending = ".keras" if template.is_archive else ".h5"
    return SourceFile(
        lambda each: KerasCopy(template, each, read),
        _list_requests(request, manifest),
        ".json" if template.shards else ending,
        [path, request.path, *template.shards],
        warnings=warnings,
    )


def _find_architecture(weights: Path, home: Path, manifest: Manifest, suffix: str) -> Path:
    """Return the file with the layers of a weights file. The folder knows its name, but not its place."""
    name = Path(manifest.source.rpartition(" (")[0]).name
    candidates = [place / name for place in (weights.parent, home.absolute().parent, Path())]
    candidates.append(weights.with_name(weights.name.partition(".")[0] + suffix))
    for candidate in candidates:
        if name and candidate.exists() and not candidate.samefile(weights):
            return candidate
    raise TranslationError(
        f"it holds only weights, and {name} is neither beside it, nor beside the folder, nor in the working directory. "
        "Give that file as --architecture"
    )


def _list_requests(request: Request, manifest: Manifest) -> list[Request]:
    """The folder shows its inputs' shapes and its outputs, but not whether those were the user's choice."""
    shapes = {name: spec.shape for name, spec in manifest.inputs.items()}
    if _is_from_caffe(manifest) and manifest.fitting:
        shapes |= manifest.fitting.targets
    fixed: dict[str | None, list[int]] = {
        name: list(filter(None, shape[1:])) for name, shape in shapes.items() if None not in shape[1:]
    }
    shaped = replace(request, input_shapes=fixed)
    cut = replace(shaped, outputs=list(manifest.outputs))
    return [shaped, cut, request] if fixed else [shaped, cut]
