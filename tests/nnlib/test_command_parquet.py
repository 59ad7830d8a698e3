"""model.py predict on Parquet tables, and its Parquet output"""

import datetime
import decimal
import io
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from nnlib.command import parquet_input
from tests.support import stateful
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import caffe_net, failure, photo, predicted, printed
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.keras_oracle import chain, randomize, saved
from tests.support.memory import allocating_less_than
from tests.support.parquet import write_parquet
from tests.support.tables import PETS, with_preprocessing_layers
from translator import translate

layers = keras.layers
X = np.arange(12, dtype="float32").reshape(3, 4)
ROWS = X.tolist()


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(parquet_input, "_MOST_ROWS", 2)


def scored(*arguments):
    printed(*arguments, "-o", "y.parquet")
    return pq.read_table("y.parquet")


def from_keras(model):
    translated(saved(model, "model.keras"))
    return model


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"x": ROWS}, []),
        ({" X": pa.array(ROWS, pa.large_list(pa.float32())), "other": ROWS}, []),
        ({"features": pa.array(ROWS, pa.list_(pa.float64(), 4))}, []),
        ({"x": X.astype("uint8").reshape(3, 2, 2).tolist()}, []),
        ({"x": pa.array(list(X.astype("float16")))}, []),
        ({"x": [list(map(decimal.Decimal, row)) for row in ROWS]}, []),
        ({f"x_{i}": X[:, i] for i in (3, 1, 0, 2)}, []),
        ({"p": ROWS, "q": X[::-1].tolist()}, ["--column", "p"]),
        ({"d": X[:, 3], "c": X[:, 2].astype(int), "b": X[:, 1], "a": X[:, 0]}, ["--column", "a,b,c,d"]),
        (dict(zip("dcba", X.T, strict=True)), ["--keep", "id"]),
    ],
)
def test_the_forms_of_an_input(columns, options):
    caffe_net((2, 2))
    file = write_parquet({"id": [7, 8, 9], **columns})
    result = scored(file, *options)
    assert result["id"].to_pylist() == [7, 8, 9]
    assert result["y"].to_pylist() == X.reshape(3, 2, 2).tolist()
    assert result["y"].type == pa.list_(pa.list_(pa.float32()))


@pytest.mark.parametrize("types", [{}, {"kind": "category", "age": "Int64", "breed": "string[pyarrow]"}])
def test_a_frame_from_pandas_gives_what_keras_does(types):
    model = from_keras(with_preprocessing_layers(keras))
    PETS.astype(types).to_parquet("pets.parquet", row_group_size=5)
    expected = model({name: keras.ops.convert_to_tensor(list(PETS[name]), x.dtype) for name, x in model.input.items()})
    result = scored("pets.parquet").to_pandas()
    pd.testing.assert_frame_equal(result.iloc[:, :-1], PETS[["id", "story", "adopted"]])
    assert_close(np.stack(result.iloc[:, -1]), expected)
    assert_close(predicted("pets.parquet"), expected)


def test_other_columns_keep_their_types():
    caffe_net((4,))
    others = {
        "id": pa.array([2**64 - 1, None, 0], pa.uint64()),
        "code": ["007", "=1", None],
        "price": pa.array([decimal.Decimal("0.10")] * 3, pa.decimal128(20, 2)),
        "when": pa.array([1, 2, 3], pa.timestamp("ns", "Europe/Berlin")),
        "day": [datetime.date(1, 1, 1)] * 3,
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "a.b": [{"k": [1, None]}] * 3,
        "nothing": pa.nulls(3),
        "Y": [b"\0"] * 3,
    }
    result = scored(write_parquet({"x": ROWS, **others}))
    assert result.column_names == [*others, "y_"]
    assert result.drop_columns("y_").to_pydict() == pa.table(others).to_pydict()
    assert result.drop_columns("y_").schema == pq.read_schema("x.parquet").remove(0)
    assert scored("x.parquet", "--keep", "x,code").column_names == ["x", "code", "y"]
    printed("x.parquet", "--keep", "id,code,price,kind", "-o", "y.csv")
    assert Path("y.csv").read_text().splitlines()[1] == f"{2**64 - 1},007,0.10,a,0.0,1.0,2.0,3.0"
    assert_names(failure("x.parquet", "--keep", "a.b", "-o", "y.csv"), "'a.b'", "Write a .parquet")


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.RangeIndex(10, 4, -2),
        pd.RangeIndex(3, name="id"),
        pd.Index([5, 1, 9]),
        pd.Index(["a", "b", "c"], name="id"),
        pd.MultiIndex.from_arrays([[1, 1, 2], ["a", "b", "a"]]),
    ],
)
def test_a_pandas_index_is_no_input_and_comes_back(index):
    caffe_net((4,))
    pd.DataFrame(X, index, list("abcd")).to_parquet("x.parquet")
    printed("x.parquet", "-o", "y.parquet")
    result = pd.read_parquet("y.parquet")
    pd.testing.assert_index_equal(result.index, index, exact=False)
    assert list(result) == ["y"]
    assert np.stack(result["y"]).tolist() == ROWS


