"""nnlib.sklearn, against Keras and scikit-learn's own checks."""

import datetime
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nnlib
from nnlib.sklearn import Classifier, Regressor
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import assert_close, normal, translated
from tests.support.editing import ACTIVATION, edit, small_folder
from tests.support.keras_oracle import chain, keras, randomize, saved

EXAMPLES = Path(__file__).parents[2] / "examples"
NUMBERS = np.arange(60) % 3
X = (normal((60, 4)) + 4 * np.eye(3, 4)[NUMBERS]).astype("float32")
WEIGHTS = np.random.default_rng(0).uniform(0, 2, 60).astype("float32")
FAST = {"epochs": 15, "learning_rate": 0.05, "random_state": 0}
Dense = keras.layers.Dense


def linear_net(features, units, *more, folder="out"):
    settings = f"inner_product_param {{ num_output: {units} weight_filler {{ type: 'gaussian' std: 0.01 }} }}"
    return translated(net_file(data("x", 1, features), layer("InnerProduct", settings), *more), folder)


def compiled(loss, *layers):
    model = randomize(chain(keras, (4,), *layers))
    if loss:
        model.compile(keras.optimizers.SGD(0.1), loss)
    translated(saved(model, "model.keras"))
    return model


def both_classes(p):
    return np.hstack([1 - p, p])


def normalized(p):
    return p / p.sum(axis=1, keepdims=True)


HEADS = {
    "softmax": (3, "softmax", "SparseCategoricalCrossentropy", False, lambda y: y),
    "softmax, one-hot": (3, "softmax", "CategoricalCrossentropy", False, lambda y: y),
    "logits": (3, None, "SparseCategoricalCrossentropy", True, lambda y: special.softmax(y, axis=1)),
    "sigmoid": (1, "sigmoid", "BinaryCrossentropy", False, both_classes),
    "one logit": (1, None, "BinaryCrossentropy", True, lambda y: both_classes(special.expit(y))),
    "sigmoids": (3, "sigmoid", "BinaryCrossentropy", False, normalized),
    "logits of sigmoids": (3, None, "BinaryCrossentropy", True, lambda y: normalized(special.expit(y))),
}


@pytest.mark.parametrize(("units", "activation", "kind", "from_logits", "read"), HEADS.values(), ids=list(HEADS))
def test_a_classifier_trains_as_keras_does(units, activation, kind, from_logits, read):
    loss = getattr(keras.losses, kind)(from_logits=from_logits)
    model = compiled(loss, Dense(units, activation))
    numbers = NUMBERS % max(units, 2)
    labels = np.array(["a", "b", "c"])[numbers]
    targets = numbers if units == 1 or kind.startswith("Sparse") else np.eye(3)[numbers]
    model.run_eagerly = True
    for _ in range(3):
        model.train_on_batch(X, targets, WEIGHTS)
    want = read(model(X).numpy())
    fitted = Classifier("out", epochs=3, batch_size=60).fit(X, labels, WEIGHTS)
    assert_close(fitted.predict_proba(X), want)
    assert fitted.predict(X).tolist() == fitted.classes_[want.argmax(axis=1)].tolist()


@pytest.mark.parametrize("shape", [(60,), (60, 1), (60, 2)])
def test_a_regressor_trains_as_keras_does(shape):
    y = normal(shape, 1)
    model = compiled("mae", Dense(y[0].size))
    model.run_eagerly = True
    for _ in range(3):
        model.train_on_batch(X, y, WEIGHTS)
    assert_close(
        Regressor("out", epochs=3, batch_size=60).fit(X, y, WEIGHTS).predict(X), model(X).numpy().reshape(shape)
    )


SOFTMAX = layer("Softmax", "", "y", "p")
TAILS = {
    "logits": ([], lambda y: special.softmax(y, axis=1)),
    "softmax": ([SOFTMAX], lambda y: y),
    "reshaped softmax": (
        [SOFTMAX, layer("Reshape", "reshape_param { shape { dim: [0, 3, 1, 1] } }", "p", "z")],
        np.squeeze,
    ),
    "flattened sigmoids": ([layer("Sigmoid", "", "y", "p"), layer("Flatten", "", "p", "z")], normalized),
}


