"""Running a framework in a child process, and loading what it recorded."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnlib.common import Array, is_text
from nnlib.graph import Graph
from translator.model.core import SourceLayer

_MISSING = "cannot be imported"
RECORD_ELSEWHERE = (
    "Save an input and its prediction where the model still runs, and give them as --verify-input and --verify-output"
)


class NoOracleError(Exception):
    """Nothing can be compared. The message says why, and what would help."""


@dataclass(frozen=True)
class Oracle:
    name: str
    script: Path
    """It gets a folder with job.json, and leaves found.json there. Both name arrays by their files."""
    job: Mapping[str, Any]
    explain_bug: Callable[[SourceLayer, tuple[int, ...]], str | None]
    """Says how this version of it is known to go wrong at a layer."""
    remark: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    obstacle: str = ""
    """What is known to keep it from running this file."""
    timeout: float | None = None
    """In seconds, for a file that could hold an endless loop."""


class OracleModel(Protocol):
    """What verifying needs to know of a model's framework and files."""

    first_axes: dict[str, int]
    """The sizes that the file declares for its inputs' first axes."""
    flags: list[str]
    """The inputs that can only hold 0 or 1."""

    def oracles(self, inputs: Sequence[Array], scratch: Path) -> Sequence[Oracle]:
        """Return the frameworks to try, the best first, or raise NoOracleError."""

    def name_of(self, layer: SourceLayer) -> str:
        """Return what the framework calls it."""


@dataclass(frozen=True)
class Recording:
    """What a framework computed. The arrays are mapped from its files."""

    oracle: Oracle
    version: str
    outputs: list[Array]
    results: dict[str, list[list[Array | None]]]
    """By a layer's name: for each call of a layer of that name, its results."""
    dinputs: list[Array | None] = field(default_factory=list)
    weights: dict[str, list[list[Array]]] = field(default_factory=dict)
    """By a layer's name: for each layer of that name, its weights and their gradients, each joined in one vector."""
    epsilon: float = 0.0
    """That of the coarsest floating-point type in which it computed."""
    no_gradients: str = ""
    """Why there are none, where some were expected."""

    @property
    def label(self) -> str:
        return f"{self.oracle.name} {self.version}"

    def values(self, layer: str, index: int) -> list[Array]:
        """Return one of a layer's results, from each call that shows it."""
        calls = self.results.get(layer, ())
        values = [call[index] for call in calls if index < len(call)]
        return [value for value in values if value is not None]


def tensorflow_environment(graph: Graph, may_need_onednn: bool = True) -> dict[str, str]:
    """Return the variables under which TensorFlow runs the source of `graph` on the CPU."""
    channels_first = any(getattr(node.op, "channels_last", True) is False for node in graph.nodes)
    return {
        "CUDA_VISIBLE_DEVICES": "",  # a GPU would round products to 10 bits
        "TF_CPP_MIN_LOG_LEVEL": "3",
        # oneDNN crashes on some strided convolutions, but without it TensorFlow runs no channels first on a CPU.
        "TF_ENABLE_ONEDNN_OPTS": str(int(channels_first and may_need_onednn)),
    }


def record_first_working(oracles: Sequence[Oracle], python: str, scratch: Path, **arrays: Sequence[Array]) -> Recording:
    """Return the recording of the first oracle that can run its job. Every job is also given the `arrays`."""
    if not shutil.which(python):
        raise NoOracleError(f"{python} is no program. Give --verify-python the interpreter, as in ENV/bin/python")
    failures = []
    for oracle in oracles:
        try:
            return _record(oracle, python, Path(tempfile.mkdtemp(dir=scratch)), arrays)
        except NoOracleError as error:
            failures.append(f"{oracle.name} {error}".rstrip(". "))
    if all(_MISSING in failure for failure in failures):
        advice = "Install nn2dml with its extra [verify], or name a Python that has the framework with --verify-python"
    else:
        advice = "Name a Python with another version of it with --verify-python, or cut the model with --outputs"
    raise NoOracleError(". ".join([*failures, advice, "Or give recorded results as --verify-output"]))


def _record(oracle: Oracle, python: str, job_folder: Path, arrays: Mapping[str, Sequence[Array]]) -> Recording:
    files = {kind: [str(job_folder / f"{kind}_{i}.npy") for i in range(len(arrays[kind]))] for kind in arrays}
    for kind in arrays:
        for file, array in zip(files[kind], arrays[kind], strict=True):
            np.save(file, array.astype(str) if is_text(array) else array)
    (job_folder / "job.json").write_text(json.dumps({**oracle.job, **files}))
    # Python puts a script's folder first on its path, where our modules could hide the framework's.
    command = [python, shutil.copy(oracle.script, job_folder), str(job_folder)]
    try:
        process = subprocess.run(
            command,
            env={**os.environ, **oracle.environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=oracle.timeout,
        )
    except subprocess.TimeoutExpired as error:
        raise NoOracleError(f"has not finished after {error.timeout:.0f} seconds") from error
    except OSError as error:
        raise NoOracleError(f"cannot be started with {python}: {error.strerror}") from error
    if not (job_folder / "found.json").exists():
        raise NoOracleError(
            f"stopped with status {process.returncode}: {_extract_cause(process.stderr.decode(errors='replace'))}"
        )
    outcome = json.loads((job_folder / "found.json").read_bytes())
    if "missing" in outcome:
        raise NoOracleError(f"{_MISSING} ({_shorten_message(outcome['missing'])})")
    if "failure" in outcome:
        raise NoOracleError(
            f"{outcome['version']} cannot run it ({_shorten_message(outcome['failure'])}). {oracle.obstacle}"
        )
    version, no_gradients = (_shorten_message(outcome.pop(key, "")) for key in ("version", "no_gradients"))
    return Recording(oracle, version, no_gradients=no_gradients, **_map_arrays(outcome, job_folder))


def _extract_cause(log: str) -> str:
    """Return why a process died. Caffe logs that, and then lists its stack."""
    cause = re.search(r"^(?:F\d{4} |\[libprotobuf ERROR ).*?\] (.*)", log, re.MULTILINE)
    return _shorten_message(cause[1] if cause else log.strip().rpartition("\n")[2] or "it printed nothing")


def _shorten_message(text: str) -> str:
    """Cut out the middle of a long message, where Keras quotes a whole config."""
    text = " ".join(text.split())
    return text if len(text) <= 300 else f"{text[:140]} ... {text[-155:]}"


def _map_arrays(value: Any, job_folder: Path) -> Any:
    """Replace each file name in nested lists and dicts by its array, mapped into memory."""
    if isinstance(value, dict):
        return {key: _map_arrays(item, job_folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_arrays(item, job_folder) for item in value]
    return np.load(job_folder / value, mmap_mode="r", allow_pickle=False) if isinstance(value, str) else value
