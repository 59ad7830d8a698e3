"""The child process. It gets a folder with job.json, and talks to the parent in lines of JSON.

Each line is a question about a Lambda, which the parent answers on standard input, or else the outcome.
"""

from __future__ import annotations

import importlib
import json
import os
from pathlib import Path
from typing import Any

from .errors import ExportError, OtherKerasError
from .user_code import import_tf_keras, run_file


def main(folder: str) -> None:
    job = json.loads(Path(folder, "job.json").read_text())
    # The user's code may print and read, so it gets other streams.
    answers = os.fdopen(os.dup(0))
    messages = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(**message: Any) -> None:
        print(json.dumps(message), file=messages, flush=True)

    def ask(question: dict[str, Any]) -> Any:
        send(question=question)
        return json.loads(answers.readline())

    try:
        jobs = importlib.import_module(".jobs", __package__)
        keras = import_tf_keras() if job["module"] == "tf_keras" else importlib.import_module("keras")
    except Exception as error:
        send(missing=str(error))
        return
    try:
        send(exported=jobs.export_file(keras, job, run_file(Path(job["file"]), keras), ask))
    except ExportError as error:
        send(failure=str(error), try_other=isinstance(error, OtherKerasError))
