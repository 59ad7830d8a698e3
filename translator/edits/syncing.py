"""Writing all that derives from a folder's `forward` anew."""

import shutil
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from nnlib.common import show_shape
from nnlib.engines.python.script_loading import load_script
from nnlib.graph.tracing import is_nnlib
from nnlib.storage import Generated, Manifest, backups, dml_files, edits, folder
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.training import Plan, layer_of
from translator.common.errors import TranslationError, about
from translator.edits.fresh_params import ScriptParams
from translator.edits.reader import read_script
from translator.edits.splicing import splice_functions
from translator.emit.folder import Contents, Rewrites
from translator.emit.manifest import build_manifest
from translator.emit.python.script import derive_functions
from translator.model.core import Model, show_shape_and_type

_UNTOUCHED = (folder.README, folder.MEANS, folder.VOCABULARIES, folder.CHECK, folder.REPORT, folder.OPTIMIZER)


@dataclass(frozen=True)
class Outcome:
    rows: list[tuple[str, str]]
    """What to tell the user, each with its label."""
    rewrites: Rewrites


def sync_folder(home: Path, fresh: Mapping[str, Sequence[int]]) -> Outcome:
    """Replace the folder's content whole, or raise TranslationError and leave it as it is."""
    files, manifest, generated = _load_syncable(home)
    stored = files.read_params()
    params = ScriptParams(stored, generated.constants, fresh)
    source = files.script or b""
    with about(home / folder.SCRIPT):
        script = run_folders_script(files)
        if not is_nnlib(getattr(script, "nn", None)):
            raise TranslationError("the gradients call nnlib as nn, so add the line `import nnlib as nn`")
        model, passes = read_script(script, manifest, params)
        _check_names(model, fresh)
        contents = Contents(model, generated.target, generated.fuse)
        functions = edits.locate_functions(source)
        replaceable = {*generated.functions, *(f"{name}_backward" for name in functions)}
        derived = derive_functions(model, passes, contents.preprocessing, vars(script).keys() - replaceable)
        text = splice_functions(source, derived, generated.functions).decode()
        is_synced = generated.is_synced or edits.is_edited(generated, folder.SCRIPT, source)
        contents.add_script(text, derived, passes, replace(generated, is_synced=is_synced))

    written = {function.name: generated.functions.get(function.name, "") for _, function in derived}
    overwritten = [name for name in edits.list_edited_files(generated, files.contents) if name != folder.SCRIPT]
    if functions.keys() & edits.list_edited_functions(written | generated.functions, source):
        overwritten.insert(0, folder.SCRIPT)
    kept = {param.name for param in model.params} - {param.name for param in params.new}
    lost = {name: value for name, value in stored.items() if name not in kept}
    with folder.stage_replacement(home) as new:
        _carry_over(home, new, generated)
        contents.write(new)
        if trained_on := folder.read_metadata(home / folder.WEIGHTS, folder.TRAINED_ON):
            folder.write_weights(new / folder.WEIGHTS, folder.read_weights(new / folder.WEIGHTS), trained_on)
        copies = backups.back_up(home, overwritten, lost)

    outputs = model.graph.hide_states().outputs
    rows = [("output", f"{name} {show_shape_and_type(y.shape, y.dtype)}") for name, y in outputs.items()]
    rows += [("new", f"{param.name} {show_shape(param.shape)}") for param in params.new]
    rows += [("dropped", name) for name in lost if name not in {param.name for param in params.new}]
    if edits.list_edited_functions({"predict": generated.predict}, source):
        model.notes.append("Your edit of `predict` reaches neither training nor DML. Those follow `forward`")
    rows += [("copy", path) for path in copies]
    return Outcome(rows + [("note", note) for note in model.notes], contents.rewrites)


def load_folder(home: Path) -> tuple[LoadedFiles, Manifest]:
    """Return the files of a folder of any format, which must have its model.py."""
    folder.clear_leftovers(home)
    if not (home / folder.MANIFEST).is_file():
        raise TranslationError(f"{home} is not a folder from keras2dml or caffe2dml: it has no {folder.MANIFEST}")
    files = LoadedFiles.read(home / folder.SCRIPT)
    manifest = files.manifest()
    if files.script is None:
        raise TranslationError(f"there is no {files.script_path} to follow. Translate with --target all")
    return files, manifest


def _load_syncable(home: Path) -> tuple[LoadedFiles, Manifest, Generated]:
    files, manifest = load_folder(home)
    if manifest.generated is None:
        raise TranslationError(
            f"{home} is from an earlier version, whose `forward` does not state all of the network. Translate the "
            "model again into another folder, and give that net this folder's weights with load_weights"
        )
    return files, manifest, manifest.generated


def check_exportable(files: LoadedFiles, manifest: Manifest, params: ScriptParams) -> None:
    """Refuse unless the stored weights and `forward`, which was traced with `params`, are all of the network."""
    problems = []
    if params.new:
        names = ", ".join(repr(param.name) for param in params.new)
        problems.append(f"the weights lack {names}. Run `nn2dml sync` first")
    generated = manifest.generated
    if generated and edits.list_edited_functions({"predict": generated.predict}, files.script or b""):
        problems.append("its `predict` is edited, and the export follows `forward`. Move the edit there, or undo it")
    if problems:
        raise TranslationError(". Also, ".join(problems))


def run_folders_script(files: LoadedFiles) -> ModuleType:
    try:
        return load_script(files)
    except SyntaxError as error:
        raise TranslationError(f"line {error.lineno}: {error.msg}") from error
    except Exception as error:  # the user's own code may raise anything
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(files.script_path)]
        raise TranslationError(f"line {frames[-1].lineno}: {error!r}" if frames else repr(error)) from error


def _check_names(model: Model, fresh: Mapping[str, Sequence[int]]) -> None:
    """Refuse a name in --fresh or in TRAINING that the network does not have."""
    params = [param.name for param in model.params]
    if unknown := sorted(fresh.keys() - {*params, *map(layer_of, params)}):
        raise TranslationError(f"--fresh names {unknown[0]!r}, but `forward` has no such layer or parameter")
    if model.objective:
        try:
            Plan(model.objective.setup, build_manifest(model), dict.fromkeys(params))
        except ValueError as error:
            raise TranslationError(f"in TRAINING, {error}") from error


def _carry_over(home: Path, new: Path, generated: Generated) -> None:
    """Copy what describes the source, and the user's own files among the DML."""
    own = [path for path in (home / folder.DML).glob("*") if f"{folder.DML}/{path.name}" not in generated.files]
    for path in [*(home / name for name in _UNTOUCHED), *own]:
        if path.exists() and path != home / folder.DML / dml_files.WEIGHTS:
            copy = new / path.relative_to(home)
            copy.parent.mkdir(exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, copy)
