"""Text and categories on ONNX Runtime. The oracle is Keras, or for a single op the CPU engine."""

import re
import string

import numpy as np
import pytest

from nnlib.common import DType, Vocabulary
from nnlib.graph import GraphBuilder, Tensor, ops
from nnlib.storage import Input
from tests.support.compare import assert_close, translated
from tests.support.keras_oracle import keras, saved, tf
from tests.support.onnx_runs import assert_matches_cpu, exported, run_onnx
from translator import TranslationError
from translator.model.core import Model

layers = keras.layers
TEXTS = np.array(
    [
        "The cat, the CAT's hat!",
        "",
        " \t\r\n",
        "ÉTÉ été\u00a0the\vcat\fsat  on,,the,",
        "<br />the<br /><br />x_1 日本 a::b:::c",
        string.printable,
    ],
    object,
)
WORDS = ["the", "cat", "cats", "the cat", "cat the cats", "ÉtÉ", "日本", "sat", "The", "hat!"]


def assert_matches_keras(layer, x, dtype):
    inputs = keras.Input(x.shape[1:], dtype=dtype, name="x")
    translated(saved(keras.Model(inputs, layer(inputs)), "model.keras"))
    (got,) = exported().run(None, {"x": x})
    want = layer(tf.constant(x)).numpy()
    if want.dtype == object:
        assert got.tolist() == [[text.decode() for text in line] for line in want]
    else:
        assert got.dtype == want.dtype
        assert_close(got, want, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_sequence_length": 3, "standardize": "lower"},
        {"output_sequence_length": 60, "standardize": None, "ngrams": (3, 1)},
        {"output_mode": "count", "standardize": "strip_punctuation", "ngrams": 2},
        {"output_mode": "tf_idf", "idf_weights": np.linspace(1, 2, len(WORDS))},
        {"output_mode": "multi_hot", "split": None},
    ],
    ids=lambda options: "-".join(options),
)
def test_text_vectorization(options):
    assert_matches_keras(layers.TextVectorization(vocabulary=WORDS, **options), TEXTS[:, None], "string")


WORD_CELLS = np.array([["cat", "", "dog"], ["日本", "the", "cat"]], object)
INTEGER_CELLS = np.array([[7, -5, 0], [2**40, 3, 12]])


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (lambda: layers.StringLookup(vocabulary=WORDS, mask_token=""), WORD_CELLS),
        (lambda: layers.StringLookup(vocabulary=WORDS, output_mode="count"), WORD_CELLS),
        (lambda: layers.StringLookup(vocabulary=WORDS, invert=True), INTEGER_CELLS),
        (lambda: layers.IntegerLookup(vocabulary=[12, 2**40], num_oov_indices=3, mask_token=0), INTEGER_CELLS),
        (lambda: layers.IntegerLookup(vocabulary=[12, 5, 9], invert=True), INTEGER_CELLS),
        (lambda: layers.Discretization([-1.0, 0.1, 2.0]), np.array([[-1, 0.1, 0.09], [9, -9, 2]], "float32")),
        (lambda: layers.CategoryEncoding(4, "multi_hot"), np.array([[0, 3, 3], [1, 1, 2]], "int32")),
    ],
)
def test_categories(layer, x):
    assert_matches_keras(layer(), x, "string" if x.dtype == object else x.dtype.name)


def test_a_token_without_an_index_fails_the_run():
    x = keras.Input((3,), dtype="string", name="x")
    translated(saved(keras.Model(x, layers.StringLookup(vocabulary=WORDS, num_oov_indices=0)(x)), "model.keras"))
    with pytest.raises(Exception, match="a token is not in the vocabulary"):
        exported().run(None, {"x": WORD_CELLS})


def model_of(op, *arrays):
    types = [DType.STRING if x.dtype == object else DType.INTEGER for x in arrays]
    inputs = {f"x{i}": Tensor(f"x{i}", (None, *x.shape[1:]), dtype=types[i]) for i, x in enumerate(arrays)}
    builder = GraphBuilder()
    graph = builder.finish(inputs, {"y": builder.add("layer", op, *inputs.values())[0]})
    return Model("op", "a test", graph, graph, {name: Input(x.shape, dtype=x.dtype) for name, x in inputs.items()}, "")


VOCABULARY = Vocabulary(name="words", first_index=2, oov_index=1, tokens=[*WORDS, "", "b", ":c"])


@pytest.mark.parametrize(
    ("op", "arrays"),
    [
        (ops.ReplaceText("<br />", " "), [TEXTS]),
        (ops.ReplaceText(r"\(\)\*", "é"), [TEXTS]),
        (ops.ReplaceText(r"\t"), [TEXTS]),
        (ops.ReplaceText(f"[{re.escape(string.punctuation)}]"), [TEXTS]),
        (ops.ReplaceText(r"[a-e\s]", " <> "), [TEXTS]),
        (ops.ReplaceText(r"\d+"), [TEXTS]),
        (ops.JoinText(("[", " ", "]")), [TEXTS, TEXTS[::-1]]),
        (ops.TokenIndices(VOCABULARY, "separator", ","), [TEXTS]),
        (ops.TokenIndices(VOCABULARY, "separator", "::", ngrams=(1, 2), ragged=True), [TEXTS.reshape(3, 2)]),
        (ops.TokenIndices(VOCABULARY, length=2), [TEXTS[1:2]]),
        (ops.HashCross(1000003), [INTEGER_CELLS, INTEGER_CELLS[::-1]]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_an_op(op, arrays):
    assert_matches_cpu(model_of(op, *arrays), arrays)


@pytest.mark.parametrize(
    "op",
    [
        *(
            ops.ReplaceText(pattern, " ")
            for pattern in ("[^a-z]", "a|b", "a.", "[a-z]+", "[é]", r"\W", "^a", r"[\xe9]")
        ),
        ops.ReplaceText("[ab]", "ba"),
        ops.ReplaceText("a", r"\g<0>"),
        ops.StandardizeText(lower=True, unicode=True),
        ops.TokenIndices(VOCABULARY, "character"),
        ops.Lookup(Vocabulary(name="words", oov_buckets=2, tokens=WORDS)),
        ops.HashBuckets(5),
        ops.HashCross(5),
    ],
    ids=lambda op: op.name,
)
def test_what_has_no_exact_form_is_refused(op):
    with pytest.raises(TranslationError, match=f"'layer': {op.name} has no ONNX form [a-z]"):
        run_onnx(model_of(op, TEXTS), [TEXTS])
