"""Running a model.py, to get its functions."""

from pathlib import Path
from types import ModuleType

from nnlib.common.errors import EngineError
from nnlib.storage import folder
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.vocabularies import Vocabularies


def run_script(path: Path, source: bytes | None = None) -> ModuleType:
    """Run the file, or the `source` that it held."""
    # An import would cache bytecode in the folder, and miss an edit made within the same second.
    module = ModuleType("model")
    module.__file__ = str(path)
    exec(compile(path.read_bytes() if source is None else source, path, "exec"), vars(module))
    return module


def load_script(files: LoadedFiles) -> ModuleType:
    """Run a net's own copy of its script, with its own copy of the vocabularies."""
    if files.script is None:
        raise EngineError(
            f"there is no {files.script_path}. Translate with --target all, or load with engine='systemds'"
        )
    script = run_script(files.script_path, files.script)
    if folder.VOCABULARIES in files.contents:
        vars(script)["VOCABULARIES"] = Vocabularies(files.script_path, files.contents[folder.VOCABULARIES])
    return script
