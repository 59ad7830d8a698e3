"""Layers and settings that OpenCV lacks, against their definitions in NumPy; gradients against central differences."""

import numpy as np
import pytest

from tests.support.caffe_oracle import (
    assert_differentiates,
    data,
    layer,
    net_file,
    opencv,
    random_blobs,
    weights_file,
)
from tests.support.compare import as_list, assert_close, normal, translated
from translator import translate

X = normal((2, 4, 7, 6))
IMAGE = data("x", *X.shape)
SPATIAL, BATCHWISE = (2, 3), (0, 2, 3)


def load_with_random_weights(*parts):
    """Return the net with random weights, and the blobs of its layer y."""
    path = net_file(*parts)
    blobs = random_blobs(path)
    return translated(path, weights=weights_file(blobs or {"nothing": []})), blobs.get("y", [])


def pool(x, reduce, window, stride, counts, pad=(0, 0), fill=0.0):
    x = np.pad(x, [(0, 0), (0, 0), *((margin, margin) for margin in pad)], constant_values=fill)
    y = np.empty((*x.shape[:2], *counts))
    for i, j in np.ndindex(counts):
        top, left = i * stride[0], j * stride[1]
        y[..., i, j] = reduce(x[..., top : top + window[0], left : left + window[1]], SPATIAL)
    return y


def pyramid_pool(x, reduce, fill):
    levels = [reduce(x, SPATIAL), pool(x, reduce, (4, 3), (4, 3), (2, 2), (1, 0), fill)]
    levels.append(pool(x, reduce, (2, 2), (2, 2), (4, 4), (1, 1), fill))
    return np.concatenate([level.reshape(len(x), -1) for level in levels], axis=1)


def interpolate(x, *sizes):
    for axis, new in zip(SPATIAL, sizes, strict=True):
        x = np.apply_along_axis(
            lambda line, n: np.interp(np.linspace(0, len(line) - 1, n), range(len(line)), line), axis, x, new
        )
    return x


def depthwise(x, kernel, bias):
    taps = (x[..., i : i + 6, j : j + 5] * kernel[:, :, i, j, None] for i, j in np.ndindex(2, 2))
    return sum(taps) + per_channel(bias)


def per_channel(vector):
    return vector.reshape(-1, 1, 1)


def top_k(x, count, axis):
    """Return the indices and the values."""
    return np.argsort(-x, axis).take(range(count), axis), -np.sort(-x, axis).take(range(count), axis)


def standardize(x):
    return (x - x.mean(BATCHWISE, keepdims=True)) / x.std(BATCHWISE, keepdims=True)