def test_a_folder_is_read_in_natural_order_with_its_partitions():
    caffe_net((2,))
    parts = {
        "year=10/zip=a%2Fb/part-0.snappy.parquet": {"a": [5], "b": [6.0], "note": ["n"]},
        "year=9/zip=007/part-10.parquet": {"b": [4.5], "a": [3], "note": pa.nulls(1)},
        "year=9/zip=007/part-2.parquet": {"a": [1], "b": [2], "note": ["m"]},
        "year=9/zip=007/part-3.parquet": {"other": pa.array([], pa.int8())},
        "year=__HIVE_DEFAULT_PARTITION__/zip=1/0.parquet": {"a": [7], "b": [8], "note": ["o"]},
        "_temporary/0.parquet": {"a": [0], "b": [0], "note": [""]},
    }
    for name, columns in parts.items():
        write_parquet(columns, f"in/{name}")
    for name in "_SUCCESS", "year=9/zip=007/.part-2.parquet.crc", "README.md":
        Path("in", name).write_text("")
    assert scored("in", "--column", "a,b").to_pydict() == {
        "note": ["m", None, "n", "o"],
        "year": [9, 9, 10, None],
        "zip": ["007", "007", "a/b", "1"],
        "y": [[1, 2], [3, 4.5], [5, 6], [7, 8]],
    }
    assert scored("in", "--column", "year,a")["y"].to_pylist() == [[9, 1], [9, 3], [10, 5], None]
    assert_names(printed("in", "--keep", "note", "-o", "y.csv"), "'a', 'b' as input 'x'", "README.md")
    assert_names(failure("in", "--column", "a,b", "-o", "in/y.parquet"), "would become a part")
    Path("in/_delta_log").mkdir()
    assert_names(failure("in"), "Delta Lake", "deleted rows")