@pytest.mark.parametrize(("tail", "read"), TAILS.values(), ids=list(TAILS))
def test_without_a_loss_the_last_layers_tell_what_the_output_holds(tail, read):
    linear_net(4, 3, *tail)
    fitted = Classifier("out", **FAST).fit(X, NUMBERS)
    assert_close(fitted.predict_proba(X), read(fitted.net_.predict(X)))
    assert fitted.score(X, NUMBERS) > 0.9


@pytest.mark.parametrize(
    "names",
    [
        np.array([30, -1, 2**62]),
        np.array([7.0, 1.0, 3.0]),
        np.array(["01", "1", "ü"]),
        np.array([b"c", b"a", b"b"]),
        np.array([datetime.date(2020, 1, day) for day in (3, 1, 2)]),
        pd.Series(["z", "x", "y"], dtype="category"),
    ],
    ids=["integers", "floats", "text", "bytes", "dates", "categories"],
)
def test_labels_come_back_as_they_were(names):
    linear_net(4, 3)
    labels = names[NUMBERS]
    fitted = Classifier("out", **FAST).fit(X, labels)
    assert fitted.classes_.tolist() == sorted(names)
    assert np.mean(fitted.predict(X) == np.asarray(labels)) > 0.9


def test_nullable_booleans_come_back_as_booleans():
    linear_net(4, 2)
    labels = pd.Series(NUMBERS == 0, dtype="boolean")
    fitted = Classifier("out", **FAST).fit(X, labels)
    assert fitted.predict(X).dtype == bool
    assert fitted.net_.classes == ["False", "True"]
    with pytest.raises(ValueError, match=r"NaN|missing"):
        fitted.fit(X, labels.shift())


def test_each_fit_starts_from_the_folder_and_leaves_it_alone():
    net = linear_net(4, 3)
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    estimator = Classifier("out", epochs=2, batch_size=8, random_state=7)
    first = estimator.fit(X, NUMBERS).predict_proba(X)
    for again in estimator.fit(X, NUMBERS), clone(estimator).fit(X, NUMBERS), pickle.loads(pickle.dumps(estimator)):
        np.testing.assert_array_equal(again.predict_proba(X), first)
    loss = nnlib.Loss("sparse_categorical_crossentropy", from_logits=True)
    net.fit(X, NUMBERS, epochs=2, batch_size=8, seed=7, loss=loss, optimizer="adam")
    np.testing.assert_array_equal(estimator.net_.predict(X), net.predict(X))
    assert (estimator.set_params(random_state=8).fit(X, NUMBERS).predict_proba(X) != first).any()
    assert {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()} == before


def test_a_pickle_needs_no_folder():
    linear_net(4, 1)
    fitted = Regressor("out", **FAST).fit(X, X[:, 0])
    stored = pickle.dumps(fitted)
    Path("out").rename("elsewhere")
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), fitted.predict(X))


def test_pipelines_and_searches():
    linear_net(4, 3)
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), Classifier("out", **FAST))
    assert cross_val_score(pipeline, frame, NUMBERS, cv=2, scoring="roc_auc_ovr").min() > 0.95
    search = GridSearchCV(pipeline, {"classifier__learning_rate": [1e-6, 0.05]}, cv=2, scoring="neg_log_loss")
    assert search.fit(frame, NUMBERS).best_params_ == {"classifier__learning_rate": 0.05}
    with pytest.raises(ValueError, match="same order"):
        search.best_estimator_[-1].predict(frame[list("bacd")])


def test_images_come_whole_or_as_flat_rows():
    translated(EXAMPLES / "digits.prototxt")
    images = normal((20, 1, 16, 16))
    labels = np.arange(20) % 10
    whole, flat = (
        Classifier("out", epochs=1, random_state=0).fit(x, labels).predict_proba(x)
        for x in (images, images.reshape(20, -1))
    )
    np.testing.assert_array_equal(whole, flat)