ROWS = [
    ("Log", "log_param { base: 10 scale: 0.5 shift: 4 }", lambda x: np.log10(4 + x / 2)),
    ("Threshold", "threshold_param { threshold: 0.25 }", lambda x: x > 0.25),
    ("Clip", "clip_param { min: -0.5 max: 1 }", lambda x: x.clip(-0.5, 1)),
    ("Swish", "swish_param { beta: 2.5 }", lambda x: x / (1 + np.exp(-2.5 * x))),
    ("ReLU6", "relu6_param { negative_slope: 0.1 }", lambda x: np.maximum(x, 0.1 * x)),
    ("Tile", "tile_param { axis: 2 tiles: 3 }", lambda x: np.concatenate([x] * 3, axis=2)),
    ("Permute", "permute_param { order: 0 order: 3 }", lambda x: x.transpose(0, 3, 1, 2)),
    ("Reduction", "", np.sum),
    ("Reduction", "reduction_param { operation: ASUM axis: 1 coeff: -2 }", lambda x: -2 * abs(x).sum((1, 2, 3))),
    ("Reduction", "reduction_param { operation: SUMSQ axis: 2 }", lambda x: (x * x).sum(SPATIAL)),
    ("Reduction", "reduction_param { operation: MEAN axis: -1 }", lambda x: x.mean(3)),
    (
        "MVN",
        "mvn_param { eps: 0.5 }",
        lambda x: (x - x.mean(SPATIAL, keepdims=True)) / (x.std(SPATIAL, keepdims=True) + 0.5),
    ),
    ("Normalize", "", lambda x, scale: scale * x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True))),
    ("ArgMax", "", lambda x: x.reshape(2, -1).argmax(1).reshape(2, 1, 1, 1)),
    ("ArgMax", "argmax_param { axis: 1 top_k: 2 }", lambda x: top_k(x, 2, 1)[0]),
    ("ArgMax", "argmax_param { axis: 2 out_max_val: true }", lambda x: x.max(2, keepdims=True)),
    ("ArgMax", "argmax_param { axis: 1 top_k: 3 out_max_val: true }", lambda x: top_k(x, 3, 1)[1]),
    (
        "ArgMax",
        "argmax_param { top_k: 3 out_max_val: true }",
        lambda x: np.stack(top_k(x.reshape(2, -1), 3, 1), axis=1)[..., None],
    ),
    ("SPP", "spp_param { pyramid_height: 1 }", lambda x: x.max(SPATIAL, keepdims=True)),
    ("SPP", "spp_param { pyramid_height: 3 }", lambda x: pyramid_pool(x, np.max, -np.inf)),
    ("SPP", "spp_param { pyramid_height: 3 pool: AVE }", lambda x: pyramid_pool(x, np.mean, 0)),
    (
        "Pooling",
        "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }",
        lambda x: pool(x, np.max, (2, 2), (2, 2), (3, 3)),
    ),
    (
        "Padding",
        "padding_param { top_pad: 1 left_pad: 2 right_pad: 3 }",
        lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 3)]),
    ),
    ("Interp", "interp_param { shrink_factor: 2 }", lambda x: interpolate(x, 4, 3)),
    (
        "Interp",
        "interp_param { shrink_factor: 2 zoom_factor: 3 pad_beg: -1 pad_end: -2 }",
        lambda x: interpolate(x[..., 1:-2, 1:-2], 4, 4),
    ),
    ("ConvolutionDepthwise", "convolution_param { kernel_size: 2 }", depthwise),
    ("DepthwiseConvolution", "convolution_param { num_output: 4 group: 4 kernel_size: 2 }", depthwise),
    ("BN", "bn_param { bn_mode: INFERENCE }", lambda x, scale, shift: x * per_channel(scale) + per_channel(shift)),
    (
        "BN",
        "bn_param { scale_filler { } }",
        lambda x, scale, shift: standardize(x) * per_channel(scale) + per_channel(shift),
    ),
    (
        "BN",
        "bn_param { eps: 0.25 }",
        lambda x, scale, shift, mean, variance: (
            (x - per_channel(mean)) * per_channel(scale / (variance + 0.25) ** 0.5) + per_channel(shift)
        ),
    ),
]


@pytest.mark.parametrize(("kind", "settings", "definition"), ROWS, ids=[f"{row[0]} {row[1]}" for row in ROWS])
def test_layer(kind, settings, definition):
    net, blobs = load_with_random_weights(IMAGE, layer(kind, settings))
    assert_close(net.predict(X), np.asarray(definition(X.astype(float), *blobs), float))
    assert_differentiates(net, X)


@pytest.mark.parametrize("shape", [(2, 4), (2, 4, 1, 1)])
def test_axpy(shape):
    """OpenCV has the layer, but scales the third bottom where SENet's scales the second."""
    a = normal(shape, 1)
    y = normal(X.shape, 2)
    net, _ = load_with_random_weights(data("a", *shape), IMAGE, data("t", *X.shape), layer("Axpy", bottoms="a x t"))
    assert_close(net.predict(a, X, y), a.reshape(2, 4, 1, 1) * X + y)
    assert_differentiates(net, a, X, y)


