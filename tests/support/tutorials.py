"""Small versions of the models that the usual tutorials build, with the custom classes that go with them."""

import functools
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

from tests.support.compare import normal


@functools.cache
def classes_for(k):
    """Return the user's classes, on top of the Keras `k`."""
    layers = k.layers

    class Configured(layers.Layer):
        def __init__(self, settings, **kwargs):
            super().__init__(**kwargs)
            self.settings = settings

        def get_config(self):
            return {**super().get_config(), **self.settings}

    class TokenAndPosition(Configured):
        def __init__(self, words, width, **kwargs):
            super().__init__({"words": words, "width": width}, **kwargs)
            self.tokens = layers.Embedding(words, width)
            self.positions = layers.Embedding(16, width)

        def call(self, x):
            return self.tokens(x) + self.positions(tf.range(tf.shape(x)[-1]))

    class TransformerBlock(Configured):
        def __init__(self, width, causal=False, **kwargs):
            super().__init__({"width": width, "causal": causal}, **kwargs)
            self.attention = layers.MultiHeadAttention(2, 3, dropout=0.1)
            self.feed_forward = k.Sequential([layers.Dense(7, activation="gelu"), layers.Dense(width)])
            self.norms = [layers.LayerNormalization(epsilon=1e-6), layers.LayerNormalization()]
            self.dropout = layers.Dropout(0.25)

        def call(self, x, training=None):
            attended = self.attention(x, x, use_causal_mask=self.settings["causal"], training=training)
            x = self.norms[0](x + self.dropout(attended, training=training))
            return self.norms[1](x + self.feed_forward(x))

    class Patches(layers.Layer):
        def call(self, images):
            window = [1, 4, 4, 1]
            patches = tf.image.extract_patches(images, window, window, [1, 1, 1, 1], "VALID")
            return tf.reshape(patches, [tf.shape(images)[0], 6, patches.shape[-1]])

    class PatchEncoder(layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.projection = layers.Dense(6)
            self.positions = layers.Embedding(7, 6)

        def build(self, shape):
            self.class_token = self.add_weight(name="class_token", shape=(1, 1, 6), initializer="zeros")

        def call(self, patches):
            token = tf.broadcast_to(self.class_token, [tf.shape(patches)[0], 1, 6])
            return tf.concat([token, self.projection(patches)], 1) + self.positions(tf.range(7))

    class Sampling(layers.Layer):
        def call(self, inputs):
            mean, log_variance = inputs
            return mean + tf.exp(0.5 * log_variance) * tf.random.normal(tf.shape(mean))

    class Distance(layers.Layer):
        def call(self, a, b):
            return tf.sqrt(tf.maximum(tf.reduce_sum(tf.square(a - b), axis=1, keepdims=True), 1e-7))

    class ConvBlock(Configured):
        def __init__(self, filters, **kwargs):
            super().__init__({"filters": filters}, **kwargs)
            self.conv = layers.Conv2D(filters, 3, padding="same", kernel_regularizer=k.regularizers.L2(0.01))
            self.norm = layers.BatchNormalization(momentum=0.8)

        def call(self, x, training=None):
            return tf.nn.relu(self.norm(self.conv(x), training=training))

    class Classifier(k.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.block = ConvBlock(4)
            self.rows = layers.Reshape((6, 20))
            self.reader = layers.Bidirectional(layers.GRU(3))
            self.norm = layers.BatchNormalization(momentum=0.7)
            self.head = layers.Dense(3, activation="softmax")

        def call(self, x, training=None):
            features = self.reader(self.rows(self.block(x, training=training)))
            return self.head(self.norm(features, training=training))

    own = TokenAndPosition, TransformerBlock, Patches, PatchEncoder, Sampling, Distance, ConvBlock, Classifier
    return SimpleNamespace(**{kind.__name__: kind for kind in own})


def transfer_learning(k, own):
    layers = k.layers
    x = k.Input((12, 12, 3))
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(4, 3, 2, use_bias=False)(layers.ZeroPadding2D()(x))))
    y = layers.Add()([y, layers.DepthwiseConv2D(3, padding="same", activation="swish")(y)])
    base = k.Model(x, y, name="base")
    base.trainable = False
    x = k.Input((12, 12, 3))
    # Keras 3 would export the flip switched on.
    y = layers.RandomFlip("horizontal")(x, **({"training": False} if k.__name__ == "keras" else {}))
    y = base(layers.Rescaling(1 / 127.5, -1)(y), training=False)
    y = layers.Dense(3, name="head")(layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(y)))
    return k.Model(x, y), [normal((3, 12, 12, 3)) * 100]


def transformer(k, own):
    x = k.Input((9,), dtype="int32")
    y = own.TransformerBlock(6, causal=True)(own.TransformerBlock(6)(own.TokenAndPosition(11, 6)(x)))
    y = k.layers.Dense(2, activation="softmax")(k.layers.GlobalAveragePooling1D()(y))
    return k.Model(x, y), [np.random.default_rng(0).integers(0, 11, (3, 9), "int32")]


def vision_transformer(k, own):
    x = k.Input((8, 12, 3))
    y = own.TransformerBlock(6)(own.PatchEncoder()(own.Patches()(x)))
    return k.Model(x, k.layers.Dense(4)(k.layers.Flatten()(y))), [normal((3, 8, 12, 3))]


def vae(k, own):
    """The variance is next to nothing, so that the random part of the result is too."""
    layers = k.layers
    x = k.Input((8, 8, 1))
    features = layers.Flatten()(layers.Conv2D(3, 3, 2, "same", activation="relu")(x))
    mean = layers.Dense(2, name="mean")(features)
    log_variance = layers.Dense(2, name="log_variance")(features)
    z = own.Sampling()([mean, layers.Rescaling(1, -80)(log_variance)])
    y = layers.Conv2DTranspose(1, 3, 2, "same", activation="sigmoid")(layers.Reshape((4, 4, 2))(layers.Dense(32)(z)))
    return k.Model(x, [y, mean, log_variance]), [normal((3, 8, 8, 1))]


def siamese(k, own):
    layers = k.layers
    tower = k.Sequential([k.Input((6, 6, 1)), own.ConvBlock(3), layers.AveragePooling2D(2), layers.Flatten()])
    tower.add(layers.Dense(4, activation="tanh"))
    left, right = k.Input((6, 6, 1), name="left"), k.Input((6, 6, 1), name="right")
    y = layers.Dense(1, activation="sigmoid")(own.Distance()(tower(left), tower(right)))
    return k.Model([left, right], y), [normal((3, 6, 6, 1), seed) for seed in (0, 1)]


def u_net(k, own):
    layers = k.layers
    x = k.Input((None, None, 2))
    top = own.ConvBlock(3)(x)
    middle = own.ConvBlock(4)(layers.MaxPooling2D()(top))
    bottom = layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(layers.MaxPooling2D()(middle))
    y = layers.Concatenate()([middle, layers.Conv2DTranspose(3, 3, 2, "same")(bottom)])
    y = layers.Concatenate()([top, layers.UpSampling2D()(y)])
    return k.Model(x, layers.Conv2D(2, 1, activation="softmax")(y)), [normal((2, 12, 20, 2))]


def subclassed(k, own):
    return own.Classifier(), [normal((3, 6, 5, 2))]


TUTORIALS = {
    build.__name__: build
    for build in (transfer_learning, transformer, vision_transformer, vae, siamese, u_net, subclassed)
}