def test_a_frame_feeds_several_inputs_by_name():
    net = translated(EXAMPLES / "rents.keras")
    frame = pd.read_csv(EXAMPLES / "rents.csv")
    rent = frame.pop("rent")
    np.testing.assert_array_equal(Regressor("out", epochs=0).fit(frame, rent).predict(frame), net.predict(frame)[:, 0])
    assert cross_val_score(Regressor("out", epochs=1), frame, rent, cv=2, error_score="raise").min() > 0.5


def test_the_names_of_a_saved_net_keep_their_units():
    linear_net(4, 3)
    labels = np.array([2, 10, 33])[NUMBERS]
    fitted = Classifier("out", **FAST).fit(X, labels.astype(str))
    fitted.net_.save("tuned")
    assert nnlib.load("tuned").classes == ["10", "2", "33"]
    reused = Classifier("tuned", epochs=0).fit(X, labels)
    np.testing.assert_array_equal(reused.predict_proba(X), fitted.predict_proba(X)[:, [1, 0, 2]])
    assert reused.score(X, labels) > 0.9
    assert Classifier("tuned", epochs=1, learning_rate=0.01).fit(X, labels).history_["loss"][0] < 0.3
    with pytest.raises(ValueError, match="classes 0 to 2, or its names '10', '2', '33'"):
        reused.fit(X, labels + 1)
    with pytest.raises(NotFittedError):
        reused.predict(X)


@pytest.mark.parametrize("dtype", [int, float, bytes])
def test_a_name_is_known_in_any_type(dtype):
    """As text, 10 comes before 2, so the numbers from 0 are not in the order of their units."""
    linear_net(11, 11)
    numbers = np.arange(11)
    Classifier("out", **FAST).fit(np.eye(11), numbers.astype(str)).net_.save("tuned")
    labels = numbers.astype(dtype)
    assert Classifier("tuned", epochs=0).fit(np.eye(11), labels).predict(np.eye(11)).tolist() == labels.tolist()


def test_a_net_keeps_its_names_until_it_is_trained_on_something_else():
    linear_net(4, 3)
    Classifier("out", epochs=1).fit(X, np.array(["a", "b", "c"])[NUMBERS]).net_.save("tuned")
    assert Classifier("tuned", epochs=0).fit(X, NUMBERS).net_.classes == ["a", "b", "c"]
    assert Regressor("tuned", epochs=1).fit(X, X[:, :3]).net_.classes == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ACTIVATION, "    t.act = nn.softmax(t.hidden, axis=0)\n", "depend on the other samples"),
        (ACTIVATION, "    t.act = t.hidden - t.hidden.mean(axis=0)\n", "depend on the other samples"),
        ("nn.predict(forward, p, a)", "nn.softmax(nn.predict(forward, p, a), axis=1)", "`predict` in model.py"),
    ],
    ids=["a layer", "NumPy", "predict"],
)
@pytest.mark.filterwarnings("ignore:As edited")
def test_an_edit_that_is_not_synced_is_reviewed(old, new, message):
    small_folder()
    edit((ACTIVATION, "    t.act = t.hidden.clip(0, 1)\n"))
    Classifier("out", epochs=0).fit(X, NUMBERS)
    small_folder()
    edit((old, new))
    with pytest.raises(ValueError, match=message):
        Classifier("out", epochs=0).fit(X, NUMBERS)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (Classifier("out"), (X, NUMBERS % 2), r"2 classes \(0, 1\), but output 'y' scores 3"),
        (Classifier("out"), (X, np.arange(60) % 4), "4 classes"),
        (Classifier("out"), (X, ["a", "b", None] * 20), "missing label"),
        (Classifier("out"), (X, pd.Series(["a", "b", None] * 20)), "missing label"),
        (Classifier("out"), (X[:, :3], NUMBERS), r"shape \(N, 4\)"),
        (Classifier("out", epochs=0), (X[:, :3], NUMBERS), r"shape \(N, 4\)"),
        (Classifier("out", epochs=0), (X[:9], NUMBERS), "samples"),
        (Classifier("out"), (X, NUMBERS, -WEIGHTS), "Negative"),
        (Classifier("out", loss="hinge"), (X, NUMBERS), "no probabilities"),
        (Classifier("out", loss="categorical_crossentropy"), (X, NUMBERS), "taken for probabilities"),
        (Classifier("out", epochs=-1), (X, NUMBERS), "at least 0"),
        (Regressor("out"), (X, NUMBERS), r"\(60,\), but output 'y' is \(N, 3\)"),
        (Regressor("out", loss="sparse_categorical_crossentropy"), (X, NUMBERS), "Use Classifier"),
    ],
)
def test_what_does_not_fit_is_refused(estimator, arguments, message):
    linear_net(4, 3)
    with pytest.raises(ValueError, match=message):
        estimator.fit(*arguments)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_unsuitable_models_are_refused(kind):
    linear_net(4, 3, layer("Softmax", "softmax_param { axis: 0 }", "y", "p"))
    with pytest.raises(ValueError, match="depend on the other samples"):
        kind("out").fit(X, NUMBERS)
    linear_net(4, 3, SOFTMAX, layer("TanH", "", "y", "q"))
    with pytest.raises(ValueError, match="one output"):
        kind("out").fit(X, NUMBERS)
    x = keras.Input(batch_shape=(60, 4, 1))
    translated(saved(keras.Model(x, keras.layers.GRU(3, stateful=True)(x)), "model.keras"))
    with pytest.raises(ValueError, match="carries the states"):
        kind("out").fit(X, NUMBERS)


