"""Going on from the optimizer's state in the files of both Kerases, against their own next ten steps."""

import shutil
import warnings

import h5py
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import nnlib
from tests.support.compare import assert_close, assert_names, normal, refusal, translated
from tests.support.keras_oracle import both, chain, keras, randomize, saved, tf_keras
from tests.support.optimizer_state import assert_same_changes
from tests.support.saved_models import saved_with_metadata
from tests.support.training import compile_model
from translator import plugin, translate
from translator.cli import keras2dml

X, Y = normal((6, 4, 3)), normal((6, 3), 1)
slow = pytest.mark.slow
FAMILIES = {
    "keras3": (keras, keras.optimizers),
    "tf_keras": (tf_keras, tf_keras.optimizers),
    "legacy": (tf_keras, tf_keras.optimizers.legacy),
}
OPTIMIZERS = {
    "amsgrad": ("Adam", {"amsgrad": True, "beta_2": 0.5}),
    "momentum": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "sgd": ("SGD", {}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {"weight_decay": 0.1}),
    "adamax": ("Adamax", {}),
    "nadam": ("Nadam", {}),
    "adagrad": ("Adagrad", {}),
    "adadelta": ("Adadelta", {"epsilon": 0.01}),
    "rmsprop": ("RMSprop", {}),
    "centered": ("RMSprop", {"centered": True}),
    "centered_momentum": ("RMSprop", {"centered": True, "momentum": 0.5}),
    "lion": ("Lion", {}),
    "ftrl": ("Ftrl", {"l2_regularization_strength": 0.1}),
}
CONTAINERS = {
    "keras3": ["model.keras", "model.h5", "x.weights.h5", "checkpoint"],
    "tf_keras": ["model.h5", "model.keras", "checkpoint", "saved_model"],
    "legacy": ["model.h5", "checkpoint", "saved_model"],
}
NOT_SLOW = [
    ("keras3", "model.keras", "amsgrad"),
    ("keras3", "model.h5", "momentum"),
    ("tf_keras", "checkpoint", "centered_momentum"),
    ("legacy", "model.h5", "ftrl"),
    ("legacy", "checkpoint", "amsgrad"),
]


def square_network(k):
    """Equal shapes, so that only the numbers can show a slot that is paired wrongly or left untransposed."""
    dense = k.layers.Dense
    layers = [k.layers.GlobalAveragePooling1D(), dense(3, "tanh", name="first")]
    return chain(k, X.shape[1:], *layers, dense(3, "tanh", trainable=False, name="frozen"), dense(3, name="last"))


def nested_network(k):
    """A layer that is called twice, a nested model with a frozen layer and statistics, and a frozen model."""
    shared = k.layers.Dense(3, "tanh")
    inner = [k.layers.Dense(3, use_bias=False), k.layers.BatchNormalization(), k.layers.Dense(3, trainable=False)]
    frozen = chain(k, (3,), k.layers.Dense(3))
    frozen.trainable = False
    layers = [k.layers.TimeDistributed(k.layers.Dense(3)), k.layers.GlobalAveragePooling1D(), shared]
    return chain(k, X.shape[1:], *layers, chain(k, (3,), *inner), frozen, shared, k.layers.Dense(3))


def rearranged_network(k):
    """Kernels that are transposed, a GRU's bias that is split in two, and a scalar weight."""
    x = k.Input(X.shape[1:])
    y = k.layers.SeparableConv1D(3, 2, depth_multiplier=2)(k.layers.Conv1DTranspose(3, 2)(x))
    y = k.layers.MultiHeadAttention(2, 2, use_bias=False)(y, y)
    y = k.layers.Attention(use_scale=True)([y, y])
    y = k.layers.Bidirectional(k.layers.GRU(3, return_sequences=True), "sum")(y)
    return k.Model(x, k.layers.LSTM(3)(y))


def take_steps(model, steps):
    for _ in range(steps):
        model.train_on_batch(X, Y)
    return model


def trained(k, optimizer, build=square_network, **options):
    return take_steps(compile_model(randomize(build(k)), "mse", optimizer, **options), 3)


def store(model, container):
    """Return the arguments that translate it."""
    if container == "saved_model":
        return {"model": saved_with_metadata(model)}
    if container.startswith("model."):
        return {"model": saved(model, container)}
    if container == "checkpoint":
        tf.train.Checkpoint(model=model).write(container)
    else:
        model.save_weights(container)
    return {"model": saved(model), "weights": container}


