"""Record what an old Keras computes, for test_old_files.py. The files beside this script came from it.

    KERAS_BACKEND=theano THEANO_FLAGS=cxx=,optimizer=None python make.py

It needs Python 3.7, h5py 2, TensorFlow 1.15.5 or Theano 1.0.5, and the Keras in question; with the argument `tf` it
takes TensorFlow's own. It writes <version>-<backend>.zip, which holds for each model its architecture, weights,
inputs and outputs.
"""

import itertools
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

if sys.argv[1:] == ["tf"]:
    from tensorflow import keras
else:
    import keras
    import keras.layers
    import keras.models

L, Model, Sequential = keras.layers, keras.models.Model, keras.models.Sequential
VERSION = tuple(int(part) for part in keras.__version__.split("-")[0].split("."))
THEANO = keras.backend._BACKEND == "theano" if VERSION < (1, 1) else keras.backend.backend() == "theano"
if THEANO:
    import theano.ifelse  # noqa: F401  Keras 1 expects an older Theano, which imported this itself.


def fan_out(shape, layers):
    x = L.Input(shape)
    return Model(x, [layer(x) for layer in layers])


def keras_1_0():
    yield "batch_norm", fan_out((5,), [L.BatchNormalization(epsilon=0.01)])
    yield "conv1d", fan_out((9, 3), [L.Convolution1D(4, 2)])


def keras_1_2():
    for order, shape in ("th", (3, 7, 10)), ("tf", (7, 10, 3)):
        keras.backend.set_image_dim_ordering(order)
        deconvolved = [(None, 2, h, w) if order == "th" else (None, h, w, 2) for h, w in [(15, 22), (14, 20)]]
        layers = [
            L.Convolution2D(4, 3, 2, border_mode="same", subsample=(2, 2)),
            L.AtrousConvolution2D(4, 2, 3, atrous_rate=(2, 2), border_mode="same"),
            L.Deconvolution2D(2, 3, 4, deconvolved[0], subsample=(2, 2)),
            L.Deconvolution2D(2, 3, 3, deconvolved[1], subsample=(2, 2), border_mode="same"),
            L.MaxPooling2D((3, 2), (2, 2), border_mode="same"),
            L.AveragePooling2D((3, 4), (1, 1), border_mode="same"),
            L.UpSampling2D((2, 3)),
            L.ZeroPadding2D((1, 2, 0, 3)),
            L.Cropping2D(((1, 0), (2, 3))),
            L.BatchNormalization(axis=shape.index(3) + 1),
            L.BatchNormalization(axis=shape.index(3) + 1, mode=2),
            L.PReLU(shared_axes=[2]),
            L.GlobalAveragePooling2D(),
            L.Activation("hard_sigmoid"),
            L.Flatten(),
        ]
        if THEANO:
            layers.append(L.Convolution2D(2, 2, 3, border_mode="full"))
        else:
            layers.append(L.SeparableConvolution2D(4, 3, 2, depth_multiplier=2))
        yield "images_" + order, fan_out(shape, layers)
        yield "volumes_" + order, fan_out((3, 4, 5, 6), [L.Convolution3D(2, 2, 3, 2), L.UpSampling3D((1, 2, 3))])
    sequences = [L.Convolution1D(4, 2, border_mode="same"), L.MaxPooling1D(3, 2), L.UpSampling1D(2), L.ZeroPadding1D(2)]
    yield "sequences", fan_out((9, 3), [*sequences, L.TimeDistributedDense(2), L.ThresholdedReLU(0.3)])
    branches = [Sequential([L.Dense(4, input_dim=width, activation="tanh")]) for width in (3, 5)]
    yield "merged_sequentials", Sequential([L.Merge(branches, mode="concat"), L.Dense(2)])
    a, b = L.Input((4, 3)), L.Input((4, 3))
    merged = [L.merge([a, b], mode=mode) for mode in ("sum", "mul", "ave", "max")]
    yield "merges", Model([a, b], [*merged, L.merge([a, b], mode="dot", dot_axes=2)])


def keras_2():
    for layout, shape in ("channels_first", (3, 7, 10)), ("channels_last", (7, 10, 3)):
        keras.backend.set_image_data_format(layout)
        layers = [
            L.Conv2D(4, (3, 2), strides=2, padding="same"),
            L.Conv2D(4, (2, 3), dilation_rate=(3, 2), padding="same"),
            L.Conv2DTranspose(2, (3, 4), strides=2),
            L.Conv2DTranspose(2, (3, 5), strides=2, padding="same"),
            L.MaxPooling2D((3, 2), (2, 2), padding="same"),
            L.AveragePooling2D((5, 4), (2, 2), padding="same"),
            L.UpSampling2D((2, 3)),
            L.ZeroPadding2D(((1, 2), (0, 3))),
            L.Flatten(),
        ]
        if VERSION >= (2, 2):
            layers += [L.DepthwiseConv2D((3, 2), depth_multiplier=2), L.SeparableConv2D(4, (3, 2), padding="same")]
            layers += [L.Conv2DTranspose(2, 3, strides=2, padding="same", output_padding=(0, 1))]
            layers += [] if THEANO else [L.UpSampling2D((2, 3), interpolation="bilinear")]
        if sys.argv[1:] != ["tf"] or layout == "channels_last":  # TensorFlow's own has no such kernels for the CPU
            yield "images_" + layout, fan_out(shape, layers)
    yield (
        "sequences",
        fan_out((9, 3), [L.Conv1D(4, 3, padding="causal", dilation_rate=2), L.Conv1D(2, 4, padding="same")]),
    )
    yield "volumes", fan_out((4, 5, 6, 3), [L.Conv3D(2, (2, 3, 2), padding="same"), L.MaxPooling3D((1, 2, 3))])
    a, b, c = L.Input((4, 3)), L.Input((4, 3)), L.Input((3,))
    dots = [L.Dot(1)([a, b]), L.Dot(2, normalize=True)([a, b]), L.Dot((2, 1))([a, c]), L.Dot(1)([c, c])]
    yield "merges", Model([a, b, c], [*dots, L.Multiply()([a, c])])
    frozen = Sequential([L.Dense(3, input_shape=(3,)), L.BatchNormalization()])
    frozen.trainable = False
    inner = Sequential([L.BatchNormalization(input_shape=(3,)), frozen, L.Dense(3)])
    yield "nested", Model(c, inner(inner(c)))