@pytest.mark.parametrize(
    ("activation", "loss", "optimizer", "message"),
    [
        ("softmax", "binary_crossentropy", "sgd", "always 1"),
        ("sigmoid", keras.losses.Circle(), "sgd", "Give another with loss="),
        ("sigmoid", "binary_crossentropy", keras.optimizers.Adafactor(), "Give another with optimizer="),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_no_default_stands_in_for_what_the_source_states(activation, loss, optimizer, message):
    model = chain(keras, (4,), Dense(1, activation))
    model.compile(optimizer, loss)
    translated(saved(model, "model.keras"))
    with pytest.raises(ValueError, match=message):
        Classifier("out").fit(X, NUMBERS % 2)


def test_only_this_package_needs_scikit_learn():
    script = (
        "import sys, nnlib; assert 'sklearn' not in sys.modules; sys.modules['sklearn'] = None; import nnlib.sklearn"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'scikit-learn>=1.6'" in done.stderr.splitlines()[-1]


class FolderForTheData:
    """scikit-learn's checks bring data of many widths, so each fit gets a folder that suits it."""

    def fit(self, X, y, sample_weight=None):
        try:
            sizes = int(np.asarray(X).shape[1]) or 1, self.count_units(np.asarray(y))
        except (IndexError, TypeError, ValueError):
            sizes = 1, 1
        given = self.folder
        self.folder = "net_{}_{}".format(*sizes)
        if not Path(self.folder).exists():
            linear_net(*sizes, folder=self.folder)
        try:
            return super().fit(X, y, sample_weight)
        finally:
            self.folder = given


class AnyClassifier(FolderForTheData, Classifier):
    def count_units(self, y):
        return max(2, len(np.unique(y)))


class AnyRegressor(FolderForTheData, Regressor):
    def count_units(self, y):
        return y[0].size if y.ndim > 1 else 1


@pytest.mark.parametrize("kind", [AnyClassifier, AnyRegressor])
def test_the_checks_of_scikit_learn(kind):
    results = check_estimator(kind("", epochs=20, learning_rate=0.05), on_fail=None, on_skip=None)
    failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 50
    # Repeating a sample changes the batches and their mean, and weighting it does not.
    assert list(failures) == ["check_sample_weight_equivalence_on_dense_data"], failures
