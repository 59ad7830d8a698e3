"""`nn2dml export --like` for Caffe nets, with OpenCV as the oracle."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.caffe_oracle import data, hdf5_weights, layer, net_file, opencv, random_blobs, v0, weights_file
from tests.support.compare import are_equal, assert_close, assert_names, normal, translated
from tests.support.fork_nets import HED
from tests.support.training import XAVIER, dense
from tests.support.write_back import perturb, refused
from translator import export
from translator.caffe.files import schema

X = normal((2, 2, 5, 5))
BODY = [
    data("x", 1, 2, 5, 5),
    layer("Convolution", f"convolution_param {{ num_output: 4 kernel_size: 3 group: 2 {XAVIER} }}", "x", "conv"),
    layer("BatchNorm", "", "conv", "norm"),
    layer("Scale", "scale_param { bias_term: true }", "norm", "scaled"),
    layer("PReLU", "prelu_param { channel_shared: true }", "scaled", "act"),
    layer("Deconvolution", f"convolution_param {{ num_output: 3 kernel_size: 2 {XAVIER} }}", "act", "up"),
]
NET = [*BODY, dense("y", "up", 3)]


def parse(path):
    return schema.new_message("NetParameter").FromString(Path(path).read_bytes())


def rewrite(path, change):
    net = parse(path)
    change(net)
    Path(path).write_bytes(net.SerializeToString())
    return path


def assert_opencv_agrees(net, weights, path="net.prototxt"):
    assert_close(net.predict(X), opencv(path, os.fspath(weights), {"x": X}, net.outputs)[0])


def with_scalar_slope(blobs):
    return blobs | {"act": [np.float32([0.3])]}


def in_double(net):
    for blob in (blob for entry in net.layer for blob in entry.blobs):
        blob.double_data[:] = np.float64(blob.data) * (1 + 1e-10)
        blob.ClearField("data")


def in_half(net):
    for blob in (blob for entry in net.layer for blob in entry.blobs):
        blob.raw_data_type, blob.raw_data = "FLOAT16", np.float16(blob.data).tobytes()
        blob.ClearField("data")


@pytest.mark.parametrize("change", [lambda net: None, in_double, in_half], ids=["float", "double", "half"])
def test_a_trained_net_in_each_number_format(change):
    path = net_file(*NET)
    source = rewrite(weights_file(with_scalar_slope(random_blobs(path))), change)
    net = translated(path, weights=source)
    assert Path(export("out", "same.caffemodel", like=source)).read_bytes() == Path(source).read_bytes()
    count = net.params["norm/count"]
    net.fit(X, normal((2, 3)), loss="mse", optimizer="sgd", epochs=3, verbose=False)
    net.save()
    assert net.params["norm/count"] != count
    copy = export("out", "copy.caffemodel", like=source).folder
    if change is in_double:  # which OpenCV does not read
        blobs = {entry.name: list(map(np.float32, (b.double_data for b in entry.blobs))) for entry in parse(copy).layer}
        assert np.array_equal(blobs["y"][0], net.params["y/kernel"].ravel())
    else:
        assert_opencv_agrees(net, copy)


def test_hdf5_weights():
    path = net_file(*NET)
    translated(path, weights=hdf5_weights(with_scalar_slope(random_blobs(path))))
    net = perturb()
    assert "end in .h5" in refused("copy.caffemodel", "weights.caffemodel.h5")
    with h5py.File(export("out", "copy.caffemodel.h5", like="weights.caffemodel.h5")) as file:
        blobs = {name: [blob[()] for blob in group.values()] for name, group in file["data"].items()}
    assert_opencv_agrees(net, weights_file(blobs))


def as_v0(net):
    for entry in net.layers:
        entry.layer.name, entry.layer.type = entry.name, "conv"
        entry.layer.blobs.extend(entry.blobs)
        entry.ClearField("name")
        entry.ClearField("blobs")


@pytest.mark.parametrize("generation", ["V0", "V1"])
def test_an_old_file_keeps_its_generation_and_its_four_sizes(generation):
    path = net_file("input: 'x' input_dim: [1, 2, 5, 5]\n", v0("conv", "num_output: 3 kernelsize: 2"))
    source = weights_file(random_blobs(path), v1=True)
    translated(path, weights=rewrite(source, as_v0) if generation == "V0" else source)
    net = perturb()
    (entry,) = parse(export("out", "copy.caffemodel", like=source)).layers
    kernel, bias = entry.layer.blobs if generation == "V0" else entry.blobs
    assert (bias.num, bias.channels, bias.height, bias.width) == (1, 1, 1, 3)
    assert np.array_equal(kernel.data, net.params["y/kernel"].ravel())


def test_a_net_without_weights_gets_them_from_its_text():
    translated(path := net_file(*NET))
    net = perturb()
    assert_opencv_agrees(net, export("out", "new.caffemodel", like=path))
    assert [(entry.name, entry.type) for entry in parse("new.caffemodel").layer][-1] == ("y", "InnerProduct")


def test_a_net_without_blobs():
    net = translated(path := net_file(BODY[0], layer("ReLU")))
    assert_opencv_agrees(net, export("out", "new.caffemodel", like=path))


@pytest.mark.parametrize("is_edited", [False, True], ids=["width", "text"])
def test_a_new_head_needs_the_text(is_edited):
    weights_file(with_scalar_slope(random_blobs(net_file(*NET))), "net.caffemodel")
    wider = net_file(*BODY, dense("y", "up", 7), path="net.prototxt" if is_edited else "wider.prototxt")
    translated("net.prototxt", skip_weights={"y": None if is_edited else 7})
    net = perturb()
    assert_names(refused("new.caffemodel", "net.caffemodel"), "'y", "(7, 48)", "(3, 48)", ".prototxt as --like")
    result = export("out", "new.caffemodel", like="net.prototxt")
    assert ["'y' has 7 outputs" in warning for warning in result.warnings] == ([] if is_edited else [True])
    assert_opencv_agrees(net, result.folder, wider)


def test_a_layer_that_the_weights_lack():
    weights_file(with_scalar_slope(random_blobs(net_file(*BODY))), "net.caffemodel")
    translated(net_file(*NET))
    assert "lacks 'y/kernel', 'y/bias'" in export("out", "same.caffemodel", like="net.caffemodel").warnings[0]
    perturb()
    assert_names(
        refused("new.caffemodel", "net.caffemodel"), "'y/kernel'", "'y/bias'", "no blob", ".prototxt as --like"
    )


def twin(name, bottom):
    return dense(name, bottom, 2, "param { name: 'w' } param { name: 'b' }")


@pytest.mark.parametrize("source", ["net.caffemodel", "net.prototxt"])
def test_a_shared_blob_goes_to_each_of_its_layers(source):
    path = net_file(BODY[0], dense("h", "x", 2), twin("left", "h"), twin("y", "left"))
    blobs = random_blobs(path)
    weights_file(blobs | {"y": blobs["left"]}, "net.caffemodel")
    translated(path)
    assert_opencv_agrees(perturb(), export("out", "new.caffemodel", like=source))


def test_a_twin_that_only_the_trained_net_has_gets_the_shared_blobs_too():
    def share(net):
        for entry in net.layer:
            entry.param.add(name="w")
            entry.param.add(name="b")

    blobs = random_blobs(path := net_file(BODY[0], dense("y", "x", 2)))
    rewrite(weights_file(blobs | {"y_p": blobs["y"]}, "net.caffemodel"), share)
    translated(path)
    net = perturb()
    first, second = parse(export("out", "new.caffemodel", like="net.caffemodel")).layer
    assert first.blobs == second.blobs
    assert np.array_equal(second.blobs[1].data, net.params["y/bias"])


def test_a_training_net_with_a_further_head_that_is_widened_too():
    heads = [dense("y", "x", 3), layer("SoftmaxWithLoss", "", "y label", "loss")]
    only = "include { phase: TRAIN }"
    heads += [dense("aux", "x", 3, only), layer("SoftmaxWithLoss", only, "aux label", "aux_loss")]
    translated(path := net_file(BODY[0], data("label", 1), *heads), skip_weights={"y": 5, "aux": 5})
    net = perturb()
    weights = export("out", "new.caffemodel", like=path).folder
    assert np.array_equal(parse(weights).layer[1].blobs[1].data, net.params["aux/bias"])
    deploy = net_file(BODY[0], dense("y", "x", 5), layer("Softmax", "", "y", "y_prob"), path="deploy.prototxt")
    assert_opencv_agrees(net, weights, deploy)


def test_a_cut_folder_warns_of_the_layers_that_it_lacks():
    translated(path := net_file(*NET), outputs=["up"])
    result = export("out", "new.caffemodel", like=path)
    assert_names(" ".join(result.warnings), "ends at 'up'", "lacks 'y'")
    assert_opencv_agrees(perturb(), export("out", "new.caffemodel", like=path, force=True), net_file(*BODY))


def test_the_stage_is_given_again():
    ends = [dense("y", "x", 2, "include { stage: 'small' }"), dense("z", "x", 3, "exclude { stage: 'small' }")]
    translated(path := net_file(BODY[0], *ends), stage=["small"])
    assert_names(refused("new.caffemodel", path), "'y/kernel'", "--stage")
    net = perturb()
    weights = export("out", "new.caffemodel", like=path, stage=["small"])
    assert_opencv_agrees(net, weights, net_file(BODY[0], dense("y", "x", 2)))


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        (HED[1:], {"align_crops": True}),
        (
            [data("x", 3, 2, 4), data("c", 3, 2), layer("LSTM", "recurrent_param { num_output: 2 }", "x c")],
            {"stateful": True},
        ),
        ([BODY[0], layer("BatchNorm", "batch_norm_param { scale_bias: true }")], {}),
        ([BODY[0], layer("BN", "bn_param { frozen: true }")], {}),
        ([layer("Data", "", "", "x"), dense("y", "x", 2)], {"input_shape": (3, 2, 2)}),
    ],
    ids=["aligned crops", "stateful", "NVIDIA", "PSPNet", "input shape"],
)
def test_what_opencv_cannot_run_is_translated_again_to_the_same(parts, options):
    translated(path := net_file(*([HED[0]] if options.get("align_crops") else []), *parts), **options)
    net = perturb()
    again = translated(path, "again", weights=export("out", "new.caffemodel", like=path), **options)
    assert are_equal(again.params, net.params)
