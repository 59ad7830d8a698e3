"""The Python API: `translate` turns a model into a folder, `sync` follows edits of it, and `export` gives it back."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from nnlib.common import check_choice
from nnlib.storage import backups, folder
from nnlib.training import explain_unsupported
from translator.common.destinations import check_writable
from translator.common.errors import TranslationError, about
from translator.emit.folder import write_model, write_readme, write_text
from translator.explain import format_rewrites
from translator.model.core import Model
from translator.plugins import Plugin, load_plugins
from translator.request import Request
from translator.summary import format_rows, summarize

StrPath = str | os.PathLike[str]
TARGETS = ("python", "dml", "all", "onnx")
BACKENDS = ("tensorflow", "theano")
_CAFFE_SUFFIXES = (".prototxt", ".pbtxt", ".txt", ".pt", ".proto", ".caffemodel")


class LiveKerasModel(Protocol):
    name: str

    def save(self, filepath: str) -> object: ...


@dataclass(frozen=True)
class Translation:
    """What `translate`, `sync` or `export` wrote, and what the commands print about it. It can stand for its path."""

    folder: Path
    summary: str
    warnings: tuple[str, ...]
    explanation: str = ""
    """The rewrites of `predict` that fired, and those that declined."""
    verification: str = ""
    """Each layer's error, and the verdict."""

    def __fspath__(self) -> str:
        return os.fspath(self.folder)


class VerificationError(Exception):
    """The translation differs from the source, or could not be compared with it. Its folder is written even so."""

    def __init__(self, verdict: str, translation: Translation) -> None:
        super().__init__(verdict)
        self.translation = translation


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
    verify: bool = False,
    verify_input: Sequence[StrPath] | StrPath = (),
    verify_python: StrPath | None = None,
    report: bool = False,
    summary: bool = False,
    align_crops: bool = False,
    verify_output: Sequence[StrPath] | StrPath = (),
    signature: str | None = None,
    custom_objects: StrPath | Mapping[str, Any] | None = None,
    stateful: bool = False,
    optimizer_state: bool = False,
    solver_state: StrPath | None = None,
) -> Translation:
    """Translate a model file or a live Keras model into the folder `output`, or raise TranslationError.

    The options are those of keras2dml and caffe2dml. Without `framework`, a name that ends in .prototxt, .pbtxt, .txt,
    .pt, .proto or .caffemodel means Caffe, and any other Keras. `plugins` are Python files, which are run, or functions
    marked with `plugin`. `custom_objects` is a Python file, which a child process runs, or a dict as Keras takes it. A
    verification that does not pass raises VerificationError.
    """
    samples = _as_paths(verify_input)
    recorded = _as_paths(verify_output)
    python = os.fspath(verify_python or sys.executable)
    python_is_oracle = bool(verify_python) and custom_objects is None
    verify = verify or bool(samples) or python_is_oracle
    try:
        check_choice("framework", framework or "keras", ("keras", "caffe"))
        check_choice("target", target, TARGETS)
        check_choice("backend", backend or BACKENDS[0], BACKENDS)
        check_compatible_options(verify=verify, report=report, summary=summary, skip_weights=bool(skip_weights))
        check_recorded_options(bool(recorded), bool(samples), python_is_oracle)
        check_onnx_options(target, report, optimizer_state or solver_state is not None)
    except ValueError as error:
        raise TranslationError(str(error)) from error
    if isinstance(model, str | os.PathLike):
        live = None
        path = Path(model)
    else:
        live = model
        path = Path(f"{Path(model.name).name}.keras")
    is_onnx = target == "onnx"
    stem = Path(os.path.abspath(path)).stem  # noqa: PTH100
    default_name = f"{stem}.onnx" if is_onnx else f"{stem}_dml"
    destination = Path(default_name if output is None else output)
    request = Request(
        path,
        weights=None if weights is None else Path(weights),
        input_shapes=_shapes_by_input(input_shape),
        outputs=_as_list(outputs),
        backend=backend,
        stages=_as_list(stage),
        level=level,
        solver=None if solver is None else Path(solver),
        skip_weights=skip_weights if isinstance(skip_weights, Mapping) else dict.fromkeys(_as_list(skip_weights)),
        plugins=_load_plugins(plugins),
        align_crops=align_crops,
        stateful=stateful,
        signature=signature,
        custom_objects=_as_path_or_objects(custom_objects),
        optimizer_state=optimizer_state,
        solver_state=None if solver_state is None else Path(solver_state),
    )
    with _convert_system_errors(path, destination), contextlib.ExitStack() as stack:
        if is_onnx and not summary:  # the export checks again, but only after a verification, and knows no source
            sources = [file for file in (path, request.weights) if file and file.is_file()]
            check_writable(destination, force, sources=sources)
        elif not summary:
            _check_destination(destination, force)
        stack.enter_context(about(path if live is None else live.name))
        if live is not None:
            request = replace(request, path=_make_scratch(stack) / path)
            framework = "keras"
        source = framework or ("caffe" if path.suffix.lower() in _CAFFE_SUFFIXES else "keras")
        translated = _read_model(request, source, live, python, stack)
        if summary:
            from translator.report import cost_table

            return Translation(destination, cost_table.format_table(translated), tuple(translated.warnings))
        staging = _make_scratch(stack) if is_onnx else stack.enter_context(folder.stage_replacement(destination))
        rewrites = write_model(translated, staging, "python" if is_onnx else target, fuse)
        findings = None
        if recorded:
            from translator.verify.recorded.run import RecordedVerification

            findings = RecordedVerification(translated, samples, recorded).run(staging)
        elif verify:
            from translator.verify.run import Verification

            findings = Verification(translated, request, source, samples, python).run(staging)
        if is_onnx:
            rows = [("weights", translated.weights_origin), *_export_rows(staging, destination, force, subject=None)]
            rows += [("note", note) for note in translated.notes]
            text = format_rows(f"Translated {translated.source} into {destination}", rows)
        else:
            write_readme(translated, staging, findings.verdict if findings else None)
            if report:
                from translator.report import page

                write_text(staging / folder.REPORT, page.render_page(translated, findings))
            copies = backups.back_up(destination, backups.list_own_scripts(destination, staging))
            text = summarize(translated, destination, target, report, findings, copies)
    translation = Translation(
        destination, text, tuple(translated.warnings), format_rewrites(rewrites), findings.text if findings else ""
    )
    if findings and not findings.passed:
        raise VerificationError(findings.verdict, translation)
    return translation


