"""Data as people hold it: pandas's frames, flat rows, and two labels for one score."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support.command import failure, predicted, printed
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_oracle import chain, keras, randomize, saved

layers = keras.layers
PEOPLE = pd.DataFrame({"age": [30, 41, 7], "height": [1.5, 1.75, 1.25], "town": ["Ayr", "Ely", "Ayr"]})
ENCODED = np.array([[30, 1.5, 1, 0], [41, 1.75, 0, 1], [7, 1.25, 1, 0]])
FRAMES = {
    "get_dummies": pd.get_dummies(PEOPLE),
    "sparse dummies": pd.get_dummies(PEOPLE, sparse=True),
    "convert_dtypes": pd.get_dummies(PEOPLE).convert_dtypes(),
    "values": pd.get_dummies(PEOPLE).to_numpy(),
    "categories": pd.get_dummies(PEOPLE).astype({"age": "category"}),
    "from a database": pd.get_dummies(PEOPLE).assign(height=PEOPLE["height"].map(Decimal)),
}


@pytest.fixture
def identity():
    return translated(saved(chain(keras, (4,), layers.Identity())))


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_a_frame_of_numbers_gives_what_its_array_gives(identity, frame):
    np.testing.assert_array_equal(identity.predict(frame), ENCODED)
    assert identity.evaluate(frame, frame, loss="mse") == {"loss": 0}


def test_a_missing_value_is_nan_and_text_is_named(identity):
    frame = pd.get_dummies(PEOPLE).convert_dtypes()
    frame.loc[1, ["age", "town_Ely"]] = pd.NA
    assert np.argwhere(np.isnan(identity.predict(frame))).tolist() == [[1, 0], [1, 3]]
    for column in ["1", "2", "3"], pd.to_datetime([1, 2, 3]):
        with pytest.raises(ValueError, match=r"column 'age' of input .* real numbers"):
            identity.predict(frame.assign(age=column))
    with pytest.raises(ValueError, match=r"np\.stack"):
        identity.predict(pd.Series(list(ENCODED)))


def test_flat_rows_are_samples_everywhere():
    model = randomize(chain(keras, (4, 3, 2), layers.Conv2D(2, 1)))
    net, x = translated(saved(model)), normal((5, 4, 3, 2))
    rows = x.reshape(5, -1)
    np.save("rows.npy", rows)
    for y in net.predict(rows), net.predict(pd.DataFrame(rows)), predicted("rows.npy"):
        assert_close(y, model(x))
    assert_close(net.gradients([rows], [x])[0][0], net.gradients([x], [x])[0][0].reshape(5, -1), 0)
    assert net.evaluate(rows, rows, loss="mse") == net.evaluate(x, x, loss="mse")
    with pytest.raises(ValueError, match=r"\(N, 4, 3, 2\), not \(5, 23\)"):
        net.predict(rows[:, 1:])


def test_a_vector_is_samples_of_one_value():
    model = randomize(chain(keras, (1,), layers.Dense(2)))
    assert_close(translated(saved(model)).predict(pd.Series([1, 2, 3])), model(np.array([[1.0], [2], [3]])))


def one_score(*after, loss=None, shape=(1,)):
    """Its dense layer changes nothing."""
    model = chain(keras, shape, layers.Dense(1, kernel_initializer="ones"), *after)
    if loss:
        model.compile("sgd", loss)
    translated(saved(model))
    Path("labels.txt").write_text("cat\ndog")


@pytest.mark.parametrize(
    ("after", "loss", "is_logit"),
    [
        ([], None, True),
        ([], keras.losses.BinaryCrossentropy(from_logits=True), True),
        ([layers.Reshape(())], None, True),
        ([layers.Activation("sigmoid"), layers.Reshape(())], None, False),
    ],
)
def test_labels_for_one_score(after, loss, is_logit):
    one_score(*after, loss=loss)
    np.save("x.npy", np.log([[1.5], [0.25]]))
    said = " ".join(printed("x.npy", "--labels", "labels.txt", "--top", "1").split())
    assert_names(said, "x.npy[0] 0.6000 1 dog", "x.npy[1] 0.8000 0 cat")
    assert ("as the logit of 'dog'" in said) == is_logit


@pytest.mark.parametrize(("after", "loss"), [([], "mse"), ([], "binary_crossentropy"), ([layers.ReLU()], None)])
def test_one_score_that_is_no_logit_takes_no_labels(after, loss):
    one_score(*after, loss=loss)
    np.save("x.npy", [[0.3]])
    assert_names(failure("x.npy", "--labels", "labels.txt"), "sigmoid", "logit")


def test_labels_for_a_mask_of_logits():
    one_score(shape=(2, 2, 1))
    np.save("x.npy", np.reshape([-3, 0.2, 4, 0.4], (1, 2, 2, 1)))
    said = printed("x.npy", "--labels", "labels.txt", "--pixels", "classes", "-o", "mask.png")
    assert_names(" ".join(said.split()), "0.7500 1 dog 0.2500 0 cat")
    assert np.array(Image.open("mask.png")).tolist() == [[0, 1], [1, 1]]
