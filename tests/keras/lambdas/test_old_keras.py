"""Lambdas from Keras 1 and 2, on TensorFlow 1 and on Theano."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_files import dense, functional, layer, source, written
from tests.support.lambda_files import dump, lambda_layer
from translator import translate

RECORDED = sorted((Path(__file__).parent / "old_keras").glob("*.npz"))


@pytest.mark.parametrize("path", RECORDED, ids=[path.stem for path in RECORDED])
def test_what_it_computed(path):
    recorded = np.load(path)
    Path("model.json").write_text(str(recorded["architecture"]))
    net = translated("model.json", backend=path.stem.partition("-")[2])
    assert len(net.outputs) > 15
    for i, (name, y) in enumerate(zip(net.outputs, net.predict(recorded["x"]), strict=True)):
        assert_close(y, recorded[f"y{i}"], what=name)


GET_SLICE = """def get_slice(data, i, parts):
    rows = K.shape(data)[0] // parts
    return K.slice(data, [rows * i, 0], [rows, -1])"""


def on_two_gpus(function=GET_SLICE):
    """Return the config that multi_gpu_model gives a model of two inputs and two outputs."""
    ends = {"input_layers": [["a", 0, 0], ["b", 0, 0]], "output_layers": [["left", 0, 0], ["right", 0, 0]]}
    inputs = source(2, name="a"), source(2, name="b")
    inner = functional(*inputs, dense("left", 2, "a"), layer("Subtract", "right", "a", "b"))
    inner["config"] |= ends | {"name": "inner"}
    inner |= {"name": "inner", "inbound_nodes": [[[f"{x}{i}", 0, 0, {}] for x in "ab"] for i in range(2)]}
    slices = [
        lambda_layer(f"{x}{i}", dump(function), x, arguments={"i": i, "parts": 2}) for i in range(2) for x in "ab"
    ]
    joins = [
        layer("Concatenate", name, axis=0) | {"inbound_nodes": [[["inner", call, index, {}] for call in (1, 2)]]}
        for index, name in enumerate(["left", "right"])
    ]
    config = functional(*inputs, *slices, inner, *joins)
    config["config"] |= ends
    return written("model.h5", config, {"inner": [[[1, 2], [3, 4]]]}, "2.2.4")


def test_multi_gpu_model_gives_its_inner_model():
    translate(**on_two_gpus(), output="both", backend="tensorflow")
    assert "multi_gpu_model" in Path("both/README.md").read_text()
    a, b = normal((3, 2)), normal((3, 2), 1)
    net = translated(**on_two_gpus())
    assert list(net.outputs) == ["left", "right"]
    assert_close(np.hstack(net.predict(a, b)), np.hstack([a @ [[1, 2], [3, 4]], a - b]))


def test_another_function_in_its_place_is_not_skipped():
    assert_names(refusal(**on_two_gpus("lambda data, i, parts: jitter(data)")), "4 layers", "'jitter'")
