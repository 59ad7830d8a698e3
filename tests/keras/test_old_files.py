"""Keras 1 and 2 on Theano and TensorFlow 1, against what they themselves computed (see old_files/make.py)."""

import h5py
import numpy as np
import pytest

from tests.support.compare import as_list, assert_close, refusal, translated
from tests.support.old_files import FOLDER, recorded, unpack
from translator import translate


def arrays(path):
    with np.load(path) as file:
        return [file[f"arr_{i}"] for i in range(len(file))]


@pytest.mark.parametrize(("era", "model"), recorded(FOLDER))
def test_old_model(era, model):
    path, options = unpack(era, model)
    net = translated(path, **options)
    outputs = as_list(net.predict(*arrays(f"{model}/inputs.npz")))
    for name, got, want in zip(net.outputs, outputs, arrays(f"{model}/outputs.npz"), strict=True):
        assert_close(got, want, 1e-5, name)


def test_a_guessed_back_end_is_stated_and_can_be_overruled():
    path, options = unpack("1.2.2-theano", "sequences")
    assert "suggest theano" in translate(path, **options).summary
    flipped, plain = (translated(path, backend=backend, **options).params for backend in (None, "tensorflow"))
    kernel = next(name for name in plain if name.startswith("convolution1d") and name.endswith("kernel"))
    assert np.array_equal(flipped[kernel], plain[kernel][..., ::-1])


def test_a_function_that_keras_did_not_have_yet_is_not_taken_on_trust():
    path, options = unpack("2.2.4-tensorflow", "sequences")
    text = path.read_text()
    path.write_text(text.replace('"linear"', '"swish"'))
    assert "'swish' is not built into Keras 2.2.4" in translate(path, **options).warnings[0]
    path.write_text(text.replace('"linear"', '"gelu"'))
    assert "several forms" in refusal(path, **options)


def test_an_unknown_back_end_is_refused_only_where_it_matters():
    for model in "nested", "sequences":
        path, _ = unpack("2.2.4-tensorflow", model)
        with h5py.File(path.with_name("weights.h5"), "r+") as file:
            file.attrs["backend"] = "cntk"
    net = translated("nested/model.json", weights="nested/weights.h5")
    assert_close(net.predict(*arrays("nested/inputs.npz")), *arrays("nested/outputs.npz"))
    assert "'cntk'" in refusal("sequences/model.json", weights="sequences/weights.h5")
