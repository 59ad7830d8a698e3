"""Seeded random networks."""

from tests.support.caffe_oracle import data, layer


def random_keras_model(k, rng):
    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    def fitting(x):
        return tuple(rng.randint(1, min(size, 3)) for size in x.shape[1:3])

    def padding():
        return rng.choice(["valid", "same"])

    def activation():
        return rng.choice(["tanh", "elu", "softsign", "swish", None])

    def merged(x):
        others = [y for y in tensors if tuple(y.shape) == tuple(x.shape)]
        return rng.choice([layers.Add, layers.Multiply, layers.Average, layers.Concatenate])()([x, rng.choice(others)])

    def shared(x):
        twice = layers.Conv2D(x.shape[-1], 2, padding="same", activation="tanh")
        return twice(twice(x))

    layers = k.layers
    steps = [
        lambda x: layers.Conv2D(rng.randint(1, 5), fitting(x), pair(1, 2), padding(), activation=activation())(x),
        lambda x: layers.Conv2DTranspose(rng.randint(1, 4), pair(1, 4), pair(1, 2), padding())(x),
        lambda x: layers.SeparableConv2D(3, fitting(x), padding=padding(), depth_multiplier=rng.randint(1, 2))(x),
        lambda x: layers.AveragePooling2D(fitting(x), pair(1, 2), padding())(x),
        lambda x: layers.UpSampling2D(pair(1, 2), interpolation=rng.choice(["nearest", "bilinear"]))(x),
        lambda x: layers.ZeroPadding2D((pair(0, 2), pair(0, 1)))(x),
        lambda x: layers.Dense(rng.randint(1, 5), activation())(x),
        lambda x: layers.BatchNormalization()(x),
        lambda x: layers.Permute(rng.sample([1, 2, 3], 3))(x),
        lambda x: layers.Dropout(0.3)(x),
        merged,
        merged,
        shared,
    ]
    source = k.Input(rng.sample(range(3, 9), 3))
    tensors = [layers.MaxPooling2D(fitting(source), pair(1, 2), padding())(source)]
    for _ in range(rng.randint(4, 8)):
        tensors.append(rng.choice(steps)(rng.choice(tensors[-2:])))
    return k.Model(source, [tensors[-1], layers.Flatten()(tensors[-2])])


def random_caffe_layer(rng, bottom, top):
    """Every window is padded enough to fit an input of any size."""
    window, stride = rng.randint(2, 3), rng.randint(1, 2)
    geometry = f"kernel_size: {window} stride: {stride}"
    kind, settings = rng.choice(
        [
            ("Convolution", f"convolution_param {{ num_output: {rng.randint(2, 5)} {geometry} pad: {window // 2} }}"),
            ("Deconvolution", f"convolution_param {{ num_output: {rng.randint(2, 4)} {geometry} }}"),
            ("Pooling", f"pooling_param {{ pool: AVE {geometry} pad: {rng.randint(1, window - 1)} }}"),
            ("LRN", "lrn_param { local_size: 3 alpha: 1 }"),
            ("BatchNorm", ""),
            ("Scale", "scale_param { bias_term: true }"),
            ("PReLU", ""),
            ("TanH", ""),
            ("Softmax", ""),
            ("Concat", ""),
            ("Eltwise", "eltwise_param { operation: PROD }"),
        ]
    )
    if kind in ("Concat", "Eltwise"):
        return layer("Sigmoid", "", bottom, f"{top}_side") + layer(kind, settings, f"{bottom} {top}_side", top)
    return layer(kind, settings, bottom, top)


def random_caffe_net(rng):
    first = layer(
        "Pooling", f"pooling_param {{ pool: MAX kernel_size: 3 stride: 2 pad: {rng.randint(0, 2)} }}", "x", "h0"
    )
    rest = [random_caffe_layer(rng, f"h{i}", f"h{i + 1}") for i in range(rng.randint(3, 7))]
    return [data("x", 2, *rng.sample(range(4, 12), 3)), first, *rest]
