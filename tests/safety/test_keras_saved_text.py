"""An architecture's JSON as people save it."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.compare import assert_names, refusal, translated
from tests.support.keras_files import dense, sequential, source, written

CONFIG, KERNEL = sequential(source(2), dense("größe", 2)), np.float32([[1, 2], [3, 4]])
PRETTY = json.dumps(CONFIG | {"keras_version": "2.15.0"}, indent=2, ensure_ascii=False)


def saved_as(text, encoding):
    model = written("model.json", CONFIG, {"größe": [KERNEL]})
    Path("model.json").write_text(text, encoding, newline="\r\n")
    return model


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text", [PRETTY, "\n" * 100 + f"  {PRETTY}\n\n", json.dumps(PRETTY)], ids=["pretty", "blank lines", "dumped twice"]
)
def test_the_same_result(text, encoding):
    assert np.array_equal(translated(**saved_as(text, encoding)).params["größe/kernel"], KERNEL.T)


@pytest.mark.parametrize(
    ("text", "encoding", "words"),
    [
        (PRETTY, "cp1252", ["UTF-8"]),
        (str(CONFIG), "utf-8", ["line 1, column 2", "double quotes"]),
        (f"{PRETTY}\n{PRETTY}", "utf-8", ["Extra data"]),
        (json.dumps([CONFIG]), "utf-8", ["holds a list"]),
    ],
    ids=["Windows's code page", "a printed dict", "appended twice", "in a list"],
)
def test_a_message_names_the_cause(text, encoding, words):
    assert_names(refusal(**saved_as(text, encoding)), "model.json", *words)