def assert_goes_on(model, container, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*optimizer.safetensors")
        net = translated(**store(model, container), optimizer_state=True, **options)
        start = dict(net.params)
        net.fit(X, Y, epochs=10, shuffle=False)
    assert_same_changes(
        net, start, translated(**store(take_steps(model, 10), container), output="final", **options).params
    )


def every_container(*defaults):
    pairs = [(family, container) for family, containers in CONTAINERS.items() for container in containers]
    return [pytest.param(*pair, marks=[slow] * (pair not in defaults)) for pair in pairs]


@pytest.mark.parametrize(
    ("family", "container", "name"),
    [
        pytest.param(family, container, name, marks=[slow] * ((family, container, name) not in NOT_SLOW))
        for name, (kind, _) in OPTIMIZERS.items()
        for family, containers in CONTAINERS.items()
        for container in containers
        if hasattr(FAMILIES[family][1], kind)
    ],
)
def test_every_optimizer(family, container, name):
    k, optimizers = FAMILIES[family]
    kind, options = OPTIMIZERS[name]
    assert_goes_on(trained(k, getattr(optimizers, kind)(0.02, **options)), container)


@pytest.mark.parametrize(("family", "container"), every_container(("tf_keras", "model.h5")))
def test_nested_shared_and_frozen_layers(family, container):
    k, optimizers = FAMILIES[family]
    schedule = k.optimizers.schedules.ExponentialDecay(0.02, 2, 0.7)
    assert_goes_on(trained(k, optimizers.Adam(schedule), nested_network), container)


@pytest.mark.parametrize(("family", "container"), every_container())
def test_rearranged_weights(family, container):
    k, optimizers = FAMILIES[family]
    assert_goes_on(trained(k, optimizers.SGD(0.05, momentum=0.9), rearranged_network), container)


@pytest.mark.parametrize(("family", "container"), every_container())
def test_loss_scaling(family, container):
    k, optimizers = FAMILIES[family]
    assert_goes_on(trained(k, k.mixed_precision.LossScaleOptimizer(optimizers.Adam(0.02))), container)


def own_class(k):
    class Mixer(k.layers.Layer):
        """Its sub-layers are made against the order of their names."""

        def __init__(self, **options):
            super().__init__(**options)
            self.up = k.layers.Dense(3, "tanh", name="up")
            self.down = k.layers.Dense(3, name="down")

        def call(self, x):
            return self.down(self.up(x))

    return Mixer


def with_own_layer(k, mixer):
    def build(k):
        return chain(k, X.shape[1:], k.layers.GlobalAveragePooling1D(), mixer(name="mixer"), k.layers.Dense(3))

    return trained(k, k.optimizers.Adam(0.02), build)


@plugin("Mixer")
def mixer_plugin(layer, x):
    own = layer.sublayers(up=layer.builtin("Dense", units=3, activation="tanh"), down=layer.builtin("Dense", units=3))
    return own.down(own.up(x))


@slow
@both
def test_a_plug_in(k):
    model = with_own_layer(k, own_class(k))
    assert_names(refused(saved(model, "model.keras"), plugins=[mixer_plugin]), "order of the sub-layers in 'mixer'")
    assert_goes_on(model, "model.h5", plugins=[mixer_plugin])


@slow
def test_a_layer_that_is_read_from_its_trace():
    assert_goes_on(with_own_layer(tf_keras, own_class(tf_keras)), "saved_model")


@slow
@pytest.mark.parametrize("family", ["tf_keras", "legacy"])
def test_a_model_that_is_read_from_its_trace(family):
    k, optimizers = FAMILIES[family]

    class Subclassed(k.Model):
        def __init__(self):
            super().__init__()
            self.window = k.layers.Conv1D(3, 2)
            self.recurrent = k.layers.GRU(3)
            self.frozen = k.layers.Dense(3, trainable=False)
            self.last = k.layers.Dense(3)

        def call(self, x):
            return self.last(self.frozen(self.recurrent(self.window(x))))

    assert_goes_on(take_steps(compile_model(Subclassed(), "mse", optimizers.Adam(0.02)), 3), "saved_model")


@slow
@both
def test_custom_objects(k):
    mixer = own_class(k)
    assert_goes_on(with_own_layer(k, mixer), "model.keras", custom_objects={"Mixer": mixer})


@slow
@both
def test_a_live_model(k):
    for model in trained(k, k.optimizers.Adam(0.02)), with_own_layer(k, own_class(k)):
        net = translated(model, optimizer_state=True)
        net.fit(X, Y, epochs=10, shuffle=False)
        assert_close(net.predict(X), take_steps(model, 10)(X))


@slow
def test_a_checkpoint_brings_its_own_rate_and_a_cut_keeps_the_rest():
    model = trained(tf_keras, tf_keras.optimizers.Adam(0.02))
    saved(model)
    model.optimizer.learning_rate = 0.005
    take_steps(model, 2).save_weights("later")
    result = CliRunner().invoke(keras2dml, "model.h5 --weights later --optimizer-state --target python -o out")
    assert_names(result.output, "learning rate is 0.005", "goes on from step 5")
    net = nnlib.load("out")
    net.fit(X, Y, epochs=10, shuffle=False)
    assert_close(net.predict(X), take_steps(model, 10)(X))
    assert "step 3" in translate("model.h5", "cut", target="python", optimizer_state=True, outputs=["first"]).summary


@slow
def test_unfreezing_gets_a_warning():
    net = translated(saved(trained(keras, keras.optimizers.Adam())), optimizer_state=True)
    with pytest.warns(UserWarning, match=r"no state for \['frozen/kernel', 'frozen/bias'\]"):
        net.fit(X, Y, unfreeze=["frozen"])


def refused(path, **options):
    return refusal(path, optimizer_state=True, **options)


@both
def test_a_file_without_a_state_is_refused(k):
    model = square_network(k)
    assert_names(refused(saved(model)), "model.h5", "no optimizer's state", "leave out --optimizer-state")
    assert_names(refused(saved(compile_model(model, "mse", k.optimizers.Adam()), "model.keras")), "no step")
    assert_names(refusal("model.h5", solver_state="x.solverstate"), "optimizer_state")


@both
def test_a_state_of_other_trainable_weights_is_refused(k):
    model = trained(k, k.optimizers.Adam())
    model.get_layer("first").trainable = False
    assert_names(refused(saved(model, "model.keras")), "do not fit the 4", "2 trainable weights", "trainable flags")
    model.get_layer("frozen").trainable = True  # now the shapes fit again
    assert_names(refused(saved(model)), "slot of", "first/kernel", "frozen/kernel")


@slow
def test_a_state_of_another_optimizer_is_refused():
    saved(trained(tf_keras, tf_keras.optimizers.Adam()))
    other = trained(tf_keras, tf_keras.optimizers.Adamax())
    assert_names(refused("model.h5", weights=saved(other, "other.h5")), "other.h5", "'adamax'", "'adam'")
    other.save_weights("other")
    assert_names(refused("model.h5", weights="other"), "['m', 'u']", "not the model's adam")
    trained(tf_keras, tf_keras.optimizers.Nadam()).save_weights("nadam")
    assert_names(refused("model.h5", weights="nadam"), "not the model's adam")
    assert_names(refused(saved(trained(tf_keras, tf_keras.optimizers.Adafactor()))), "Adafactor", "no optimizer")


@slow
def test_weights_that_are_more_than_rearranged_are_refused():
    def build(k):
        return chain(k, X.shape[1:], k.layers.LSTM(3, name="lstm"))

    with h5py.File(saved(trained(tf_keras, tf_keras.optimizers.Adam(), build)), "r+") as file:
        names = []
        file.visit(names.append)
        for name in (name for name in names if name.endswith("bias:0")):  # cuDNN has two, which are summed
            file[name] = np.tile(file.pop(name), 2)
    assert_names(refused("model.h5"), "'lstm/bias'", "more than a rearrangement")
    model = square_network(keras)
    model.get_layer("last").enable_lora(2)
    assert_names(refused(saved(trained(keras, keras.optimizers.Adam(), lambda k: model), "model.keras")), "LoRA")


@pytest.fixture(scope="module")
def adam_file(tmp_path_factory):
    return saved(trained(tf_keras, tf_keras.optimizers.Adam()), tmp_path_factory.mktemp("adam") / "model.h5")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("iteration:0", -1, ["count of steps is damaged"]),
        ("Adam/v/last/bias:0", np.full(3, np.inf), ["'last/bias'", "not finite"]),
        ("Adam/m/last/bias:0", np.zeros(4), ["in number or in shape"]),
        ("Adam/m/last/bias:0", None, ["optimizer_weights", "lacks arrays"]),
        ("Adam/m/last/bias:0", h5py.ExternalLink("other.h5", "x"), ["link"]),
        (
            "Adam/m/last/bias:0",
            {"shape": (3,), "maxshape": (None,), "chunks": (2**28,), "dtype": "f4"},
            ["would swell"],
        ),
    ],
)
def test_a_damaged_state_is_refused(adam_file, name, value, words):
    with h5py.File(shutil.copy(adam_file, "model.h5"), "r+") as file:
        group = file["optimizer_weights"]
        del group[name]
        if isinstance(value, dict):
            group.create_dataset(name, **value)
        elif value is not None:
            group[name] = value
    assert_names(refused("model.h5"), *words)
    assert "Translated" in translate("model.h5", "out", target="python").summary