def test_embed():
    net, (table, bias) = load_with_random_weights(
        data("x", 2, 3), layer("Embed", "embed_param { input_dim: 5 num_output: 4 }")
    )
    indices = np.array([[0, 4, 4], [2, 0, 1]])
    assert_close(net.predict(indices), table[indices] + bias)
    assert set(assert_differentiates(net, indices, whole=[True])) == {"y/kernel", "y/bias"}


def test_arg_max_takes_the_last_of_equals_and_is_not_spoiled_by_infinity():
    net, _ = load_with_random_weights(data("x", 1, 4), layer("ArgMax", "argmax_param { top_k: 2 out_max_val: true }"))
    assert net.predict([[3, -np.inf, 3, 1]]).tolist() == [[[2, 0], [3, 3]]]


def test_mvn_has_a_finite_gradient_on_a_constant_channel():
    net, _ = load_with_random_weights(IMAGE, layer("MVN", "mvn_param { eps: 0.5 }"))
    assert_close(net.gradients([0 * X], [X])[0][0], (X - X.mean(SPATIAL, keepdims=True)) / 0.5)


@pytest.mark.parametrize("count", [2, 4])
def test_the_stored_blobs_tell_which_bn_it_is(count):
    blobs = [np.full((1, 4, 1, 1), value) for value in (3, 1, 2, 4)[:count]]
    net = translated(net_file(IMAGE, layer("BN")), weights=weights_file({"y": blobs}))
    assert_close(net.predict(X), 3 * (standardize(X) if count == 2 else (X - 2) / 2) + 1)


@pytest.mark.parametrize("frozen", [False, True])
def test_training_moves_pspnets_bn_unless_it_is_frozen(frozen):
    text = layer("BN", f"bn_param {{ momentum: 0.75 frozen: {str(frozen).lower()} }}") + layer("Bias", "", "y", "z")
    net, (scale, _, mean, variance) = load_with_random_weights(IMAGE, text)
    net.fit(X, 0 * X, loss="mean_squared_error", optimizer="sgd", epochs=1, batch_size=2, verbose=False)
    share = 0 if frozen else 0.25
    assert_close(net.params["y/moving_mean"], mean + share * (X.mean(BATCHWISE) - mean))
    assert_close(net.params["y/moving_variance"], variance + share * (X.var(BATCHWISE) - variance))
    assert np.array_equal(net.params["y/scale"], scale) == frozen


def unpooling_layers(pooling, settings):
    pooling_layer = layer("Pooling", f"pooling_param {{ {pooling} }}", tops="p mask")
    return pooling_layer + layer("Upsample", f"upsample_param {{ {settings} }}", "p mask")


@pytest.mark.parametrize(
    ("pooling", "settings"),
    [
        ("kernel_size: 2 stride: 2", "scale: 2 pad_out_h: true"),
        ("kernel_size: 3 stride: 2", "upsample_h: 7 upsample_w: 6"),
        ("global_pooling: true", "scale_h: 7 scale_w: 6"),
    ],
)
def test_unpooling_puts_each_maximum_back(pooling, settings):
    maxima = load_with_random_weights(IMAGE, layer("Pooling", f"pooling_param {{ {pooling} }}"))[0].predict(X)
    net, _ = load_with_random_weights(IMAGE, unpooling_layers(pooling, settings))
    assert_close(net.predict(X), X * np.isin(X, maxima), 0)
    if "kernel_size: 3" not in pooling:  # where windows overlap, SegNet's gradient is not the derivative
        assert_differentiates(net, X)


def test_unpooling_is_opencvs_max_unpool():
    x = X[:1, :, :6].round()  # with ties
    pooling = "kernel_size: 2 stride: 2"
    sizes = " ".join(
        f"pool_{name}_{axis}: {size}" for name, size in [("k", 2), ("stride", 2), ("pad", 0)] for axis in "hw"
    )
    pooling_layer = layer("Pooling", f"pooling_param {{ {pooling} }}", tops="p mask")
    theirs = net_file(data("x", *x.shape), pooling_layer, layer("MaxUnpool", f"unpool_param {{ {sizes} }}", "p mask"))
    (want,) = opencv(theirs, weights_file({"nothing": []}), {"x": x}, ["y"])
    assert_close(load_with_random_weights(data("x", *x.shape), unpooling_layers(pooling, ""))[0].predict(x), want, 0)


