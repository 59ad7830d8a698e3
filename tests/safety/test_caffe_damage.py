"""Damaged Caffe files end in a translation or a refusal, never in another exception."""

import random
from pathlib import Path

import pytest

from tests.support import caffe_damage
from tests.support.caffe_oracle import data, hdf5_weights, layer, mean_file, net_file, random_blobs, v0, weights_file
from tests.support.compare import assert_names, normal, refusal, slow_after
from translator import translate
from translator.common import limits

IMAGE = data("x", 2, 4, 6, 6)
OLD_INPUT = 'input: "x" input_dim: 2 input_dim: 4 input_dim: 6 input_dim: 6\n'
FILLED = "num_output: 4 weight_filler { type: 'xavier' }"


def step(kind, field="", settings="", bottoms="x", tops="x"):
    return layer(kind, f"{field}_param {{ {settings} }}" if field else "", bottoms, tops, name=kind.lower())


NETS = {
    "training": [
        layer("Data", "transform_param { crop_size: 6 mean_file: 'mean' } data_param { batch_size: 2 }", "", "x label"),
        layer("Convolution", f"param {{ name: 'w' lr_mult: 2 }} convolution_param {{ {FILLED} kernel_size: 3 }}"),
        step("BatchNorm", "batch_norm", "eps: 0.1", "y"),
        step("Scale", "scale", "bias_term: true"),
        layer("Dropout", "include { phase: TRAIN } dropout_param { dropout_ratio: 0.2 }", "x", "x"),
        step("InnerProduct", "inner_product", FILLED, tops="fc"),
        step("SoftmaxWithLoss", "loss", "ignore_label: 1", "fc label", "loss"),
        step("Accuracy", "accuracy", "top_k: 2", "fc label", "top"),
    ],
    "windows": [
        IMAGE,
        step("Deconvolution", "convolution", f"{FILLED} kernel_size: 2 stride: 2 group: 2"),
        step("LRN", "lrn", "local_size: 3"),
        step("Pooling", "pooling", "kernel_size: 2 stride: 2", tops="p mask"),
        step("Upsample", "upsample", "scale: 2", "p mask"),
        step("Interp", "interp", "shrink_factor: 2"),
        step("Padding", "padding", "top_pad: 1"),
        step("SPP", "spp", "pyramid_height: 2"),
    ],
    "shapes": [
        IMAGE,
        step("Slice", "slice", "axis: 2 slice_point: 2", tops="a b"),
        step("Crop", "crop", "offset: [1, 0]", "b a", "b"),
        step("Concat", "concat", "axis: 1", "a b"),
        step("ShuffleChannel", "shuffle_channel", "group: 2"),
        step("Permute", "permute", "order: [0, 2]"),
        step("Tile", "tile", "tiles: 2"),
        step("Reshape", "reshape", "shape { dim: [2, -1, 0] }"),
        step("Flatten", "flatten", "end_axis: 1"),
    ],
    "values": [
        IMAGE,
        step("PReLU", "prelu", "channel_shared: false", tops="a"),
        step("Eltwise", "eltwise", "coeff: [1, 2]", "x a"),
        step("BN", "bn", "frozen: true"),
        step("Exp", "exp", "base: 2"),
        step("MVN", "mvn", "eps: 0.1"),
        step("Normalize", "norm", "channel_shared: false"),
        step("Reduction", "reduction", "axis: 3"),
        step("ArgMax", "argmax", "top_k: 2 out_max_val: true"),
    ],
    "sequences": [
        data("words", 3, 2) + data("flags", 3, 2) + data("target", 3, 2, 4),
        step("Embed", "embed", f"{FILLED} input_dim: 5", "words"),
        step("LSTM", "recurrent", FILLED, "x flags"),
        step("RNN", "recurrent", FILLED, "x flags"),
        step("EuclideanLoss", bottoms="x target", tops="loss"),
    ],
    "detections": [
        data("x", 1, 1, 2, 2) + data("shifts", 1, 48) + data("scores", 1, 24),
        step("PriorBox", "prior_box", "min_size: 1 aspect_ratio: 2 variance: 0.1", "x x", "priors"),
        step("DetectionOutput", "detection_output", "num_classes: 2 nms_param { top_k: 5 }", "shifts scores priors"),
    ],
    "v1": [
        OLD_INPUT + 'input: "label" input_dim: [2, 1, 1, 1]',
        f"layers {{ name: 'f' type: INNER_PRODUCT bottom: 'x' top: 'f' blobs_lr: 1 inner_product_param {{{FILLED}}} }}",
        "layers { name: 'loss' type: HINGE_LOSS bottom: 'f' bottom: 'label' top: 'loss' loss_weight: 2 }",
    ],
    "v0": [
        OLD_INPUT + v0("padding", "pad: 1", top="p") + v0("conv", f"{FILLED} kernelsize: 3 blobs_lr: 1", "p", "c"),
        v0("pool", "pool: AVE kernelsize: 2", "c"),
    ],
}
SOLVER = """net: "net.prototxt" base_lr: 0.1 lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 5] momentum: 0.9
weight_decay: 0.01 max_iter: 9 iter_size: 2 clip_gradients: 3 test_state { stage: "a" } weights: "weights.caffemodel"
"""
SEEDS = slow_after(1, range(10))


