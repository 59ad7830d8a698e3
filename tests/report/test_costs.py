"""Parameters against Keras's own count; operations and memory against running the op, and closed forms."""

from pathlib import Path

import numpy as np
import pytest
import tf_keras

import nnlib
from nnlib.graph import ops
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.keras_oracle import KERASES, both, chain, saved
from tests.support.op_table import ROWS, WITHOUT_DML, model_of
from translator.caffe import reader as caffe
from translator.keras import reader as keras
from translator.report import cost_table
from translator.report.costs import compute_costs
from translator.request import Request


def read_keras(model, **options):
    return keras.read(Request(Path(saved(model)), **options))


def caffe_costs(*layers):
    return compute_costs(caffe.read(Request(Path(net_file(*layers)))))


@both
def test_parameters_are_those_that_keras_counts(k):
    layers = k.layers
    x = k.Input((4, 3))
    tokens = k.Input((4,))
    shared = chain(k, (4, 3), layers.Dense(3), layers.BatchNormalization())
    y = layers.Normalization(mean=[1, 2, 3], variance=[1, 2, 3])(layers.Rescaling([1.0, 2.0, 3.0], 1.0)(x))
    y = shared(layers.Normalization()(shared(y)))
    y = layers.Bidirectional(layers.GRU(2, return_sequences=True, trainable=False))(y)
    masked = layers.Embedding(5, 4, mask_zero=True)(tokens)  # hiding scores takes constants
    model = k.Model([x, tokens], layers.MultiHeadAttention(2, 3)(y, masked))
    translation = read_keras(model)
    costs = compute_costs(translation)
    assert costs.parameters == model.count_params() != sum(param.value.size for param in translation.params)
    assert [(row.parameters, row.layer.kind) for row in costs.layers if row.shares_params] == [
        (0, "Dense"),
        (0, "BatchNormalization"),
    ]


def test_both_of_cudnns_biases_count():
    lstm = tf_keras.src.layers.CuDNNLSTM
    model = chain(tf_keras, (4, 3), lstm(2, return_sequences=True), tf_keras.layers.Bidirectional(lstm(2)))
    assert compute_costs(read_keras(model)).parameters == model.count_params()


def test_caffe_layers_may_share_some_of_their_blobs():
    dense = 'inner_product_param { num_output: 3 } param { name: "w" }'
    costs = caffe_costs(data("x", 8, 3), layer("InnerProduct", dense), layer("InnerProduct", dense, "y", "z"))
    assert [cost_table.format_cells(row)[3] for row in costs.layers] == ["", "12", "3 + shared"]
    assert (costs.parameters, costs.weights_memory, costs.multiply_adds) == (15, 60, 18)


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        (ops.Dense(), (1, 4, 5), (3, 5)),
        (ops.Dense(axis=1), (1, 4, 5), (3, 20)),
        (ops.Conv(stride=2, dilation=(1, 2), groups=2), (1, 4, 9, 8), (6, 2, 2, 3)),
        (ops.Conv(groups=3, channels_last=True), (1, 7, 3), (6, 1, 3)),
        (ops.ConvTranspose(stride=(2, 3), groups=2), (1, 4, 3, 2), (4, 3, 3, 2)),
        (ops.ConvTranspose(stride=2, channels_last=True), (1, 2, 3, 2, 5), (5, 3, 2, 2, 1)),
        (ops.Dot(), (1, 5), (1, 5)),
        (ops.Dot((2, 1)), (1, 4, 7), (1, 7, 3)),
        (ops.Matmul(), (1, 2, 3, 4), (1, 2, 4, 5)),
        (ops.Matmul(transpose_b=True), (1, 3, 4), (1, 5, 4)),
    ],
)
def test_on_ones_a_product_sums_to_its_multiply_adds(op, a, b):
    y = getattr(nnlib, op.name)(np.ones(a), np.ones(b), **vars(op))
    assert op.multiply_adds([a, b], y.shape) == y.sum()


def test_every_op_is_counted_or_only_moves_values():
    free = set()
    for row in ROWS + WITHOUT_DML:
        node = model_of(row)[0].graph.nodes[-1]
        *operands, result = ([size or 1 for size in x.shape] for x in (*node.present, node.results[0]))
        if row.op.multiply_adds(operands, result) + row.op.other_operations(operands, result) == 0:
            free.add(row.op.name)
    moves = "check_range concat crop crop_like embedding flatten fold_steps pad reshape split strided_slice tile"
    idle = "alpha_dropout dropout gaussian_dropout gaussian_noise uniform_noise"
    idle += " random_brightness random_contrast random_crop random_flip random_rotation random_translation random_zoom"
    moves += " broadcast_like extract_patches gather unflatten_like"
    assert free == {*moves.split(), "transpose", "unfold_steps", "unpool", "upsample", *idle.split()}


