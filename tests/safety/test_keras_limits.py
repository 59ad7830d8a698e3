"""A Keras file beyond a limit is refused before anything of that size is allocated."""

import json
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_files import (
    FORMS,
    bare,
    dense,
    functional,
    layer,
    long_network,
    members_of,
    sequential,
    source,
    written,
    zipped,
)
from tests.support.memory import call_allocating_less_than
from translator.common import limits
from translator.keras.reader import read
from translator.request import Request

every_form = pytest.mark.parametrize("form", FORMS)
SMALL = sequential(source(2), dense("d", 2))


def frugal_refusal(**arguments):
    return call_allocating_less_than(2**24, lambda: refusal(**arguments))


def declared(shape, **options):
    return lambda group, name: group.create_dataset(name, shape, "f4", **options)


def zeros(rows, columns):
    """Every chunk is there, in a thousandth of its size."""

    def make(group, name):
        dataset = group.create_dataset(name, (rows, columns), "f4", chunks=(64, columns), compression="gzip")
        chunk = zlib.compress(bytes(4 * 64 * columns))
        for row in range(0, rows, 64):
            dataset.id.write_direct_chunk((row, 0), chunk)

    return make


def half_stored(group, name):
    group.create_dataset(name, (2, 2), "f4", chunks=(1, 2))[0] = 1


@every_form
@pytest.mark.parametrize(
    ("size", "array", "words"),
    [
        (2, declared((10**6, 10**6), chunks=True), ["(1000000, 1000000)", "limit"]),
        (2, declared((2, 2), chunks=(2**14, 2**14), maxshape=(None, None)), ["swell"]),
        (2, declared((1000, 1000)), ["(1000, 1000)", "needs (2, 2)"]),
        (10**5, declared((10**5, 10**5)), [f"{limits.PARAMETER_VALUES:,}"]),
        (2**14, zeros(2**14, 2**14), ["swell", "compression"]),
        (4000, declared((4000, 4000)), ["no values"]),
        (2, half_stored, ["only some"]),
        (2, lambda group, name: group.update({name: [[b"a"] * 2] * 2}), ["not numbers"]),
    ],
)
def test_an_array_that_is_not_all_there(form, size, array, words):
    assert_names(frugal_refusal(**written(form, sequential(source(size), dense("d", size)), {"d": [array]})), *words)


def test_compressed_weights_are_read():
    kernel = normal((5, 3))
    weights = {"d": [lambda group, name: group.create_dataset(name, data=kernel, chunks=(2, 2), compression="gzip")]}
    net = translated(**written("model.h5", sequential(source(5), dense("d", 3)), weights))
    assert np.array_equal(net.predict(np.eye(5)), kernel)


def test_the_weights_count_together_before_any_is_read():
    names = [f"d{i}" for i in range(100)]
    config = sequential(source(1024), *(dense(name, 1024) for name in names))

    def the_first_again(group, name):
        group[name] = group.file["model_weights/d0/d0/0:0"]

    model = written("model.h5", config, {name: [the_first_again] for name in names} | {"d0": [np.ones((1024, 1024))]})
    assert "swell" in frugal_refusal(**model)
    assert len(translated(**model, outputs=["d1"]).params) == 2


@pytest.mark.parametrize(("units", "width"), [(10**5, None), (2, 10**5)])
def test_weights_that_start_afresh(units, width):
    model = written("model.json", sequential(source(10**5), dense("d", units)))
    assert_names(frugal_refusal(**model, skip_weights={"d": width}), "'d'", "(100000, 100000)", "limit")


def attention(**options):
    entry = layer("MultiHeadAttention", "own", num_heads=1, key_dim=1, use_bias=False, **options)
    return entry | {"inbound_nodes": [[["x", 0, 0, {"value": ["x", 0, 0]}]]]}


def doubling(function, **keywords):
    """Each op takes the sizes that the one before it gave, twice."""
    steps = [bare("compat.v1.shape", "0", "x")]
    for i in range(60):
        steps.append(bare(function, str(i + 1), str(i), **(keywords or {"y": [str(i), 0, 0]})))
        if keywords:
            steps[-1]["inbound_nodes"] = [[[str(i), 0, 0, keywords]] * 2]
    return steps


@pytest.mark.parametrize(
    ("shape", "layers", "words"),
    [
        ((1,) * limits.AXES, [], ["input 'x'", f"{limits.AXES + 1} axes"]),
        ((2**20, None, 2**20), [], ["input 'x'", f"{limits.TENSOR_VALUES:,}"]),
        ((2**20,), [layer("RepeatVector", "own", "x", n=2**20)], ["'own'", f"{limits.TENSOR_VALUES:,}"]),
        ((1,), [layer("Reshape", "own", "x", target_shape=[1] * 40)], ["'own'", " axes"]),
        ((2**30,), [layer("Normalization", "own", "x", axis=[1], mean=0, variance=1)], ["'own'", "mean", "swell"]),
        ((10**5, 1), [attention(sliding_window=2)], ["'own'", "window", "limit"]),
        ((2**30,), [bare("unstack", "own", "x", axis=1)], ["'own'", "parts"]),
        ((None,), [bare("split", "own", "x", num_or_size_splits=2**40, axis=1)], ["'own'", "parts"]),
        ((2,), doubling("concat", axis=0), ["sizes and constants"]),
        ((2,), doubling("math.multiply"), ["64 bits"]),
    ],
)
def test_sizes_in_the_config(shape, layers, words):
    weights = {"own": [np.ones((1, 1, 1))] * 4} if "window" in words else {}
    assert_names(frugal_refusal(**written("model.h5", functional(source(*shape), *layers), weights)), *words)