@pytest.fixture(autouse=True)
def _small_budget_and_a_mean(monkeypatch):
    monkeypatch.setattr(limits, "PARAMETER_VALUES", 10**6)
    mean_file(normal((4, 7, 7)), "mean")


def assert_survives(path, damage, seed, rounds, target="python", start=None):
    """Damage `path` afresh in each round. Both ends must occur, or the damage is too mild or too harsh to tell."""
    whole = Path(path).read_bytes()
    rng = random.Random(seed)
    ends = set()
    assert caffe_damage.outcome(start or path, target=target)
    for _ in range(rounds):
        Path(path).write_bytes(damage(whole, rng))
        ends.add(caffe_damage.outcome(start or path, target=target) is None)
    assert ends == {False, True}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("parts", NETS.values(), ids=NETS)
def test_a_net(parts, seed):
    def damage(whole, rng):
        return caffe_damage.damaged_text(whole, "NetParameter", rng)

    assert_survives(net_file(*parts), damage, seed, 20, "all" if seed else "python")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_solver(seed):
    def damage(whole, rng):
        return caffe_damage.damaged_text(whole, "SolverParameter", rng)

    weights_file(random_blobs(net_file(*NETS["v1"])))
    assert_survives(net_file(SOLVER, path="solver.prototxt"), damage, seed, 40)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("v1", [False, True])
def test_binary_weights(v1, seed):
    path = weights_file(random_blobs(net_file(*NETS["training"])), "net.caffemodel", v1)
    assert_survives(path, caffe_damage.damaged_weights, seed, 20, start="net.prototxt")


@pytest.mark.parametrize("seed", SEEDS)
def test_hdf5_weights(seed):
    def damage(whole, rng):
        Path(path).write_bytes(whole)
        caffe_damage.damage_hdf5(path, rng)
        return Path(path).read_bytes()[: rng.randrange(5 * len(whole))]

    path = hdf5_weights(random_blobs(net_file(*NETS["training"])), "net.caffemodel.h5")
    assert_survives(path, damage, seed, 25, start="net.prototxt")


def test_no_truncation_of_a_caffemodel_passes_in_silence():
    net_file(data("x", 1, 1), *(layer("Bias", "", "x", "x", name) for name in "abc"))
    path = Path(weights_file({name: [normal(1)] for name in "abc"}, "net.caffemodel"))
    whole = path.read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        if length % (len(whole) // 3):
            assert "truncated" in refusal("net.prototxt")
        else:
            result = translate("net.prototxt", force=True, target="python")
            assert_names(result.warnings[0], "'c'", "truncated")
            assert "NOT trained" in result.summary