def sync(path: StrPath, *, fresh: Sequence[str] | Mapping[str, int | Sequence[int] | None] = ()) -> Translation:
    """Write a folder's `backward`, DML and manifest anew from the `forward` in its model.py, or raise TranslationError.

    The script is run. A parameter that it reads and the folder lacks starts afresh, as do the layers in `fresh`. As a
    dict, that gives a layer its width and then its window, or a parameter its shape.
    """
    from translator.edits.syncing import sync_folder

    home = Path(path)
    home = home.parent if home.name == folder.SCRIPT and home.is_file() else home
    given = fresh if isinstance(fresh, Mapping) else dict.fromkeys(_as_list(fresh))
    sizes = {name: [value] if isinstance(value, int) else value or () for name, value in given.items()}
    if wrong := [name for name, each in sizes.items() if not all(size > 0 for size in each)]:
        raise TranslationError(f"the sizes for {wrong[0]!r} must be positive")
    try:
        outcome = sync_folder(home, sizes)
    except OSError as error:
        raise TranslationError(f"cannot sync {home}: {error}") from error
    except ValueError as error:  # a damaged file, which it names
        raise TranslationError(str(error)) from error
    summary = format_rows(f"Synced {home} with its forward", outcome.rows)
    return Translation(home, summary, (), format_rewrites(outcome.rewrites))


