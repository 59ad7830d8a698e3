"""For each rewrite, models in which it fires, and models in which it must decline for a reason."""

from tests.support.caffe_oracle import data, layer
from tests.support.keras_oracle import keras

L = keras.layers
IMAGE = (6, 7, 4)


def network(function, shape=IMAGE):
    return lambda: keras.Model(x := keras.Input(shape), function(x))


def layers(*steps, shape=IMAGE):
    """Each step makes a layer."""
    return lambda: keras.Sequential([keras.Input(shape), *(step() for step in steps)])


def with_another_reader(first, second):
    return network(lambda x: [second()(y := first()(x)), L.Activation("tanh")(y)])


def conv(**options):
    return lambda: L.Conv2D(4, 3, **{"padding": "same"} | options)


def dense():
    return L.Dense(4)


def norm(**options):
    return lambda: L.BatchNormalization(**options)


def relu(**options):
    return lambda: L.ReLU(**options)


def pad(padding=1):
    return lambda: L.ZeroPadding2D(padding)


def shared_kernel(x):
    twice = conv()()
    return L.BatchNormalization()(twice(L.Activation("tanh")(twice(x))))


def shared_norm(x):
    twice = L.BatchNormalization()
    return twice(conv()()(twice(conv()()(x))))


def shared_residual(x):
    twice = conv()()
    return L.ReLU()(L.Add()([twice(y := L.ReLU()(twice(x))), y]))


def activation(name):
    return lambda: L.Activation(name)


def hard_swish(x):
    return L.Multiply()([x, L.Rescaling(1 / 6)(L.ReLU(6)(L.Rescaling(1, 3)(x)))])


def dense_block(x, order=1, axis=-1):
    """Each concatenation extends the one before, at its end or at its start."""
    for _ in range(3):
        y = L.Activation("tanh")(L.BatchNormalization(axis)(x))
        x = L.Concatenate(axis)([x, conv()()(y) if axis == -1 else y][::order])
    return x


def forked_concatenation(x):
    both = L.Concatenate()([x, conv()()(x)])
    return [L.Concatenate()([both, conv()()(both)]), L.Concatenate()([both, x, both]), both]


X = data("x", 2, 4, 6, 7)
CONV = layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 pad: 1 }")
DECONV = layer("Deconvolution", "convolution_param { num_output: 6 kernel_size: 2 group: 2 bias_term: false }")
PRODUCT = layer("InnerProduct", "inner_product_param { num_output: 5 }")
NORM = layer("BatchNorm", "", "y", "z")
SCALE = layer("Scale", "scale_param { bias_term: true }", "y", "z")
TANH = layer("TanH", "", "y", "other")

FOLD, SCALING, RESIDUAL = "fold batch norm", "fold scale or bias", "fuse a residual sum"
RELU, POOLING, PADDING, IDENTITY = "fuse ReLU", "fuse ReLU with max pooling", "merge padding", "drop an identity"
ACTIVATION, CHAIN = "fuse an activation", "chain element-wise layers"
PRECOMPUTING, IN_PLACE = "precompute batch norm", "concatenate in place"

