"""Terms from `add_loss` and `add_metric`, for ten steps beside Keras. The noise is scaled to nothing."""

import numpy as np
import pytest
import tensorflow as tf

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import chain, keras, randomize, saved, tf_keras, written_by
from tests.support.training import LABELS, ONE_HOT, compile_model
from translator import translate

K = tf_keras.backend
layers = tf_keras.layers
X = 1 / (1 + np.exp(-normal((10, 4))))
slow = pytest.mark.slow
PATHS = ["model.h5", pytest.param("model.keras", marks=slow), pytest.param("saved_model", marks=slow)]


def assert_follows(model, source, x, y=None, **options):
    """Compare all that Keras reports, and the predictions after training. Return the trained net."""
    net = translated(source, **options)
    steps = {"epochs": 5, "batch_size": 5, "shuffle": False}
    got = net.fit(x, y, validation_data=(x, y), **steps)
    want = model.fit(x, y, validation_data=(x, y), verbose=0, **steps).history
    for name in want:
        assert_close(np.array(got[name]), want[name], what=name)
    assert_close(net.predict(*x) if isinstance(x, list) else net.predict(x), model(x))
    return net


def draw(mean, log_variance):
    return mean + K.exp(0.5 * log_variance) * K.random_normal(K.shape(mean), stddev=1e-9)


def sample(pair):
    return pair[0] + K.exp(0.5 * pair[1]) * K.random_normal(K.shape(pair[0]), stddev=1e-9)


def divergence(mean, log_variance):
    return -0.5 * tf.reduce_sum(1 + log_variance - tf.square(mean) - tf.exp(log_variance), -1)


class Sampling(layers.Layer):
    def call(self, pair):
        return draw(*pair)


def vae(sampling=lambda pair: draw(*pair), nested=True, loss=None, reduce=K.mean):
    """Nested, it is Keras's own example, whose loss reads tensors from inside the encoder."""
    x = tf_keras.Input((4,))
    hidden = layers.Dense(3, "tanh", name="hidden")(x)
    mean, log_variance = (layers.Dense(2, name=name)(hidden) for name in ("mean", "log_variance"))
    z = sampling([mean, log_variance])
    decoder = layers.Dense(4, "sigmoid")
    if nested:
        z = tf_keras.Model(x, [mean, log_variance, z], name="encoder")(x)[2]
        decoder = chain(tf_keras, (2,), decoder)
    model = randomize(tf_keras.Model(x, decoder(z)))
    terms = divergence(mean, log_variance)
    model.add_metric(terms, name="divergence")
    model.add_loss(reduce(terms if loss else terms + 4 * tf_keras.losses.binary_crossentropy(x, model.output)))
    return compile_model(model, loss, tf_keras.optimizers.Adam(0.03))


@pytest.mark.parametrize("path", PATHS)
def test_a_vae_whose_loss_reads_the_encoders_tensors(path):
    model = vae(layers.Lambda(sample))
    net = assert_follows(model, saved(model, path), X)
    assert len([name for name in net.params if name.endswith("kernel")]) == 4


@slow
def test_a_term_beside_a_compiled_loss():
    model = vae(nested=False, loss="mse")
    assert_follows(model, saved(model), X, X)


def test_a_term_for_each_sample():
    model = vae(nested=False, reduce=lambda terms: terms)
    assert_follows(model, saved(model), X)


@slow
@pytest.mark.parametrize("way", ["saved_model", "model.h5", "live"])
def test_a_custom_sampling_layer(way):
    model = vae(Sampling(), nested=way != "model.h5")
    options = {"custom_objects": {"Sampling": Sampling}} if way == "model.h5" else {}
    assert_follows(model, model if way == "live" else saved(model, way), X, **options)


@slow
def test_layers_that_keras_has_loaded_and_trained_apart_stay_apart():
    model = tf_keras.models.load_model(saved(vae()), compile=False)
    compile_model(model, None).fit(X, verbose=0)
    assert_follows(model, saved(compile_model(model, None), "again.h5"), X)


@pytest.mark.parametrize("path", PATHS)
def test_labels_as_an_input_and_layers_that_only_the_loss_reads(path):
    x, labels = tf_keras.Input((4,)), tf_keras.Input((1,), dtype="int32")
    features = layers.Dense(3, "tanh")(x)
    model = tf_keras.Model([x, labels], features)
    head = layers.Dense(3, "softmax", use_bias=False, kernel_regularizer="l2", activity_regularizer="l2")
    scores = head(layers.BatchNormalization(momentum=0.5)(features))
    model.add_loss(tf_keras.losses.SparseCategoricalCrossentropy()(labels, scores))
    model.add_loss(K.mean(K.square(features - layers.Embedding(3, 3)(labels)[:, 0])))
    model.add_metric(tf_keras.metrics.sparse_categorical_accuracy(labels, scores), name="hits")
    compile_model(model, None, tf_keras.optimizers.Adam(0.03))
    assert_follows(model, saved(model, path), [X, LABELS[:, None]])


def test_a_nested_model_adds_its_term_in_each_call():
    inner = chain(tf_keras, (4,), layers.Dense(4, "tanh"))
    inner.add_loss(K.mean(K.square(inner.output)))
    model = compile_model(randomize(chain(tf_keras, (4,), inner, inner)), "mse")
    assert_follows(model, saved(model), X, X)