def export(
    path: StrPath,
    output: StrPath,
    *,
    force: bool = False,
    like: StrPath | None = None,
    architecture: StrPath | None = None,
    plugins: Sequence[StrPath | Plugin] | StrPath | Plugin = (),
    custom_objects: StrPath | Mapping[str, Any] | None = None,
    stage: Sequence[str] = (),
    level: int | None = None,
) -> Translation:
    """Write a folder's network with its present weights as the file `output`, or raise TranslationError.

    That is ONNX, or a copy of the Keras or Caffe file `like`. If that holds only weights, `architecture` has its
    layers, and by default is looked for under the name that the folder records. The further options are those that
    `translate` needed to read the source. The folder's script is run.
    """
    home = Path(path)
    destination = Path(output)
    try:
        check_like_options(destination, like, [architecture, plugins, custom_objects, stage, level])
    except ValueError as error:
        raise TranslationError(str(error)) from error
    if like is None:
        rows = _export_rows(home, destination, force, subject=home / folder.SCRIPT)
        return Translation(destination, format_rows(f"Exported {path} as {output}", rows), ())
    from translator.write_back.exporting import export_like

    options = Request(
        Path(like),
        stages=_as_list(stage),
        level=level,
        plugins=_load_plugins(plugins),
        custom_objects=_as_path_or_objects(custom_objects),
    )
    layers = None if architecture is None else Path(architecture)
    with _convert_export_errors(destination), contextlib.ExitStack() as stack:
        read_keras = functools.partial(_read_model, framework="keras", live=None, python=sys.executable, stack=stack)
        rows, warnings = export_like(home, destination, options, layers, force, read_keras, stack)
    return Translation(destination, format_rows(f"Exported {path} as {output}, like {like}", rows), tuple(warnings))


def check_like_options(output: Path, like: StrPath | None, reading_options: Sequence[object]) -> None:
    """Raise ValueError unless --like is given where the other arguments need it."""
    if like is None and any(option not in (None, (), []) for option in reading_options):
        raise ValueError("--architecture, --plugin, --custom-objects, --stage and --level go with --like")
    if like is not None and output.suffix.lower() == ".onnx":
        raise ValueError("an ONNX file is written from the folder alone. Leave out --like")


def _export_rows(home: Path, destination: Path, force: bool, subject: Path | None) -> list[tuple[str, str]]:
    if destination.suffix.lower() != ".onnx":
        advice = ". For a Keras or Caffe file, give its source as --like" if subject else ""
        raise TranslationError(f"{destination} must end in .onnx{advice}")
    try:
        from translator.onnx.exporting import export_onnx
    except ModuleNotFoundError as error:
        advice = "In nn2dml's clone, run: pip install '.[onnx]'"
        raise TranslationError(f"exporting needs the package {error.name}. {advice}") from error
    with _convert_export_errors(destination):
        return export_onnx(home, destination, force, subject)