def test_sequence_layers_have_their_closed_forms():
    k = KERASES["keras3"]
    steps = 7
    width = 3
    units = 5
    x = k.Input((steps, width))
    expected = {
        k.layers.SimpleRNN(units): steps * units * (width + units),
        k.layers.GRU(units): 3 * steps * units * (width + units),
        k.layers.Bidirectional(k.layers.LSTM(units)): 2 * 4 * steps * units * (width + units),
        k.layers.TimeDistributed(chain(k, (width,), k.layers.Dense(units, name="step"))): steps * width * units,
    }
    attention = k.layers.MultiHeadAttention(2, units)
    model = k.Model(x, [attention(x, x), *(own(x) for own in expected)])
    rows = [row for row in compute_costs(read_keras(model)).layers if row.multiply_adds]
    assert [row.multiply_adds for row in rows] == [2 * units * steps * (4 * width + 2 * steps), *expected.values()]
    assert (rows[-1].shapes, rows[-1].memory) == ([("7N", "5")], 4 * steps * units)


def test_resnet_50_has_its_published_multiply_adds():
    def conv(bottom, top, filters, size, stride=1):
        settings = f"num_output: {filters} kernel_size: {size} stride: {stride} pad: {size // 2}"
        text.append(layer("Convolution", f"convolution_param {{ {settings} }}", bottom, top))
        return top

    text = [data("x", 10, 3, 224, 224)]
    x = "pool"
    text.append(layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", conv("x", "stem", 64, 7, 2), x))
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            name = f"s{stage}b{block}"
            width = 64 << stage
            stride = 2 if stage and not block else 1
            y = conv(conv(conv(x, f"{name}a", width, 1, stride), f"{name}b", width, 3), f"{name}c", 4 * width, 1)
            skip = x if block else conv(x, f"{name}skip", 4 * width, 1, stride)
            text.append(layer("Eltwise", "", f"{y} {skip}", name))
            x = name
    text.append(layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", x, "mean"))
    text.append(layer("InnerProduct", "inner_product_param { num_output: 1000 }", "mean"))
    assert cost_table.format_amount(caffe_costs(*text).multiply_adds) == "3.86 G"


def test_other_operations_and_memory_of_a_small_network():
    costs = caffe_costs(
        data("x", 8, 1, 4, 4),
        layer("TanH", "", "x", "skip"),
        layer("Tile", "tile_param { tiles: 10 }", "skip", "wide"),
        layer("Convolution", "convolution_param { num_output: 1 kernel_size: 1 }", "wide", "narrow"),
        layer("Eltwise", "", "x skip narrow", "sum"),
        layer("Pooling", "pooling_param { kernel_size: 3 }", "sum"),
    )
    assert [row.other_operations for row in costs.layers] == [0, 16, 0, 0, 2 * 16, 4 * 9]
    assert [row.memory for row in costs.layers] == [64, 64, 640, 64, 64, 16]
    assert (costs.peak_memory, costs.kept_memory) == (64 + 64 + 640 + 64, 912)


def test_an_integer_takes_eight_bytes():
    k = KERASES["keras3"]
    ids = k.Input((12,), dtype="int32")
    model = read_keras(k.Model(ids, k.layers.Embedding(5, 3)(ids)))
    assert [row.memory for row in compute_costs(model).layers] == [12 * 8, 12 * 3 * 4]
    assert "8 bytes for an integer" in " ".join(cost_table.format_table(model).split())


def test_what_a_free_size_decides_is_unknown_until_it_is_given():
    k = KERASES["tf_keras"]
    x = k.Input((None, 4, 2), name="clip")
    y = k.layers.TimeDistributed(k.layers.Conv1D(3, 4))(x)
    model = k.Model(x, k.layers.Dense(5)(k.layers.GlobalAveragePooling2D()(y)))
    free = read_keras(model)
    costs = compute_costs(free)
    assert [row.multiply_adds for row in costs.layers if row.parameters] == [None, 15]
    assert (costs.multiply_adds, costs.other_operations, costs.peak_memory, costs.kept_memory) == (None,) * 4
    assert "--input-shape clip=SIZE,4,2" in cost_table.format_table(free)

    given = read_keras(model, input_shapes={"clip": (10, 4, 2)})
    assert compute_costs(given).multiply_adds == 10 * 24 + 15
    assert "?" not in cost_table.format_table(given)


def test_a_network_that_needs_several_samples_has_no_figures_for_one():
    net = net_file(data("x", 2, 3), layer("Slice", "slice_param { axis: 0 }", tops="a b"), layer("TanH", "", "a"))
    model = caffe.read(Request(Path(net)))
    assert compute_costs(model).other_operations is None
    assert "several samples" in cost_table.format_table(model)