def test_a_given_input_shape():
    model = written("model.h5", functional(source(None, None)))
    assert f"{limits.TENSOR_VALUES:,}" in refusal(**model, input_shape=(2**20, 2**20))


@every_form
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": [' * 5000 + "]}" * 5000, [f"{limits.NESTING} levels"]),
        ('{"a": ' * (limits.NESTING + 1) + "0" + "}" * (limits.NESTING + 1), [f"{limits.NESTING} levels"]),
        ('{"a": [' + "[]," * 600_000 + "0]}", ["lists and objects"]),
        ('{"a": [' + "," * 2_000_001 + "]}", ["entries"]),
        ('{"a": ' + "9" * 400 + "}", ["400 digits"]),
    ],
    ids=["very deep", "deep", "many lists", "many entries", "a long number"],
)
def test_json(form, text, words):
    assert_names(frugal_refusal(**written(form, text)), *words)


@every_form
def test_long_text(form, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 1000)
    assert_names(refusal(**written(form, json.dumps(SMALL).ljust(1001))), "1,001 bytes", "limit is 1,000")


@pytest.mark.parametrize(
    ("attribute", "shape", "kind", "words"),
    [("keras_version", (), "S40000000", ["40,000,000 bytes"]), ("layer_names", (10**6,), "S1", ["1,000,000 names"])],
)
def test_a_huge_attribute(attribute, shape, kind, words):
    with h5py.File("model.h5", "w", libver="latest") as file:
        file.attrs["model_config"] = json.dumps(SMALL)
        file.attrs[attribute] = np.zeros(shape, kind)
    assert_names(frugal_refusal(model="model.h5"), attribute, *words)


def restated(path, name, size):
    """Make the archive's directory state another size for a member."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.getinfo(name).file_size = size
        archive.writestr("so that the directory is written again", "")
    return path


@pytest.mark.parametrize("name", ["config.json", "metadata.json", "model.weights.h5"])
def test_a_member_that_swells(name):
    members = members_of(written("model.keras", SMALL, {"d": [np.eye(2)]})["model"])
    assert_names(frugal_refusal(model=restated("model.keras", name, 2**31 - 1)), name, "2,147,483,647", "limit")
    zipped("model.keras", members | {name: bytes(2**25)}, zipfile.ZIP_DEFLATED)
    assert "damaged" in frugal_refusal(model=restated("model.keras", name, 100))


def test_a_compression_that_cannot_be_bounded():
    members = members_of(written("model.keras", SMALL, {"d": [np.eye(2)]})["model"])
    assert "deflate" in refusal(zipped("model.keras", members, zipfile.ZIP_BZIP2))
    assert list(translated(zipped("model.keras", members, zipfile.ZIP_DEFLATED)).params) == ["d/kernel"]


def test_deep_groups():
    written("unzipped", SMALL, {"d": [np.eye(2)]})
    with h5py.File("unzipped/model.weights.h5", "r+") as file:
        file.create_group("g/" * (limits.NESTING + 1))
    assert f"{limits.NESTING} levels" in refusal("unzipped")


def relu(name):
    return layer("ReLU", name)


def shared(identity, *inner):
    return sequential(*inner, name=f"model_{identity}") | {"shared_object_id": identity}


def called_twice(depth):
    """A model that calls a model twice, which calls a model twice, and so on."""
    model = relu("inner")
    for _ in range(depth):
        twice = model | {"name": "inner", "inbound_nodes": [[["x", 0, 0, {}]], [["inner", 0, 0, {}]]]}
        model = functional(source(2), twice)
        model["config"]["output_layers"] = [["inner", 1, 0]]
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: sequential(source(2), *(relu(f"r{i}") for i in range(limits.LAYERS))),
        lambda: functional(source(2), relu("r") | {"inbound_nodes": [[["x", 0, 0, {}]]] * limits.LAYERS}),
        lambda: called_twice(30),
        lambda: sequential(source(2), shared(0, relu("r")), *(shared(i + 1, shared(i), shared(i)) for i in range(60))),
    ],
    ids=["layers", "calls", "nested calls", "shared models"],
)
def test_too_many_layers(make):
    assert f"limit is {limits.LAYERS:,}" in refusal(**written("model.keras", make()))


def test_models_that_nest_by_reference():
    config = sequential(source(2), shared(0, relu("r")), *(shared(i + 1, shared(i)) for i in range(limits.NESTING)))
    assert f"nest more than {limits.NESTING} deep" in refusal(**written("model.keras", config))


def test_a_layer_that_is_called_very_often_within_the_limit():
    assert len(read(Request(Path(written("model.keras", called_twice(10))["model"]))).graph.nodes) == 2**10


def steps_of_reading(kind, count):
    """Count the calls of functions, which unlike time does not depend on the machine."""
    path = Path(written("model.h5", *long_network(kind, count))["model"])
    steps = 0

    def count_step(*_):
        nonlocal steps
        steps += 1

    sys.setprofile(count_step)
    try:
        read(Request(path))
    finally:
        sys.setprofile(None)
    return steps


@pytest.mark.parametrize("kind", ["sequential", "bare ops", "attending"])
def test_the_work_of_reading_is_linear_in_the_length(kind):
    steps_of_reading(kind, 5)
    small, middle, large = (steps_of_reading(kind, count) for count in (21, 41, 61))
    assert large - middle < 1.01 * (middle - small)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["model.h5", "model.keras"])
@pytest.mark.parametrize("kind", ["sequential", "masked", "bare ops"])
def test_5000_layers(kind, form):
    x = normal((2, 3, 2))
    want = x if kind == "sequential" else np.stack([x.mean(-1)] * 2, -1)
    assert_close(translated(**written(form, *long_network(kind, 5001))).predict(x), want)