@contextlib.contextmanager
def _convert_export_errors(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TranslationError(f"cannot write {destination}: {error}") from error
    except ValueError as error:  # a damaged file, which it names
        raise TranslationError(str(error)) from error


def check_onnx_options(target: str, report: bool, has_state: bool) -> None:
    if target == "onnx" and (report or has_state):
        raise ValueError("--target onnx writes no folder, which --report and an optimizer's state need")


def check_compatible_options(verify: bool, report: bool, summary: bool, skip_weights: bool) -> None:
    """Raise ValueError for options that exclude each other."""
    if summary and (verify or report):
        raise ValueError("--summary writes nothing, so it goes with neither --verify nor --report")
    if verify and skip_weights:
        raise ValueError("--skip-weights makes a model that differs from its source. Run --verify without it first")


def check_recorded_options(verify_output: bool, verify_input: bool, verify_python: bool) -> None:
    """Raise ValueError unless --verify-output has the options that it needs, and no other oracle."""
    if verify_output and not verify_input:
        raise ValueError("--verify-output needs --verify-input, with the samples on which the results were recorded")
    if verify_output and verify_python:
        raise ValueError("--verify-output takes the framework's place, so it does not go with --verify-python")


@contextlib.contextmanager
def _convert_system_errors(path: Path, destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TranslationError(f"cannot write {destination}: {error.strerror or error}. Choose another -o") from error
    except MemoryError as error:
        raise TranslationError(f"{path}: its arrays do not fit in memory ({error}). Check its sizes") from error


def _shapes_by_input(given: Sequence[int] | Mapping[Any, Sequence[int]] | None) -> dict[str | None, Sequence[int]]:
    """Return the shapes by their inputs' names. A bare shape is the first input's, whose key is None."""
    if given is None:
        return {}
    return dict(given) if isinstance(given, Mapping) else {None: given}


def _as_paths(files: Sequence[StrPath] | StrPath) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]


def _load_plugins(plugins: Sequence[StrPath | Plugin] | StrPath | Plugin) -> Mapping[str, Plugin]:
    sources = [plugins] if isinstance(plugins, str | os.PathLike | Plugin) else plugins
    return load_plugins(each if isinstance(each, Plugin) else Path(each) for each in sources)


def _as_path_or_objects(given: StrPath | Mapping[str, Any] | None) -> Path | Mapping[str, Any] | None:
    return Path(given) if isinstance(given, str | os.PathLike) else given


def _as_list(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _check_destination(destination: Path, force: bool) -> None:
    folder.check_destination(destination)
    if folder.is_model_folder(destination) and not force:
        raise TranslationError(
            f"{destination} holds a model, perhaps with trained weights. Pass --force to replace it, or another -o"
        )


def _make_scratch(stack: contextlib.ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nn2dml-")))


def _check_caffe_options(request: Request) -> None:
    if request.backend or request.signature:
        raise TranslationError("backend and signature apply to Keras models only")
    if request.custom_objects is not None:
        raise TranslationError("custom_objects applies to Keras models only")
    if request.optimizer_state:
        raise TranslationError("optimizer_state applies to Keras models only. Give a Caffe net's as solver_state")


def _check_keras_options(request: Request) -> None:
    if request.stages or request.level is not None or request.solver:
        raise TranslationError("stage, level and solver apply to Caffe nets only")
    if request.align_crops:
        raise TranslationError("align_crops applies to Caffe nets only")
    if request.stateful:
        raise TranslationError("stateful applies to Caffe nets only. A Keras layer says itself whether it is")
    if request.solver_state:
        raise TranslationError("solver_state applies to Caffe nets only. For a Keras model, set optimizer_state")
    if request.optimizer_state and request.weights and request.custom_objects is not None:
        raise TranslationError(
            "with --custom-objects, the optimizer's state is not read from --weights. Save the model whole"
        )


def _read_model(
    request: Request, framework: str, live: LiveKerasModel | None, python: str, stack: contextlib.ExitStack
) -> Model:
    """Run the framework's reader. Only that one is imported, since each brings a slow library."""
    read: Callable[[Request], Model]
    if framework == "caffe":
        _check_caffe_options(request)
        from translator.caffe.reader import read
    else:
        _check_keras_options(request)
        from translator.keras.saved_model import find_folder

        if find_folder(request.path):
            if request.custom_objects is not None:
                raise TranslationError("a SavedModel holds the traces of its custom code. Leave out --custom-objects")
            from translator.keras.saved_model.reader import read
        elif request.signature:
            raise TranslationError("--signature names a function of a SavedModel, and this is none")
        elif live is not None:
            from translator.keras.custom_objects.reader import read_live

            read = functools.partial(read_live, live=live, scratch=request.path.parent)
        elif request.custom_objects is not None:
            from translator.keras.custom_objects.reader import read_file

            read = functools.partial(read_file, python=python, scratch=_make_scratch(stack))
        else:
            from translator.keras.reader import read
    model = read(request)
    unsupported = model.objective.setup.unsupported if model.objective else {}
    model.warnings += [f"Training will be refused. {explain_unsupported(*entry)}" for entry in unsupported.items()]
    return model