@pytest.mark.parametrize(
    "text",
    [
        layer("SPP", "spp_param { pyramid_height: 2 }"),
        layer("Interp", "interp_param { zoom_factor: 2 }"),
        layer("Interp", bottoms="x x"),
        layer("ArgMax", "argmax_param { top_k: 2 out_max_val: true }"),
        unpooling_layers("kernel_size: 2 stride: 2", "upsample_h: 7 upsample_w: 6"),
    ],
    ids=["spp", "zoom", "interp like", "arg max", "unpooling"],
)
def test_a_layer_that_is_built_for_one_size_refuses_others(text):
    assert "this input size alone" in translate(net_file(IMAGE, text), "first", target="python").summary
    with pytest.raises(ValueError, match=r"must have shape \(N, 4, 7, 6\)"):
        translated("net.prototxt").predict(X[..., :5])


def test_interp_to_a_stated_size_takes_any_input():
    net, _ = load_with_random_weights(IMAGE, layer("Interp", "interp_param { height: 3 width: 9 }"))
    assert_close(net.predict(X[..., :5]), interpolate(X[..., :5], 3, 9))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def run_recurrent(kind, blobs, x, flags, static, states):
    """Return the outputs and the last states."""
    kernel, bias, *blobs = blobs
    constant = bias
    if static is not None:
        static_kernel = blobs.pop(0)
        constant = bias + static.reshape(len(static), -1) @ static_kernel.T
    outputs = []
    for step, flag in zip(x.reshape(*flags.shape, -1), flags, strict=True):
        h, *c = (state * flag[:, None] for state in states)
        gates = step @ kernel.T + constant + h @ blobs[0].T
        if kind == "LSTM":
            i, f, o, g = np.split(gates, 4, axis=-1)
            cell = sigmoid(f) * c[0] + sigmoid(i) * np.tanh(g)
            states = [sigmoid(o) * np.tanh(cell), cell]
            outputs.append(states[0])
        else:
            states = [np.tanh(gates)]
            outputs.append(np.tanh(states[0] @ blobs[1].T + blobs[2]))
    return np.concatenate(outputs), *states


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("exposed", [False, True])
def test_recurrent(kind, static, exposed):
    states = ["h", "c"] if kind == "LSTM" else ["h"]
    initial = {
        name: normal((1, 2, 3), i) if exposed else np.zeros((1, 2, 3), "float32") for i, name in enumerate(states)
    }
    inputs = {"x": normal((4, 2, 5, 2)), "flags": np.array([[1, 0], [1, 1], [0, 1], [1, 1]])}
    tops = "y"
    if static:
        inputs["static"] = normal((2, 3, 2))
    if exposed:
        inputs |= initial
        tops += "".join(f" z{i}" for i in range(len(states)))
    settings = f"recurrent_param {{ num_output: 3 expose_hidden: {str(exposed).lower()} }}"
    declarations = [data(name, *value.shape) for name, value in inputs.items()]
    net, blobs = load_with_random_weights(*declarations, layer(kind, settings, " ".join(inputs), tops))
    wanted = run_recurrent(kind, blobs, inputs["x"], inputs["flags"], inputs.get("static"), initial.values())
    for got, want in zip(as_list(net.predict(*inputs.values())), wanted if exposed else wanted[:1], strict=True):
        assert_close(got, want)
    grads = assert_differentiates(net, *inputs.values(), whole=[name == "flags" for name in inputs])
    assert len(grads) == len(blobs)


def test_a_state_that_caffe_would_keep_between_calls_is_warned_of():
    text = layer("LSTM", "recurrent_param { num_output: 3 }", "x flags")
    (warning,) = translate(net_file(data("x", 4, 2, 5), data("flags", 4, 2), text), target="python").warnings
    assert "'y' starts each call from a state of zeros" in warning
