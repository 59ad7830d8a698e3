"""Has the user's Keras export a model file's traces: in a child process, or in this one for a dict of objects."""

import importlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.custom_objects.child.errors import ExportError
from translator.keras.files.era import Era

Answer = Callable[[dict[str, Any]], Any]
"""Answers the child's question about a Lambda."""

_PACKAGE = "nn2dml_child"
_KERASES = ("keras", "tf_keras")
_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
_INSTALL = "Install nn2dml with its extra [verify], or name a Python that has your Keras with --verify-python"


def export_in_child(job: dict[str, Any], era: Era, python: str, scratch: Path, answer: Answer) -> dict[str, Any]:
    """Try the file's own lineage of Keras first. Code for an older file may have been ported to Keras 3."""
    if not shutil.which(python):
        raise TranslationError(f"{python} is no program. Give --verify-python the interpreter, as in ENV/bin/python")
    shutil.copytree(Path(__file__).with_name("child"), scratch / _PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    outcomes = []
    for module in ["keras"] if era.version >= (3,) else ["tf_keras", "keras"]:
        outcome = _run_child(job | {"module": module}, python, scratch, answer)
        if "exported" in outcome:
            return outcome["exported"]
        if "failure" in outcome and not outcome["try_other"]:
            raise TranslationError(outcome["failure"])
        outcomes.append(outcome)
    failures = [outcome["failure"] for outcome in outcomes if "failure" in outcome]
    if not failures:
        raise TranslationError(
            f"--custom-objects needs TensorFlow and Keras ({outcomes[0]['missing']:.200}). {_INSTALL}"
        )
    lacks_tf_keras = "missing" in outcomes[0]
    raise TranslationError(
        f"{failures[0]}. The file is from {era.label}: install tf_keras" if lacks_tf_keras else failures[0]
    )


def _run_child(job: dict[str, Any], python: str, scratch: Path, answer: Answer) -> dict[str, Any]:
    (scratch / "job.json").write_text(json.dumps(job))
    # The user's keras.json could change the default layout or precision.
    environment = os.environ | _ENVIRONMENT | {"KERAS_HOME": str(scratch)}
    environment["TF_USE_LEGACY_KERAS"] = str(int(job["module"] == "tf_keras"))
    # The scratch folder takes the place of the working one, where a download could have left modules.
    start = f"import sys; sys.path[0] = sys.argv[1]; from {_PACKAGE}.main import main; main(sys.argv[1])"
    log = scratch / "log.txt"
    with log.open("wb") as errors:
        try:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            process = subprocess.Popen([python, "-c", start, str(scratch)], env=environment, text=True, **pipes)
        except OSError as error:
            raise TranslationError(f"{python} cannot be started: {error.strerror}") from error
        with process:
            try:
                if outcome := _converse(process, answer):
                    return outcome
                process.wait()
            finally:
                process.kill()  # the user's code may have started threads
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise TranslationError(
        f"the process that runs {job['code']} ended with status {process.returncode}: {last_line:.300}"
    )


def _converse(process: Any, answer: Answer) -> dict[str, Any] | None:
    """Answer the child's questions, and return its outcome if it gets that far."""
    for line in process.stdout:
        message = json.loads(line) if line.startswith("{") else {}  # a Python may greet as it starts
        if "question" in message:
            print(json.dumps(answer(message["question"])), file=process.stdin, flush=True)
        elif message:
            return message
    return None


def find_keras(thing: Any) -> Any:
    """Return the Keras that a class derives from, or None."""
    packages = (str(kind.__module__).partition(".")[0] for kind in getattr(thing, "__mro__", ()))
    return next((importlib.import_module(package) for package in packages if package in _KERASES), None)


def export_here(job: dict[str, Any], era: Era, objects: Mapping[str, Any], answer: Answer) -> dict[str, Any]:
    """Use the Keras of the given classes, or else that of the file."""
    try:
        from translator.keras.custom_objects.child import jobs

        keras = next(filter(None, map(find_keras, objects.values())), None)
        keras = keras or importlib.import_module("keras" if era.version >= (3,) else "tf_keras")
    except ImportError as error:
        raise TranslationError(f"custom_objects needs TensorFlow and Keras ({error}). {_INSTALL}") from error
    refusals = []

    def answer_or_note(question: dict[str, Any]) -> Any:
        try:
            return answer(question)
        except TranslationError as error:
            refusals.append(error)  # Keras would wrap it in words of its own
            raise

    try:
        return jobs.export_file(keras, job, objects, answer_or_note)
    except ExportError as error:
        raise (refusals[0] if refusals else TranslationError(str(error))) from error
