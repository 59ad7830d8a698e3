"""Models of Keras's rarer layers, which the tests of several engines share."""

from tests.support.compare import normal
from tests.support.keras_oracle import chain, fan_out, keras, tf_keras


def convolutional(k, steps=None):
    layers, line, clip, scan = k.layers, k.Input((steps, 6, 2)), k.Input((2, 5, 4, 2)), k.Input((2, 3, 2, 3, 1))
    y, h, c = layers.ConvLSTM2D(2, (3, 2), padding="same", return_sequences=True, return_state=True)(clip)
    results = [
        layers.ConvLSTM1D(2, 3, dilation_rate=2, go_backwards=True, return_sequences=True)(line),
        layers.ConvLSTM2D(2, 1, activation="relu", recurrent_activation="sigmoid")(y, initial_state=[h, c]),
        layers.Bidirectional(layers.ConvLSTM2D(1, 2, strides=(2, 1), use_bias=False, return_sequences=True))(clip),
        layers.ConvLSTM3D(2, (2, 1, 3), padding="same", dropout=0.2, recurrent_dropout=0.2)(scan),
    ]
    return fan_out(k, [line, clip, scan], results)


def convolutional_with_channels_first():
    layers, x = keras.layers, keras.Input((2, 2, 4, 3))
    options = {"padding": "same", "data_format": "channels_first", "return_sequences": True}
    y, h, c = layers.ConvLSTM2D(2, (2, 3), return_state=True, **options)(x)
    again = layers.ConvLSTM2D(2, 2, activation="softmax", **options)(y, initial_state=[h, c])
    return keras.Model(x, [h, again, layers.Bidirectional(layers.ConvLSTM2D(1, 1, **options))(x)])


def stacked(k):
    layers, x = k.layers, k.Input((3, 2))
    masked = layers.Masking()(x)

    def cells():
        return [layers.LSTMCell(2), layers.GRUCell(3, use_bias=False), layers.LSTMCell(2, "relu")]

    y, *states = layers.RNN(cells(), return_sequences=True, return_state=True, go_backwards=True)(masked)
    same_size = [layers.SimpleRNNCell(2), layers.SimpleRNNCell(2)]
    results = [
        layers.RNN(cells())(x, initial_state=states),
        layers.Bidirectional(layers.RNN(same_size, return_sequences=True))(masked),
    ]
    return fan_out(k, x, [y, states, results])


def with_layers_as_activations(k):
    layers = k.layers
    model = chain(
        k,
        (4, 3),
        layers.Conv1D(3, 2, activation=layers.PReLU(shared_axes=1, alpha_regularizer="l2")),
        layers.Dense(3, layers.LayerNormalization(), use_bias=False),
        chain(k, (3, 3), layers.Dense(2, layers.PReLU()), layers.Dense(2)),
    )
    model(normal((1, 4, 3)))  # Keras 3 builds an activation only now
    return model


def locally_connected(implementation):
    layers, line, image = tf_keras.layers, tf_keras.Input((5, 4)), tf_keras.Input((3, 4, 3))
    options = {"implementation": implementation, "padding": "valid" if implementation == 1 else "same"}
    results = []
    for layout in "channels_last", "channels_first":
        results.append(layers.LocallyConnected1D(2, 2, 2, data_format=layout, activation="tanh", **options)(line))
        results.append(layers.LocallyConnected2D(2, (3, 2), (2, 1), data_format=layout, **options)(image))
    results.append(layers.LocallyConnected2D(3, 2, use_bias=False, implementation=implementation)(image))
    return tf_keras.Model([line, image], results)


def grouped_attention():
    layers, x, other = keras.layers, keras.Input((4, 3)), keras.Input((4, 3))
    masked = layers.Masking()(x)

    def attention(*sizes, **options):
        return layers.GroupQueryAttention(*sizes, use_bias=False, **options)

    results = [
        attention(2, 4, 2)(other, x, use_causal_mask=True),
        *attention(3, 2, 1, use_gate=True)(masked, other, masked, return_attention_scores=True),
        layers.GlobalAveragePooling1D()(attention(2, 2, 2, sliding_window=2)(other, masked)),
        attention(2, 6, 3, dropout=0.1)(masked, masked),
        attention(2, 4, 2)(masked, masked),
    ]
    return keras.Model([x, other], results)


def pooled():
    layers, line, image, volume = keras.layers, keras.Input((7, 2)), keras.Input((6, 5, 3)), keras.Input((5, 4, 3, 2))
    results = [
        layers.AdaptiveAveragePooling1D(5)(line),
        layers.AdaptiveMaxPooling1D(3)(line),
        layers.AdaptiveAveragePooling2D((3, 3))(image),
        layers.AdaptiveMaxPooling2D((3, 2), data_format="channels_first")(image),
        layers.AdaptiveAveragePooling3D((2, 2, 2))(volume),
        layers.AdaptiveMaxPooling3D((3, 2, 2))(volume),
    ]
    return keras.Model([line, image, volume], results)


def auto_contrast():
    return chain(keras, (3, 4, 2), keras.layers.AutoContrast((-1, 2)))


def ternary():
    return chain(keras, (4,), keras.layers.TernaryDense(3, activation="tanh"), keras.layers.TernaryDense(2, 0.3))


def mel_spectrograms(length):
    x = keras.Input((length,))
    sizes = {"fft_length": 32, "sequence_stride": 8, "num_mel_bins": 5}
    layers = [
        keras.layers.MelSpectrogram(top_db=12.0, ref_power=3.0, **sizes),
        keras.layers.MelSpectrogram(sequence_length=21, window="hamming", mag_exp=1.0, power_to_db=False, **sizes),
        keras.layers.MelSpectrogram(sequence_length=20, window=None, min_freq=0.0, max_freq=6000, **sizes),
    ]
    return keras.Model(x, [layer(x) for layer in layers])


def stft_spectrograms():
    x = keras.Input((12, 10))
    results = []
    for number, mode in enumerate(["log", "magnitude", "psd", "real", "imag", "angle", "stft"]):
        layout = "channels_first" if number % 2 else "channels_last"
        options = {"padding": "same" if number % 3 else "valid", "expand_dims": number % 4 > 1, "data_format": layout}
        results.append(keras.layers.STFTSpectrogram(mode, 6, **options)(x))
    return keras.Model(x, results)