# A model is a function that builds it in Keras, or the parts of a Caffe net.
FIRING = [
    (FOLD, layers(conv(), norm())),
    (FOLD, layers(conv(use_bias=False, groups=2, strides=2), norm(center=False, scale=False, epsilon=0.3))),
    (FOLD, layers(lambda: L.DepthwiseConv2D(3, depth_multiplier=2), norm())),
    (FOLD, layers(lambda: L.Conv2DTranspose(3, 2, 2), norm())),
    (FOLD, layers(lambda: L.Conv1D(3, 2), norm(), norm(), shape=(5, 2))),
    (FOLD, layers(dense, norm())),
    (FOLD, [X, CONV, NORM]),
    (SCALING, [X, CONV, NORM, layer("Scale", "scale_param { bias_term: true }", "z", "w")]),
    (SCALING, [X, DECONV, SCALE]),
    (SCALING, [X, PRODUCT, layer("Scale", "", "y", "z")]),
    (RESIDUAL, network(lambda x: L.ReLU()(L.Add()([x, L.BatchNormalization()(conv()()(x))])))),
    (RESIDUAL, network(lambda x: L.Add()([dense()(x), dense()(x)]))),
    (RESIDUAL, network(lambda x: L.Add()([L.DepthwiseConv2D(3, padding="same")(x), x]))),
    (RESIDUAL, network(shared_residual)),
    (RESIDUAL, [X, CONV, layer("Eltwise", "", "x y", "z")]),
    (RELU, layers(conv(activation="relu"))),
    (RELU, layers(dense, relu(max_value=0.5, negative_slope=0.1))),
    (RELU, network(shared_residual)),
    (RELU, [X, CONV, layer("ReLU", "relu_param { negative_slope: 0.3 }", "y", "z")]),
    (POOLING, layers(relu(max_value=1, negative_slope=0.2), lambda: L.MaxPooling2D(3, 2, "same"))),
    (POOLING, layers(L.MaxPooling2D, relu())),
    (PADDING, layers(pad(((0, 3), (2, 1))), conv(padding="valid", strides=2))),
    (PADDING, layers(pad(), lambda: L.AveragePooling2D(3, 2))),
    (PADDING, layers(relu(), pad(), lambda: L.MaxPooling2D(3, 2))),
    (IDENTITY, layers(lambda: L.Dropout(0.5), dense)),
    (IDENTITY, layers(dense, pad(0), lambda: L.UpSampling2D(1), lambda: L.Permute((1, 2, 3)))),
    (IDENTITY, layers(lambda: L.Rescaling(1), lambda: L.MaxPooling2D(1), lambda: L.Cropping2D(0))),
    (ACTIVATION, layers(conv(activation="swish"))),
    (ACTIVATION, layers(conv(), norm(), relu(threshold=0.3))),
    (ACTIVATION, layers(dense, relu(max_value=1), activation("gelu"), activation("sigmoid"))),
    (ACTIVATION, network(lambda x: hard_swish(L.DepthwiseConv2D(5, padding="same")(x)))),
    (ACTIVATION, network(lambda x: L.ELU(0.5)(L.Add()([L.DepthwiseConv2D(3, padding="same")(x), x])))),
    (ACTIVATION, network(lambda x: L.ELU()(L.Add()([dense()(x), x])))),
    (ACTIVATION, [X, CONV, TANH]),
    (CHAIN, layers(norm(), relu())),
    (CHAIN, layers(norm(axis=1, center=False, scale=False), L.PReLU, activation("softplus"))),
    (CHAIN, network(hard_swish)),
    (CHAIN, network(lambda x: L.Maximum()([L.Subtract()([L.ELU()(x), x]), L.Conv2D(1, 1)(x)]))),
    (CHAIN, layers(*[activation("tanh")] * 30)),
    (CHAIN, [X, layer("TanH"), NORM, layer("Scale", "scale_param { bias_term: true }", "z", "w")]),
    (PRECOMPUTING, layers(conv(activation="relu"), norm())),
    (PRECOMPUTING, network(shared_norm)),
    (IN_PLACE, network(dense_block)),
    (IN_PLACE, network(lambda x: dense_block(x, order=-1))),
    (IN_PLACE, network(lambda x: dense_block(x, axis=1))),
    (IN_PLACE, network(forked_concatenation)),
]

DECLINING = [
    (FOLD, "another reader", with_another_reader(conv(), norm())),
    (FOLD, "another reader", network(lambda x: [y := conv()()(x), L.BatchNormalization()(y)])),
    (FOLD, "another reader", network(lambda x: [L.BatchNormalization()(L.Dropout(0.5)(y := conv()()(x))), y])),
    (FOLD, "is shared", network(shared_kernel)),
    (FOLD, "is shared", network(shared_norm)),
    (FOLD, "each channel", layers(conv(), norm(axis=1), shape=(4, 4, 4))),
    (SCALING, "another reader", [X, CONV, TANH, layer("Scale", "", "y", "z")]),
    (SCALING, "each channel", [X, CONV, layer("Scale", "scale_param { axis: 2 }", "y", "z")]),
    (RESIDUAL, "another reader", network(lambda x: [L.Add()([x, y := conv()()(x)]), y])),
    (RESIDUAL, "sum of two", network(lambda x: L.Add()([x, conv()()(x), x]))),
    (RESIDUAL, "sum of two", [X, CONV, layer("Eltwise", "eltwise_param { coeff: 1 coeff: -2 }", "x y", "z")]),
    (RESIDUAL, "broadcasts", network(lambda x: L.Add()([x, L.Conv2D(1, 1)(x)]))),
    (RELU, "another reader", with_another_reader(conv(), relu())),
    (RELU, "threshold", layers(conv(), relu(threshold=0.3))),
    (POOLING, "another reader", with_another_reader(relu(), L.MaxPooling2D)),
    (POOLING, "threshold", layers(relu(threshold=0.5), L.MaxPooling2D)),
    (PADDING, "another reader", with_another_reader(pad(), conv(padding="valid"))),
    (PADDING, "a zero could win", layers(pad(), lambda: L.MaxPooling2D(3, 2))),
    (PADDING, "a zero could win", layers(relu(negative_slope=0.1), pad(), lambda: L.MaxPooling2D(3, 2))),
    (PADDING, "nothing but padding", layers(relu(), pad(2), L.MaxPooling2D)),
    (PADDING, "the input's size", layers(pad(), conv(strides=2))),
]