def recurrent():
    """Each layer reads masked steps, at the start, in the middle and at the end."""
    tokens = L.Input((6,), dtype="int32")
    x = L.Embedding(4, 3, mask_zero=True)(tokens)
    styles = [
        {"consume_less": style} if VERSION < (2,) else {"implementation": 1 + (style == "gpu")}
        for style in ("cpu", "gpu")
    ]
    layers = [kind(2, return_sequences=True, **style) for kind in (L.LSTM, L.GRU) for style in styles]
    layers += [L.SimpleRNN(2, go_backwards=True, return_sequences=True), L.TimeDistributed(L.Dense(2))]
    layers += [L.Bidirectional(L.GRU(2, return_sequences=True)), L.Bidirectional(L.LSTM(2), merge_mode="sum")]
    layers += [L.GRU(2, reset_after=True), L.GlobalAveragePooling1D()] if VERSION >= (2, 2, 4) else []
    outputs = [layer(x) for layer in layers]
    outputs.append(L.RepeatVector(2)(L.GRU(2)(L.TimeDistributed(L.Dense(2))(outputs[0]))))
    if VERSION >= (2,):
        _, h, c = L.LSTM(2, return_state=True)(x)
        outputs.append(L.LSTM(2)(L.Embedding(4, 3)(tokens), initial_state=[h, c]))
    yield "recurrent", Model(tokens, outputs)


def rare():
    """ConvLSTM and locally connected layers in both layouts, stacked cells, and Merge's cosine."""
    window = (3, 3) if THEANO else (3, 2)
    for layout, order, shape in ("channels_first", "th", (2, 4, 5)), ("channels_last", "tf", (4, 5, 2)):
        if sys.argv[1:] == ["tf"] and order == "th":
            continue
        if VERSION < (2,):
            conv_lstm = L.ConvLSTM2D(2, *window, border_mode="same", dim_ordering=order, return_sequences=True)
            local = L.LocallyConnected2D(3, 2, 3, subsample=(2, 1), dim_ordering=order)
        else:
            conv_lstm = L.ConvLSTM2D(2, window, data_format=layout, go_backwards=True, return_sequences=True)
            local = L.LocallyConnected2D(3, (2, 3), strides=(2, 1), data_format=layout)
        yield "conv_lstm_" + order, fan_out((3, *shape), [conv_lstm])
        yield "locally_connected_" + order, fan_out(shape, [local])
    a, b = L.Input((4, 3)), L.Input((4, 3))
    outputs = [L.LocallyConnected1D(2, 2)(a), L.LocallyConnected1D(3, 3)(b)]
    if VERSION < (2, 1):
        outputs.append(L.merge([L.Flatten()(a), L.Flatten()(b)], mode="cos", dot_axes=1))
        outputs.append(L.merge([a, b], mode="cos", dot_axes=2))
    elif not THEANO:  # where the cells' arrays have the same names, and cannot be saved
        _, *states = L.RNN([L.LSTMCell(2), L.GRUCell(3)], return_state=True)(a)
        outputs += [*states, L.RNN([L.LSTMCell(2), L.GRUCell(3)])(b, initial_state=states)]
    yield "rare_sequences", Model([a, b], outputs)


def record(archive, name, model, scratch):
    rng = np.random.RandomState(0)
    # Positive throughout, so that any array can be a variance.
    model.set_weights([rng.uniform(0.1, 1, array.shape).astype("float32") for array in model.get_weights()])
    shapes = model.input_shape if isinstance(model.input_shape, list) else [model.input_shape]
    inputs = [rng.normal(size=(2, *shape[1:])).astype("float32") for shape in shapes]
    if name.startswith(("recurrent", "conv_lstm", "rare")):
        model.set_weights([rng.uniform(-1, 1, array.shape).astype("float32") for array in model.get_weights()])
    if name == "recurrent":
        inputs = [np.array([[0, 0, 1, 3, 0, 2], [2, 3, 0, 1, 0, 0]])]
    outputs = model.predict(inputs if len(inputs) > 1 else inputs[0])
    model.save_weights(str(scratch / "weights.h5"), overwrite=True)
    np.savez(str(scratch / "inputs.npz"), *inputs)
    np.savez(str(scratch / "outputs.npz"), *(outputs if isinstance(outputs, list) else [outputs]))
    archive.writestr(name + "/model.json", model.to_json())
    for file in "weights.h5", "inputs.npz", "outputs.npz":
        archive.write(str(scratch / file), name + "/" + file)


def main():
    models = keras_1_0 if VERSION < (1, 1) else keras_1_2 if VERSION < (2,) else keras_2
    path = Path(__file__).with_name(f"{keras.__version__}-{'theano' if THEANO else 'tensorflow'}.zip")
    with zipfile.ZipFile(str(path), "w", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as scratch:
        for name, model in itertools.chain(models(), *((recurrent(), rare()) if VERSION >= (1, 2) else ())):
            record(archive, name, model, Path(scratch))


if __name__ == "__main__":
    main()
