"""TensorFlow 2.3 to 2.5, against what they themselves computed (see old_files/make.py)."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.compare import assert_close, translated


@pytest.mark.parametrize("version", ["2.3.4", "2.4.4", "2.5.3"])
@pytest.mark.parametrize("model", ["by_configs", "by_trace"])
def test_an_old_saved_model(version, model):
    shutil.unpack_archive(Path(__file__).with_name("old_files") / f"{version}.zip")
    record = json.loads(Path(f"{model}.json").read_text())
    outputs = translated(model).predict(record["inputs"])
    for (name, got), want in zip(outputs.items(), record["outputs"], strict=True):
        assert_close(got, want, 1e-6, name)