def test_parts_from_pandas_have_categories_of_their_own(monkeypatch):
    monkeypatch.setattr(parquet_input, "_MOST_ROWS", 1000)
    caffe_net((1,))
    frame = pd.DataFrame({"x": np.arange(300.0), "name": list(map(str, range(300))), "part": np.arange(300) // 100})
    Path("in").mkdir()
    for number, part in frame.groupby("part"):
        part.astype({"name": "category"}).to_parquet(f"in/{number}.parquet")
    assert scored("in")["name"].to_pylist() == list(frame["name"])
    frame.to_parquet("partitioned", partition_cols=["part"])
    printed("partitioned", "-o", "y.parquet")
    assert list(pd.read_parquet("y.parquet")["part"]) == list(frame["part"])


@pytest.mark.parametrize("key", [2**63 - 1, "9" * 19])
def test_a_partitions_key_keeps_its_digits(key):
    caffe_net((4,))
    write_parquet({"x": ROWS}, f"in/id={key}/0.parquet")
    assert scored("in")["id"].to_pylist() == [key] * 3


@pytest.mark.parametrize("kind", [int, decimal.Decimal])
def test_a_part_with_floats_does_not_round_another_ones_ids(kind):
    caffe_net((4,))
    write_parquet({"x": ROWS[:1], "id": [kind(2**60 + 1)]}, "in/0.parquet")
    write_parquet({"x": ROWS[:1], "id": [np.nan]}, "in/1.parquet")
    assert_names(failure("in", "-o", "y.parquet"), "0.parquet: column 'id'", "double", "one type")


def test_views_of_text_may_hold_nulls():
    model = from_keras(
        keras.Sequential([keras.Input((1,), dtype="string"), layers.StringLookup(vocabulary=["a", "b"])])
    )
    expected = model(keras.ops.convert_to_tensor([["b"], ["a"]], "string")).numpy().tolist()
    try:
        file = write_parquet({"text": pa.array(["b", None, "a"], pa.string_view())})
    except pa.ArrowNotImplementedError:
        pytest.skip("this PyArrow writes no views")
    assert scored(file).columns[-1].to_pylist() == [expected[0], None, expected[1]]


def test_a_folder_with_images_stays_one_of_images():
    caffe_net((3, 4, 6))
    photo("in/z.png")
    write_parquet({"label": [1]}, "in/labels.parquet")
    assert scored("in")["file"].to_pylist() == ["in/z.png"]


def test_a_null_gives_a_null_where_the_output_can_hold_one():
    caffe_net((2,))
    cells = [None, None, None, [1, 2], [3, None], [np.nan, 4]]
    file = write_parquet({"id": range(6), "x": pa.array(cells, pa.list_(pa.float32()))})
    Path("labels.txt").write_text("a\nb")
    result = scored(file, "--labels", "labels.txt")
    np.testing.assert_equal(result["y"].to_pylist(), [None, None, None, [1, 2], None, [np.nan, 4]])
    assert result["y_label"].to_pylist() == [None, None, None, "b", None, ""]
    assert_names(printed(file, "--keep", "id", "-o", "y.csv"), "4 of 6 rows are null")
    assert Path("y.csv").read_text().split() == ["id,y_0,y_1", "0,,", "1,,", "2,,", "3,1.0,2.0", "4,,", "5,nan,4.0"]
    for output in [], ["-o", "y.npz"]:
        assert_names(failure(file, *output), "row 0 of x.parquet", "column 'x' holds a null", ".parquet")


def test_nulls_can_be_filled_and_never_shift_a_row():
    caffe_net((1,))
    file = write_parquet({"x": [1, None, 3]})
    assert predicted(file, "--fill", "0.5").tolist() == [[1], [0.5], [3]]
    assert_names(failure(file, "--fill", "x=none"), "'none' of --fill is not a number")
    printed(file, "-o", "y.csv")
    np.testing.assert_equal(pd.read_csv("y.csv")["y"].tolist(), [1, np.nan, 3])
    assert scored(write_parquet({"x": pa.nulls(3)}))["y"].to_pylist() == [None] * 3


@pytest.mark.parametrize("shape", [(), (1,), (None,)])
@pytest.mark.parametrize(
    "texts",
    [
        pa.array(["ö", None, "NA"], pa.large_string()),
        pa.array(["ö", None, "NA"]).dictionary_encode(),
        pa.array(["ö".encode(), None, b"NA"]),
    ],
)
def test_the_only_text_is_the_input(shape, texts):
    x = keras.Input(shape, dtype="string")
    from_keras(keras.Model(x, layers.StringLookup(vocabulary=["NA", "ö", "?"])(x)))
    file = write_parquet({"id": [1, 2, 3], "review": texts, "nothing": pa.nulls(3)})
    assert [y and np.ravel(y).item() for y in scored(file).column(2).to_pylist()] == [2, None, 1]
    assert predicted(file, "--fill", "review=?").ravel().tolist() == [2, 3, 1]


@pytest.mark.parametrize("last", [layers.Softmax(axis=1), layers.GlobalMaxPooling1D()])
def test_rows_of_unlike_lengths_keep_their_order(last, monkeypatch):
    monkeypatch.setattr(parquet_input, "_MOST_ROWS", 6)
    model = from_keras(randomize(chain(keras, (None, 2), layers.Conv1D(3, 2), last)))
    sequences = [steps and normal((steps, 2), seed).tolist() for seed, steps in enumerate([None, 5, 3, None, 5, 5, 4])]
    results = scored(write_parquet({"steps": sequences})).column(0).to_pylist()
    for x, result in zip(sequences, results, strict=True):
        if x is None:
            assert result is None
        else:
            assert_close(np.array([result]), model(np.array([x])))


def test_an_empty_sequence_is_named():
    from_keras(chain(keras, (None, 1), layers.GlobalMaxPooling1D()))
    assert_names(failure(write_parquet({"steps": [[1], []]})), "row 1", "column 'steps': a row is empty")


def test_samples_that_depend_on_each_other_run_as_one_batch():
    x = keras.Input((4,), name="x")
    model = from_keras(keras.Model(x, x - keras.ops.mean(x, axis=0, keepdims=True)))
    assert_close(predicted(write_parquet({"x": ROWS}, row_group_size=1)), model(X))
    assert_names(failure(write_parquet({"x": [*ROWS, None]}), "-o", "y.parquet"), "row 3", "results depend on it")


def test_a_stateful_model_takes_the_rows_in_order():
    model = from_keras(stateful.regressor(keras))
    size, *sample = model.input_shape
    x = normal((3 * size, *sample))
    assert_close(predicted(write_parquet({"steps": x.tolist()})), model.predict(x, batch_size=size, verbose=0))


def test_outputs_keep_their_types_and_integers_their_digits():
    x = keras.Input((2,), dtype="int64", name="x")
    words = layers.StringLookup(vocabulary=["a", "ö"], invert=True)(x)
    from_keras(keras.Model(x, {"words": words, "is_large": x > 1, "sum": keras.ops.sum(x, axis=1)}))
    result = scored(write_parquet({"x_0": [None, None, 2**53 + 1], "x_1": [1.0, 1.0, 2.0]}))
    assert result.to_pylist()[2] == {"words": ["[UNK]", "ö"], "is_large": [True, True], "sum": 2**53 + 3}
    assert result.schema.field("is_large").type == pa.list_(pa.bool_())
    assert_names(failure(write_parquet({"x_0": [1, 1], "x_1": [1, 1.5]})), "row 1", "column 'x_1'", "1.5")


@pytest.mark.parametrize("wrap", [lambda file: file, lambda file: file and {"bytes": file, "path": "a.png"}])
def test_image_files_are_read_as_keras_reads_them(wrap):
    model = from_keras(randomize(chain(keras, (4, 6, 3), layers.Conv2D(2, 3))))
    photo("a.png", 9, 7)
    content = Path("a.png").read_bytes()
    pixels = np.array([keras.utils.load_img(io.BytesIO(content), target_size=(4, 6))]) / 255
    result = scored(write_parquet({"id": [1, 2], "image": [wrap(None), wrap(content)]}), "--preprocess", "unit")
    missing, y = result.column(1).to_pylist()
    assert missing is None
    assert_close(np.array([y]), model(pixels))
    assert_names(failure(write_parquet({"image": [wrap(content), wrap(b"<html>")]})), "row 1", "'image'", "b'<html>'")


def test_pictures_are_written_from_a_column_of_images():
    caffe_net((3, 4, 6))
    pixels = photo("a.png")
    printed(write_parquet({"image": [Path("a.png").read_bytes()] * 3}), "-o", "pictures")
    assert np.array_equal(Image.open("pictures/x_2.png"), pixels)


def test_other_files_give_parquet_too():
    caffe_net((2,))
    Path("x.csv").write_text("id,x_0,note,x_1\n007,1,=A1,2")
    assert scored("x.csv").to_pydict() == {"id": ["007"], "note": ["=A1"], "y": [[1, 2]]}
    assert scored("x.csv", "--keep", "id").column_names == ["id", "y"]
    Path("x.csv").write_text(",p,q\nk,1,2")
    assert scored("x.csv").to_pydict() == {"": ["k"], "y": [[1, 2]]}
    Path("x.csv").write_text("1,2")
    np.save("x.npy", [[3, 4]])
    assert scored("x.csv").to_pydict() == {"y": [[1, 2]]}
    assert scored("x.npy").to_pydict() == {"y": [[3, 4]]}


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"x": ["1"]}, [], ["x.parquet: column 'x' is string", "takes numbers"]),
        ({"x": [1.0]}, [], ["column 'x' is double", "(N, 4)", "array<float>"]),
        ({"x": [[[1.0] * 4]]}, [], ["column 'x' is list<", "(N, 4)"]),
        ({"x": pa.array([[1] * 3], pa.list_(pa.int8(), 3))}, [], ["of 3 values", "takes 4"]),
        ({"x": [*ROWS, [1.0] * 5]}, [], ["row 3 of x.parquet: column 'x'", "5 values", "takes 4"]),
        ({"x": [[1.0] * 4, []]}, [], ["row 1", "0 values"]),
        ({"p": ROWS, "q": ROWS}, [], ["no column 'x'", "'p', 'q'", "--column"]),
        ({"a": [1], "b": [1], "c": [1], "d": ["1"]}, [], ["column 'd' is string"]),
        *(
            ({name: [1], "a": [1], "b": [1], "c": [1]}, [], ["no column 'x'", "--column"])
            for name in ("ID", "row_id", "rowId", "label", "y")
        ),
        ({"a": [1], "b": [1]}, ["--column", "a,b"], ["(N, 4)", "2 columns"]),
        ({"a": [1], "b": [[1]]}, ["--column", "a,a,a,b"], ["column 'b'", "one value"]),
        ({"x": ROWS}, ["--keep", "id"], ["no column 'id'"]),
        ({"x": ROWS}, ["--preprocess", "unit"], ["image files only"]),
        ({"x": ROWS}, ["--fill", "x=0"], ["single values"]),
        ({"x": ROWS}, ["x.npy"], ["x.npy is not"]),
        ({"x": ROWS}, ["missing.parquet"], ["cannot read missing.parquet"]),
        ({"x": pa.array([], pa.list_(pa.int8()))}, [], ["holds no rows"]),
    ],
)
def test_a_bad_table_is_named_and_leaves_the_earlier_output(columns, options, words):
    caffe_net((4,))
    write_parquet(columns)
    Path("y.parquet").write_text("earlier")
    before = set(Path().iterdir())
    assert_names(failure("x.parquet", *options, "-o", "y.parquet"), *words)
    assert Path("y.parquet").read_text() == "earlier"
    assert set(Path().iterdir()) == before