CROSSENTROPIES = {
    "binary": ("sigmoid", lambda y, labels, x: K.binary_crossentropy(y, x)),
    "binary, clipped": ("hard_sigmoid", lambda y, labels, x: K.binary_crossentropy(y, x)),
    "binary of logits": (None, lambda y, labels, x: K.binary_crossentropy(y, x, from_logits=True)),
    "categorical": ("softmax", lambda y, labels, x: K.categorical_crossentropy(y, x)),
    "categorical, clipped": ("softplus", lambda y, labels, x: K.categorical_crossentropy(y, x)),
    "sparse": ("softmax", lambda y, labels, x: K.sparse_categorical_crossentropy(labels, x)),
    "sparse, clipped": ("softplus", lambda y, labels, x: K.sparse_categorical_crossentropy(labels, x)),
    "tf sigmoid": (None, lambda y, labels, x: tf.nn.sigmoid_cross_entropy_with_logits(y, x)),
    "tf softmax": (None, lambda y, labels, x: tf.nn.softmax_cross_entropy_with_logits(y, x)),
    "tf sparse": (None, lambda y, labels, x: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x)),
}


@slow
def test_crossentropies_as_ops():
    """Some scores are saturated, which tells the logits from clipped probabilities."""
    x, y, labels = tf_keras.Input((2, 2)), tf_keras.Input((2, 3)), tf_keras.Input((2,), dtype="int32")
    scores = layers.Dense(3)(x)
    model = randomize(tf_keras.Model([x, y, labels], scores))
    for name, (activation, function) in CROSSENTROPIES.items():
        terms = function(y, labels, layers.Activation(activation)(scores))
        model.add_loss(K.mean(terms))
        model.add_metric(terms, name=name.replace(",", "").replace(" ", "_"))
    compile_model(model, None, tf_keras.optimizers.SGD(1e-4))
    inputs = normal((10, 2, 2)) * np.float32([[1], [40]])
    assert_follows(model, saved(model), [inputs, np.stack([ONE_HOT] * 2, 1), np.stack([LABELS] * 2, 1)])


def adding_class(k, term):
    class Adding(k.layers.Layer):
        def call(self, x, training=None):
            if (value := term(x, training)) is not None:
                self.add_loss(value)
            return 2 * x

    return Adding


@pytest.mark.parametrize(
    ("k", "way"),
    [
        (keras, "model.keras"),
        pytest.param(keras, "live", marks=slow),
        pytest.param(tf_keras, "model.h5", marks=slow),
        pytest.param(tf_keras, "saved_model", marks=slow),
    ],
)
def test_a_layers_own_term_for_each_sample(k, way):
    """Keras 3 reports the sum, and tf.keras the mean."""
    adding = adding_class(k, lambda x, training: tf.reduce_sum(x * x, -1))
    model = compile_model(randomize(chain(k, (4,), k.layers.Dense(4), adding())), "mse" if k is keras else None)
    options = {"custom_objects": {"Adding": adding}} if "." in way else {}
    assert_follows(model, model if way == "live" else saved(model, way), X, X if k is keras else None, **options)


def with_term(term, loss="mse"):
    model = randomize(chain(tf_keras, (4,), layers.Dense(4)))
    model.add_loss(term(model))
    return compile_model(model, loss)


def with_a_term_of_training():
    adding = adding_class(keras, lambda x, training: tf.reduce_mean(x * x) if training else None)
    return compile_model(chain(keras, (4,), keras.layers.Dense(4), adding()), "mse")


def with_a_function():
    return with_term(lambda model: lambda: tf.reduce_sum(tf.exp(model.weights[0])))


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: saved(with_term(lambda model: K.mean(tf.math.lgamma(model.output)))), "lgamma"),
        (lambda: saved(with_term(lambda model: K.mean(model.output, -1))), "another shape"),
        (with_a_function, "function"),
        pytest.param(lambda: saved(with_a_function(), "saved_model"), "function", marks=slow),
        pytest.param(with_a_term_of_training, "training", marks=slow),
    ],
)
def test_a_term_that_cannot_be_followed_stops_only_training(make, word):
    (warning,) = translate(make(), "out", target="python").warnings
    assert_names(warning, "add_loss", word)
    net = nnlib.load("out")
    for method in net.fit, net.evaluate:
        with pytest.raises(ValueError, match="add_loss"):
            method(X, X)
    assert net.evaluate(X, X, ignore="add_loss")["loss"] == pytest.approx(((net.predict(X) - X) ** 2).mean(), 1e-5)


def test_metrics_that_cannot_be_computed_are_named():
    model = with_term(lambda model: K.mean(model.output))
    model.add_metric(tf.math.lgamma(model.output), name="level")
    translation = translate(saved(compile_model(model, None, metrics=["mae"])), "out", target="python")
    assert_names("".join(translation.warnings), "'level'", "'mae'")
    assert list(nnlib.load("out").evaluate(X)) == ["loss"]


def test_a_model_that_is_cut_has_no_added_term():
    net = translated(saved(vae(nested=False)), outputs=["mean"])
    with pytest.raises(ValueError, match="there is no loss"):
        net.fit(X)


def test_a_sequential_does_not_save_what_its_term_reads():
    model = tf_keras.Sequential([tf_keras.Input((4,)), layers.Dense(2)])
    model.add_loss(K.mean(model.output))
    assert_names(refusal(saved(model)), "AddLoss", "functional")


def test_old_keras_did_not_save_the_term():
    model = compile_model(chain(tf_keras, (4,), layers.Dense(4)), None, tf_keras.optimizers.legacy.SGD())
    net = translated(written_by("2.2.4", saved(model)))
    with pytest.raises(ValueError, match=r"add_loss, whose terms Keras 2.2.4 .*does not save"):
        net.fit(X)
    assert net.evaluate(X, X, loss="mse")["loss"] == pytest.approx(((net.predict(X) - X) ** 2).mean(), 1e-5)
