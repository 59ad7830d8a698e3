"""Up to ten steps beside Keras 3 and tf_keras, from what the file says alone."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_oracle import both, chain, formats, keras, randomize, saved, tf_keras
from tests.support.training import IMAGES, LABELS, ONE_HOT, assert_trains_alike, compile_model, small_network
from translator import translate

VALUES = normal((10, 3), 1)

# A large epsilon shows on which side of the root it stands.
RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.8}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("SGD", {"clipnorm": 0.3}),
    ("SGD", {"global_clipnorm": 0.5}),
    ("SGD", {"clipvalue": 0.05}),
    ("Adagrad", {"epsilon": 0.05, "initial_accumulator_value": 0.01}),
    ("RMSprop", {"epsilon": 0.01, "rho": 0.8}),
    ("RMSprop", {"epsilon": 0.01, "momentum": 0.5, "centered": True}),
    ("Adadelta", {"epsilon": 0.01, "rho": 0.9}),
    ("Adam", {}),
    ("Adam", {"epsilon": 0.01, "beta_1": 0.7, "beta_2": 0.6, "amsgrad": True}),
    ("Adamax", {"epsilon": 0.01, "beta_1": 0.7, "beta_2": 0.6}),
    ("Nadam", {}),
    ("Nadam", {"epsilon": 0.01, "beta_1": 0.7, "beta_2": 0.6}),
    ("Ftrl", {}),
    (
        "Ftrl",
        {
            "learning_rate_power": -0.4,
            "initial_accumulator_value": 0.3,
            "l1_regularization_strength": 0.02,
            "l2_regularization_strength": 0.5,
            "l2_shrinkage_regularization_strength": 0.1,
            "beta": 0.2,
        },
    ),
]
NOT_IN_LEGACY = [
    ("AdamW", {"weight_decay": 0.3}),
    ("SGD", {"weight_decay": 0.3, "momentum": 0.5}),
    ("Ftrl", {"weight_decay": 0.3}),
    ("Lion", {"beta_1": 0.7, "beta_2": 0.6, "weight_decay": 0.3}),
]
GENERATIONS = {
    "keras3": (keras, keras.optimizers, RULES + NOT_IN_LEGACY),
    "tf_keras": (tf_keras, tf_keras.optimizers, RULES + NOT_IN_LEGACY),
    "legacy": (tf_keras, tf_keras.optimizers.legacy, [*RULES, ("SGD", {"decay": 0.3}), ("Adam", {"decay": 0.3})]),
}


@pytest.mark.parametrize(
    ("generation", "kind", "options"), [(name, *rule) for name, entry in GENERATIONS.items() for rule in entry[2]]
)
def test_optimizer(generation, kind, options):
    k, optimizers, _ = GENERATIONS[generation]
    optimizer = getattr(optimizers, kind)(learning_rate=0.03, **options)
    assert_trains_alike(compile_model(small_network(k), "categorical_crossentropy", optimizer), IMAGES, ONE_HOT)


@both
@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [
        ("ExponentialDecay", (0.1, 3, 0.5), {}),
        ("ExponentialDecay", (0.1, 3, 0.5), {"staircase": True}),
        ("PiecewiseConstantDecay", ([2, 6], [0.1, 0.02, 0.05]), {}),
        ("PolynomialDecay", (0.1, 7, 0.01), {"power": 2.0}),
        ("PolynomialDecay", (0.1, 4, 0.01), {"cycle": True}),
        ("InverseTimeDecay", (0.1, 3, 0.5), {"staircase": True}),
        ("CosineDecay", (0.1, 7), {"alpha": 0.2}),
        ("CosineDecay", (0.0, 5), {"warmup_target": 0.1, "warmup_steps": 3, "alpha": 0.1}),
    ],
)
def test_schedule(k, kind, arguments, options):
    optimizer = k.optimizers.SGD(getattr(k.optimizers.schedules, kind)(*arguments, **options), momentum=0.5)
    path = "model.keras" if options else "model.h5"
    assert_trains_alike(compile_model(small_network(k), "categorical_crossentropy", optimizer), IMAGES, ONE_HOT, path)


@both
@pytest.mark.parametrize(
    ("loss", "activation", "target"),
    [
        ("sparse_categorical_crossentropy", "softmax", LABELS),
        ("sparse_categorical_crossentropy", "sigmoid", LABELS[:, None]),
        (("SparseCategoricalCrossentropy", {"from_logits": True, "ignore_class": 1}), None, LABELS),
        ("categorical_crossentropy", "softplus", ONE_HOT),
        (("CategoricalCrossentropy", {"from_logits": True, "label_smoothing": 0.2}), None, ONE_HOT),
        (("CategoricalCrossentropy", {"reduction": "sum"}), "softmax", ONE_HOT),
        ("binary_crossentropy", "sigmoid", ONE_HOT),
        ("binary_crossentropy", "softmax", ONE_HOT),
        (("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.2}), None, ONE_HOT),
        ("mse", "softmax", VALUES),
        (("MeanSquaredError", {"reduction": "sum"}), "sigmoid", VALUES),
        ("mean_absolute_error", None, VALUES),
        ("huber", None, VALUES),
        (("Huber", {"delta": 0.4}), None, VALUES),
        ("hinge", None, ONE_HOT),
        ("hinge", "tanh", 2 * ONE_HOT - 1),
        ("squared_hinge", None, ONE_HOT),
        ("kl_divergence", "softmax", ONE_HOT * 0.7 + 0.1),
    ],
)
def test_loss(k, loss, activation, target):
    """A loss has no state, so a few steps show as much as ten."""
    loss = loss if isinstance(loss, str) else getattr(k.losses, loss[0])(**loss[1])
    assert_trains_alike(compile_model(small_network(k, activation), loss), IMAGES, target, epochs=3)


@both
@formats
def test_short_last_batch_validation_and_accuracy(k, path):
    model = compile_model(small_network(k), k.losses.sparse_categorical_crossentropy, "adam", metrics=["accuracy"])
    net, history = assert_trains_alike(model, IMAGES, LABELS, path, epochs=4, batch_size=3, validation_split=0.25)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert net.evaluate(IMAGES, LABELS) == pytest.approx(
        model.evaluate(IMAGES, LABELS, verbose=0, return_dict=True), 1e-4
    )


@both
@pytest.mark.parametrize(
    ("loss", "units", "activation"), [("sparse_categorical", 3, "softmax"), ("binary", 1, "sigmoid")]
)
def test_a_loss_per_pixel(k, loss, units, activation):
    model = randomize(chain(k, IMAGES.shape[1:], k.layers.Conv2D(units, 3, padding="same", activation=activation)))
    masks = (IMAGES[..., 0] > 0).astype("float32")
    assert_trains_alike(compile_model(model, f"{loss}_crossentropy", metrics=["accuracy"]), IMAGES, masks)


@both
@pytest.mark.parametrize("loss", ["categorical_crossentropy", "binary_crossentropy"])
@pytest.mark.parametrize("between", [False, True])
def test_saturated_scores(k, loss, between):
    """Straight after its activation, a cross-entropy uses the logits. Otherwise it clips."""
    layers = [k.layers.Dense(3, "sigmoid" if loss.startswith("binary") else "softmax"), k.layers.Rescaling(1.0)]
    layers = layers if between else layers[:1]
    model = compile_model(randomize(chain(k, (3,), *layers)), loss, run_eagerly=False)
    x = np.sign(VALUES) * 300
    assert translated(saved(model)).evaluate(x, ONE_HOT)["loss"] == pytest.approx(
        model.evaluate(x, ONE_HOT, verbose=0), 1e-4
    )


IDENTITY_TAILS = {
    "identity": lambda k, y: k.layers.Identity()(y),
    "linear": lambda k, y: k.layers.Activation("linear")(y),
    "identity, then linear": lambda k, y: k.layers.Activation("linear")(k.layers.Identity()(y)),
    "activity": lambda k, y: k.layers.ActivityRegularization()(y),
    "dropout of 0": lambda k, y: k.layers.Dropout(0.0)(y),
    "dropout, off": lambda k, y: k.layers.Dropout(0.5)(y, training=False),
    "alpha dropout of 0": lambda k, y: k.layers.AlphaDropout(0.0)(y),
    "gaussian dropout of 0": lambda k, y: k.layers.GaussianDropout(0.0)(y),
    "noise, off": lambda k, y: k.layers.GaussianNoise(0.1)(y, training=False),
    "concatenation of one": lambda k, y: k.layers.Concatenate()([y]),
    "sum of one": lambda k, y: k.layers.Add()([y]),
    "average of one": lambda k, y: k.layers.Average()([y]),
    "product of one": lambda k, y: k.layers.Multiply()([y]),
    "maximum of one": lambda k, y: k.layers.Maximum()([y]),
    "bare identity": lambda k, y: tf.identity(y) if k is tf_keras else k.ops.cast(y, "float32"),
    "flatten": lambda k, y: k.layers.Flatten()(y),
}


def saturated_model(k, tail, activation="softmax"):
    x = k.Input((3,))
    model = k.Model(x, tail(k, k.layers.Dense(3, activation, use_bias=False)(x)))
    model.set_weights([40 * (1 - np.eye(3))[[1, 2, 0]] - 20])
    loss = "categorical_crossentropy" if activation == "softmax" else "binary_crossentropy"
    return compile_model(model, loss, run_eagerly=False)


@both
@pytest.mark.parametrize(
    ("tail", "activation"),
    [("identity", "sigmoid"), *(pytest.param(tail, "softmax", marks=pytest.mark.slow) for tail in IDENTITY_TAILS)],
)
def test_saturated_scores_behind_a_layer_that_changes_nothing(k, tail, activation):
    model = saturated_model(k, IDENTITY_TAILS[tail], activation)
    y = ONE_HOT[:, [2, 0, 1]]
    net = translated(saved(model, "model.keras"))
    options = {"epochs": 2, "validation_data": (ONE_HOT, y)}
    got = net.fit(ONE_HOT, y, **options)
    want = model.fit(ONE_HOT, y, verbose=0, **options).history
    for name in "loss", "val_loss":
        assert got[name] == pytest.approx(want[name], 1e-4)


@both
@pytest.mark.parametrize("kind", ["Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"])
def test_saturated_scores_behind_noise_match_or_are_refused(k, kind):
    model = saturated_model(k, lambda k, y: getattr(k.layers, kind)(0.5)(y))
    y = ONE_HOT[:, [2, 0, 1]]
    net = translated(saved(model, "model.keras"))
    theirs = model.evaluate(ONE_HOT, y, verbose=0)
    if theirs < 17:  # clipped, as in training
        assert net.evaluate(ONE_HOT, y)["loss"] == pytest.approx(theirs, 1e-4)
    else:
        with pytest.raises(ValueError, match="dropout or noise between it and the final activation"):
            net.evaluate(ONE_HOT, y)


@both
@pytest.mark.parametrize("by_name", [False, True])
def test_several_inputs_and_weighted_losses(k, by_name):
    a = k.Input((3,), name="a")
    b = k.Input((3,), name="b")
    shared = k.layers.Dense(4, "tanh", activity_regularizer=k.regularizers.L1(0.02))
    hidden = k.layers.ActivityRegularization(l2=0.03)(k.layers.Add()([shared(a), shared(b)]))
    outputs = [k.layers.Dense(3, "softmax", name="kind")(hidden), k.layers.Dense(1, name="size")(hidden)]
    losses = ["sparse_categorical_crossentropy", "mae"]
    weights = [0.5, 2.0]
    if by_name:
        losses, weights = (dict(zip(["kind", "size"], values, strict=True)) for values in (losses, weights))
    model = compile_model(randomize(k.Model([a, b], outputs)), losses, loss_weights=weights)
    net = translated(saved(model, "model.keras"))
    x = [VALUES, ONE_HOT]
    y = [LABELS, VALUES[:, 0]]
    want = model.fit(x, y, epochs=10, shuffle=False, verbose=0).history
    got = net.fit({"b": x[1], "a": x[0]}, y, epochs=10, shuffle=False)
    assert_close(np.array(got["loss"]), want["loss"])
    assert {"kind_loss", "size_loss"} <= got.keys()


@both
@pytest.mark.parametrize("frozen", [["conv"], ["norm"], ["conv", "norm"]])
def test_layers_that_the_file_freezes(k, frozen):
    model = small_network(k)
    for name in frozen:
        model.get_layer(name).trainable = False
    assert_trains_alike(compile_model(model, "categorical_crossentropy"), IMAGES, ONE_HOT)


@both
def test_freeze_does_what_trainable_does(k):
    model = compile_model(small_network(k), "categorical_crossentropy")
    net = translated(saved(model))
    got = net.fit(IMAGES, ONE_HOT, epochs=5, freeze=["con*", "norm"])
    for name in "conv", "norm":
        model.get_layer(name).trainable = False
    want = compile_model(model, "categorical_crossentropy").fit(IMAGES, ONE_HOT, epochs=5, verbose=0).history
    assert_close(np.array(got["loss"]), want["loss"])
    assert_close(net.predict(IMAGES), model(IMAGES))


@both
@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 2, 2, 3)])
def test_moving_statistics_in_each_rank(k, shape):
    model = randomize(chain(k, shape, k.layers.BatchNormalization(momentum=0.6)))
    assert_trains_alike(
        compile_model(model, "mse"), normal((10, *shape)), normal((10, *shape), 1), epochs=2, batch_size=2
    )


@both
def test_depthwise_and_separable_regularisers(k):
    l2 = k.regularizers.L2
    layers = [
        k.layers.DepthwiseConv2D(2, depthwise_regularizer=l2(0.1)),
        k.layers.SeparableConv2D(2, 2, depthwise_regularizer=l2(0.2), pointwise_regularizer=l2(0.3)),
        k.layers.PReLU(alpha_regularizer=l2(0.05)),
        k.layers.BatchNormalization(gamma_regularizer=l2(0.4)),
    ]
    model = compile_model(randomize(chain(k, IMAGES.shape[1:], *layers)), "mse")
    assert_trains_alike(model, IMAGES, normal((10, 3, 2, 2)), "model.keras")


@both
@pytest.mark.parametrize("inner", [True, False])
def test_flags_at_odds_with_their_models(k, inner):
    base = chain(k, (3,), k.layers.Dense(4, "tanh"))
    model = randomize(chain(k, (3,), base, k.layers.Dense(3)))
    (base if inner else model).trainable = False
    base.layers[-1].trainable = True
    if inner:
        assert_trains_alike(compile_model(model, "mse"), VALUES, ONE_HOT, "model.keras")
    else:
        assert not model.trainable_weights
        with pytest.raises(ValueError, match="nothing to train"):
            translated(saved(compile_model(model, "mse"), "model.keras")).fit(VALUES, ONE_HOT)


@both
def test_weight_decay_spares_an_output_without_a_loss(k):
    x = k.Input((3,))
    hidden = k.layers.Dense(4)(x)
    model = randomize(k.Model(x, [k.layers.Dense(3, name=name)(hidden) for name in "ab"]))
    net = translated(saved(compile_model(model, ["mse", None], k.optimizers.AdamW(0.1, 0.3))))
    net.fit(VALUES, ONE_HOT, epochs=3)
    model.fit(VALUES, [ONE_HOT, ONE_HOT], epochs=3, verbose=0)
    for name in "ab":
        assert_close(net.params[f"{name}/kernel"], model.get_layer(name).get_weights()[0].T)


@both
@formats
def test_particular_accuracies(k, path):
    metrics = [
        k.metrics.BinaryAccuracy(threshold=0.1, name="accuracy"),
        k.metrics.TopKCategoricalAccuracy(2, name="acc"),
    ]
    model = compile_model(small_network(k, None), "mse", metrics=[*metrics, "binary_accuracy", "mae"])
    want = model.evaluate(IMAGES, ONE_HOT, verbose=0, return_dict=True)
    assert translated(saved(model, path)).evaluate(IMAGES, ONE_HOT) == pytest.approx(want, 1e-4)


class OwnConstraint(keras.constraints.Constraint):
    pass


def own_loss(y, prediction):
    return keras.ops.mean(abs(y - prediction))


@pytest.mark.parametrize(
    ("loss", "optimizer", "layer", "word", "override"),
    [
        (own_loss, "sgd", {}, "own_loss", {"loss": "mae"}),
        ("categorical_hinge", "sgd", {}, "categorical_hinge", {"loss": "mae"}),
        ("mse", "lamb", {}, "Lamb", {"optimizer": "adam"}),
        ("mse", ("SGD", {"use_ema": True}), {}, "use_ema", {"optimizer": "sgd"}),
        ("mse", ("SGD", {"gradient_accumulation_steps": 2}), {}, "gradient_accumulation_steps", {"optimizer": "sgd"}),
        (
            "mse",
            ("SGD", {"learning_rate": keras.optimizers.schedules.CosineDecayRestarts(0.1, 5)}),
            {},
            "Restarts",
            {"learning_rate": 0.01},
        ),
        ("mse", "sgd", {"kernel_constraint": OwnConstraint()}, "OwnConstraint", {"ignore": ["d/kernel_constraint"]}),
        (
            "mse",
            "sgd",
            {"kernel_regularizer": "orthogonal_regularizer"},
            "Orthogonal",
            {"ignore": "d/kernel_regularizer"},
        ),
    ],
)
@formats
def test_a_setting_that_cannot_be_honoured_warns_then_refuses(loss, optimizer, layer, word, override, path):
    optimizer = optimizer if isinstance(optimizer, str) else getattr(keras.optimizers, optimizer[0])(**optimizer[1])
    model = compile_model(chain(keras, (3,), keras.layers.Dense(3, name="d", **layer)), loss, optimizer)
    (warning,) = translate(saved(model, path), "first").warnings
    net = translated(path)
    assert_close(net.predict(VALUES), model(VALUES))
    with pytest.raises(ValueError, match=word) as caught:
        net.fit(VALUES, ONE_HOT)
    assert_names(warning, word, str(caught.value))
    first, last = net.fit(VALUES, ONE_HOT, epochs=2, **override)["loss"]
    assert last < first


def test_arguments_supply_what_the_file_lacks():
    model = small_network(keras)
    net = translated(saved(model))
    with pytest.raises(ValueError, match="no loss"):
        net.fit(IMAGES, LABELS)
    with pytest.raises(ValueError, match="no optimizer"):
        net.fit(IMAGES, LABELS, loss="sparse_categorical_crossentropy")
    got = net.fit(IMAGES, LABELS, epochs=5, loss="sparse_categorical_crossentropy", optimizer="adamw")
    compile_model(model, "sparse_categorical_crossentropy", "adamw")
    want = model.fit(IMAGES, LABELS, epochs=5, verbose=0).history
    assert_close(np.array(got["loss"]), want["loss"], 1e-5)


@both
@formats
def test_a_new_head(k, path):
    old = translated(saved(small_network(k), path), "old")
    result = translate(path, "new", skip_weights={"head": 5})
    assert "'head' NOT trained" in result.summary
    new = translated(path, skip_weights={"head": 5})
    assert new.outputs == {"head": (None, 5)}
    assert np.array_equal(new.params["conv/kernel"], old.params["conv/kernel"])
    assert 0.9 < abs(new.params["head/kernel"]).max() / np.sqrt(6 / (36 + 5)) <= 1
    assert not new.params["head/bias"].any()