def test_damaged_and_unlike_files_are_named():
    caffe_net((4,))
    whole = Path(write_parquet({"x": ROWS})).read_bytes()
    for content in b"", b"x\n1,2,3,4", whole[:-9], whole[:4] + bytes(40) + whole[44:]:
        Path("bad.parquet").write_bytes(content)
        assert_names(failure("x.parquet", "bad.parquet"), "bad.parquet: it is damaged")
    assert_names(failure("x.parquet", write_parquet({"z": ROWS}, "z.parquet")), "z.parquet", "only one has 'x', 'z'")
    assert_names(failure("x.parquet", write_parquet({"x": ["a"]}, "z.parquet")), "z.parquet has other types")
    assert_names(failure("x.parquet", "-o", "x.parquet", status=2), "would be lost")
    Path("folder.parquet").mkdir()
    assert_names(failure("x.parquet", "-o", "folder.parquet", status=2), "is a folder")
    shutil.copy("x.parquet", "folder.parquet/0.parquet")
    assert_names(failure("folder.parquet", "-o", "folder.parquet/0.parquet", status=2), "would be lost")


def test_a_large_row_group_is_not_held_whole(monkeypatch):
    monkeypatch.setattr(parquet_input, "_MOST_ROWS", 1000)
    caffe_net((32,), "Reduction", "reduction_param { axis: 1 }")
    x = normal((100_000, 32))
    write_parquet({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 32)}, use_dictionary=False)
    printed(write_parquet({"x": x[:1].tolist()}, "first.parquet"), "-o", "y.parquet")
    select = parquet_input.ParquetInputs.select
    held = []
    monkeypatch.setattr(
        parquet_input.ParquetInputs, "select", lambda *both: held.append(pa.total_allocated_bytes()) or select(*both)
    )
    before = pa.total_allocated_bytes()
    with allocating_less_than(x.nbytes / 3):
        printed("x.parquet", "-o", "y.parquet")
    assert max(held) - before < x.nbytes / 3
    assert_close(pq.read_table("y.parquet")["y"].to_numpy(), x.sum(axis=1))


@pytest.mark.parametrize("arguments", [["x.parquet"], ["x.npy", "-o", "y.parquet"]])
def test_a_missing_pyarrow_gets_one_line(arguments):
    caffe_net((4,))
    np.save("x.npy", X)
    code = "import runpy, sys; sys.modules['pyarrow'] = None; runpy.run_path('out/model.py', None, '__main__')"
    done = subprocess.run([sys.executable, "-c", code, "predict", *arguments], capture_output=True, text=True)
    assert done.stderr.endswith("pip install '.[parquet]'\n")
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_systemds_scores_a_table():
    translate(net_file(data("x", 1, 4), layer("ReLU", tops="y")), "out")
    assert scored(write_parquet({"x": [*ROWS, None]}), "--engine", "systemds")["y"].to_pylist() == [*ROWS, None]
