"""nnlib.spark.Transformer gives Keras's numbers in a local Spark session. One module, so that they share one JVM."""

import datetime
import decimal
import io
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pyspark
import pytest
from PIL import Image
from pyspark.errors import PythonException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as sql
from pyspark.sql.types import StructType

import nnlib
from nnlib.spark import Transformer
from tests.support import stateful
from tests.support.caffe_oracle import layer, net_file
from tests.support.command import photo, planes
from tests.support.compare import assert_close, assert_names, normal
from tests.support.editing import edit
from tests.support.keras_oracle import chain, randomize, saved
from tests.support.spark import column, spark_session
from translator import translate
from translator.caffe.files import schema

X = normal((7, 4))
layers = keras.layers


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.task.cpus": "3",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "4",
        "spark.executorEnv.NN2DML_CACHE": str(folder / "worker_cache"),
    }
    with spark_session("local[3]", folder, settings) as session:
        session.sparkContext.setLogLevel("OFF")
        yield session


def to_folder(model, folder="out"):
    return translate(saved(model, f"{folder}.keras"), folder, target="python")


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """A model from x (N, 4) to y (N, 2), and its folder."""
    x = keras.Input((4,), name="x")
    model = randomize(keras.Model(x, layers.Dense(2, "tanh", name="y")(x)))
    return model, to_folder(model, tmp_path_factory.mktemp("dense") / "out")


def make_frame(spark, rows, columns):
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), columns)


def score_column(spark, stage, cells, column_type):
    rows = stage.transform(make_frame(spark, [(cell,) for cell in cells], f"x {column_type}")).collect()
    return [row[1] for row in rows]


def test_importing_nnlib_needs_no_spark():
    code = "import sys, nnlib; assert not {'pyspark', 'pyarrow'} & set(sys.modules); sys.modules['pyarrow'] = None\n"
    done = subprocess.run([sys.executable, "-c", f"{code}import nnlib.spark"], capture_output=True, text=True)
    assert done.stderr.endswith("nnlib.spark needs pyarrow. In nn2dml's clone, run: pip install '.[pyspark]'\n")


def test_a_loaded_net_is_told_to_be_saved(dense):
    with pytest.raises(TypeError, match=r"not a loaded Net\. Call net\.save"):
        Transformer(nnlib.load(dense[1]))


def test_other_columns_stay_as_they_are(spark, dense):
    model, folder = dense
    others = {
        "a.b": 2**62 + 1,
        "`c` d": {"k": [1.5, None]},
        "when": datetime.datetime(2020, 3, 29, 2, 30, 0, 7),
        "price": decimal.Decimal("0.1"),
        "vector": Vectors.sparse(3, {1: 2.0}),
        "nested": (b"\0", "ü"),
    }
    frame = make_frame(spark, [(*others.values(), x.tolist()) for x in X], [*others, "in.`put`"])
    frame = frame.select("*", sql.lit(1).alias("when", metadata={"note": "twice"}))
    scored = Transformer(folder, inputCol="in.`put`", outputCol="out.`put`").transform(frame)
    rows = scored.collect()
    assert scored.schema.fields[:-1] == frame.schema.fields
    assert [row[:-1] for row in rows] == [tuple(row) for row in frame.collect()]
    assert_close(column(rows, "out.`put`"), model(X))


def test_a_null_gives_a_null_and_nan_stays_nan(spark, dense):
    model, folder = dense
    cells = [None] * 5 + [X[0].tolist(), [1.0, None, 2.0, 3.0], X[1].tolist(), [np.nan] * 4]
    results = score_column(spark, Transformer(folder), cells, "array<float>")
    assert [i for i, result in enumerate(results) if result is not None] == [5, 7, 8]
    assert_close(np.array([results[5], results[7]]), model(X[:2]))
    assert np.isnan(results[8]).all()


def test_vectors_go_in_and_come_out(spark, dense):
    model, folder = dense
    vectors = [Vectors.sparse(4, {1: 2, 3: -1}), Vectors.dense(X[0]), Vectors.sparse(4, {}), Vectors.sparse(4, {0: 1})]
    frame = make_frame(spark, [(vector,) for vector in [vectors[0], None, *vectors[1:], *[None] * 4]], ["x"])
    results = [row.y for row in Transformer(folder, outputType="vector").transform(frame).collect()]
    assert [i for i, result in enumerate(results) if result is not None] == [0, 2, 3, 4]
    expected = model(np.array([vector.toArray() for vector in vectors]))
    assert_close(np.array([result.toArray() for result in results if result is not None]), expected)


def test_several_inputs_and_outputs_go_by_name(spark):
    big = 2**53 + 1
    types = {"town": "string", "key": "int64", "area": "float32"}
    inputs = {name: keras.Input((1,), dtype=dtype, name=name) for name, dtype in types.items()}
    town = layers.StringLookup(vocabulary=["Ulm", "Köln"], output_mode="one_hot")(inputs["town"])
    outputs = {
        "rent": layers.Dense(1)(layers.concatenate([keras.ops.cast(town, "float32"), inputs["area"]])),
        "index": layers.IntegerLookup(vocabulary=[big - 1, big])(inputs["key"]),
        "unwanted": inputs["area"] * 2,
    }
    model = randomize(keras.Model(inputs, outputs))
    rows = [("Köln", big, decimal.Decimal("1.5")), ("Ulm", None, decimal.Decimal(1)), ("", big - 1, decimal.Decimal(3))]
    frame = make_frame(spark, rows, "city string, key long, area decimal(5, 2)")
    stage = Transformer(to_folder(model), inputCols={"town": "city"}, outputCols={"index": "i", "rent": "r"})
    first, missing, last = stage.transform(frame).collect()
    x = {"town": [["Köln"], [""]], "key": np.array([[big], [big - 1]]), "area": [[1.5], [3]]}
    expected = model({name: keras.ops.convert_to_tensor(value) for name, value in x.items()})
    assert missing.asDict() == {"city": "Ulm", "key": None, "area": 1, "i": None, "r": None}
    assert [first.i, last.i] == expected["index"].numpy().tolist() == [[2], [1]]
    assert_close(np.array([first.r, last.r]), expected["rent"])


def test_rows_of_unlike_lengths_are_not_padded(spark):
    model = randomize(chain(keras, (None, 2), layers.Conv1D(3, 2), layers.Softmax(axis=1)))
    sequences = [normal((steps, 2), seed) for seed, steps in enumerate([5, 3, 5, 4, 3])]
    stage = Transformer(to_folder(model), inputCol="x")
    cells = [[[1.0, 2.0], None], *(x.tolist() for x in sequences)]
    with_null, *results = score_column(spark, stage, cells, "array<array<double>>")
    assert with_null is None
    for x, result in zip(sequences, results, strict=True):
        assert_close(np.array([result]), model(x[None]))


def test_outputs_keep_their_types(spark):
    x = keras.Input((2,), dtype="int64", name="x")
    words = layers.StringLookup(vocabulary=["a", "ö"], invert=True)(x)
    model = keras.Model(x, {"words": words, "is_large": x > 1, "sum": keras.ops.sum(x, axis=1)})
    scored = Transformer(to_folder(model)).transform(make_frame(spark, [([2, 1],)] + [(None,)] * 4, "x array<int>"))
    types = {"x": "array<int>", "words": "array<string>", "is_large": "array<boolean>", "sum": "bigint"}
    assert dict(scored.dtypes) == types
    assert scored.select(*types).collect() == [([2, 1], ["ö", "a"], [True, False], 3)] + [(None,) * 4] * 4


def test_wide_rows_are_read_a_few_at_a_time(spark):
    width = 3_000_000
    x = keras.Input((width,), name="x")
    stage = Transformer(to_folder(keras.Model(x, keras.ops.sum(x, axis=1))), outputCol="sum")
    rows = [(f"row {i}", None if i == 2 else Vectors.sparse(width, {i: 1, width - 1: i})) for i in range(7)]
    scored = stage.transform(make_frame(spark, rows, ["name", "x"])).collect()
    assert scored == [(*row, None if i == 2 else i + 1) for i, row in enumerate(rows)]


def encode_png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()


@pytest.fixture(scope="module")
def convolution(tmp_path_factory):
    model = randomize(chain(keras, (4, 6, 3), layers.Conv2D(2, 3)))
    return model, to_folder(model, tmp_path_factory.mktemp("convolution") / "out")


def test_image_files_are_read_as_keras_reads_them(spark, convolution):
    model, folder = convolution
    rng = np.random.default_rng(0)
    files = [encode_png(rng.integers(0, 256, shape, "uint8")) for shape in [(4, 6, 3), (9, 7, 3), (5, 5)]]
    pixels = np.array([keras.utils.load_img(io.BytesIO(file), target_size=(4, 6)) for file in files], "float32")
    stage = Transformer(folder, inputCol="x", preprocess="caffe")
    missing, *results = score_column(spark, stage, [None, *files], "binary")
    assert missing is None
    assert_close(np.array(results), model(keras.applications.resnet50.preprocess_input(pixels)))


def test_a_caffe_nets_images_get_its_own_transform(spark):
    mean = normal((3, 4, 6)) * 100
    blob = type(schema.new_message("BlobProto"))(num=1, channels=3, height=4, width=6, data=mean.ravel())
    Path("mean.binaryproto").write_bytes(blob.SerializeToString())
    transform = 'transform_param { crop_size: 2 scale: 0.25 mean_file: "mean.binaryproto" }'
    folder = translate(net_file(layer("Data", transform, "", "x"), layer("Split")), "out", input_shape=(3, 2, 2))
    pixels = photo("photo.png")
    results = score_column(spark, Transformer(folder), [Path("photo.png").read_bytes()], "binary")
    assert_close(np.array(results), (planes(pixels) - mean)[None, :, 1:3, 2:4] * 0.25)


def test_a_sample_may_be_flat(spark, convolution):
    model, folder = convolution
    x = np.random.default_rng(0).integers(-9, 9, (3, 4, 6, 3))
    results = score_column(spark, Transformer(folder, inputCol="x"), x.reshape(3, -1).tolist(), "array<tinyint>")
    assert_close(np.array(results), model(x))


def test_a_pipeline_is_saved_with_its_model(spark, dense, tmp_path):
    model, folder = dense
    stage = Transformer(shutil.copytree(folder, "copy"), outputCols={"y": "scores"}).setParams(outputType="vector")
    shutil.rmtree("copy")
    frame = make_frame(spark, X.tolist(), list("abcd"))
    stages = [VectorAssembler(inputCols=list("abcd"), outputCol="x"), stage]
    Pipeline(stages=stages).fit(frame).save(str(tmp_path / "a pipeline"))
    loaded = PipelineModel.load(str((tmp_path / "a pipeline").rename(tmp_path / "moved")))
    assert loaded.stages[1].uid == stage.uid
    assert_close(nnlib.load(*tmp_path.glob("moved/stages/1_*/model")).predict(X), model(X))
    assert_close(np.array([row.scores.toArray() for row in loaded.transform(frame).collect()]), model(X))


@pytest.mark.slow
def test_a_stream_is_scored_and_keeps_its_watermark(spark, dense, tmp_path):
    model, folder = dense
    columns = "time timestamp, x array<float>"
    rows = [(datetime.datetime(2020, 1, 1, hour, 10), x.tolist()) for hour, x in enumerate(X)]
    for part in rows[:4], rows[4:]:
        make_frame(spark, part, columns).write.mode("append").parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(columns).option("maxFilesPerTrigger", 1).parquet(str(tmp_path / "in"))
    scored = Transformer(folder).transform(stream.withWatermark("time", "1 second"))
    hourly = scored.groupBy(sql.window("time", "1 hour")).agg(sql.first("y").alias("y"))
    hourly.writeStream.format("memory").queryName("hourly").trigger(availableNow=True).start().awaitTermination()
    closed_windows = spark.table("hourly").orderBy("window").collect()
    assert_close(column(closed_windows, "y"), model(X[:-1]))


def test_a_worker_loads_once_compiles_nothing_and_has_the_tasks_threads(spark, dense):
    shutil.copytree(dense[1], "out")
    log = Path("loads.txt").absolute()
    with Path("out/model.py").open("a") as script:
        script.write("\nimport os\nfrom nnlib.engines.cpu.library import thread_count\n")
        script.write(f"print(os.getpid(), thread_count(), file=open({str(log)!r}, 'a'), flush=True)\n")
    stage = Transformer("out")
    frame = spark.range(40, numPartitions=4).select(sql.array_repeat("id", 4).alias("x"))
    for name in "first", "second":
        assert len(stage.transform(frame, {stage.outputCol: name}).collect()) == 40
    loads = log.read_text().splitlines()
    assert len(loads) == len(set(loads)) < 8
    assert {line.split()[1] for line in loads} == {"3"}
    cache = Path(spark.conf.get("spark.executorEnv.NN2DML_CACHE"))
    assert [path for path in cache.glob("kernels-*") if path.is_file()] == []


@pytest.mark.slow
def test_a_worker_without_nnlib_says_what_to_install(spark, dense, tmp_path, monkeypatch):
    Path("sitecustomize.py").write_text("import sys; sys.modules['nnlib'] = None")
    monkeypatch.setitem(spark.sparkContext.environment, "PYTHONPATH", str(tmp_path))
    with pytest.raises(PythonException, match=r"has no module 'nnlib'\. On every worker, .* -m pip install \. pyarrow"):
        score_column(spark, Transformer(dense[1]), X.tolist(), "array<float>")


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        (["array(1.0) as X"], {}, ["no column 'x'", "Is 'X' meant"]),
        (["'1' as x"], {}, ["column 'x' is string", "takes numbers"]),
        (["id as x"], {}, ["column 'x' is bigint", "(N, 4)", "array<float>"]),
        (["array(array(id)) as x"], {}, ["column 'x' is array<array<bigint>>", "(N, 4)"]),
        (["x'00' as x"], {}, ["column 'x' is binary", "no image"]),
        (["array(id) as x", "array(id) as x"], {}, ["2 columns named 'x'"]),
        (["array(id) as x", "id as Y"], {}, ["second column 'y'"]),
        (["array(id) as x"], {"preprocess": "unit"}, ["image files only"]),
        (["array(id) as x"], {"outputCols": {"z": "z"}}, ["no output 'z'", "'y'"]),
        (["array(id) as x"], {"inputCol": "x", "inputCols": {"x": "x"}}, ["not both"]),
        (["array(id) as x"], {"inputCols": ["x"]}, ["inputCols", "dict"]),
        (["array(id) as x"], {"engine": "spark"}, ["engine is 'spark'", "'cpu'"]),
        (["array(id) as x"], {"resize": "large"}, ["'large' must be a size"]),
    ],
)
def test_what_the_schema_shows_is_refused_on_the_driver(spark, dense, columns, options, words):
    with pytest.raises((TypeError, ValueError)) as caught:
        Transformer(dense[1], **options).transform(spark.range(1).selectExpr(*columns))
    assert_names(str(caught.value), *words)


def test_an_assembled_vector_of_a_wrong_length_is_refused_on_the_driver(spark, dense):
    frame = VectorAssembler(inputCols=["id"], outputCol="x").transform(spark.range(1))
    with pytest.raises(ValueError, match="column 'x' is vector of 1 values, but the input 'x' takes 4"):
        Transformer(dense[1]).transform(frame)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([[0.0] * 72, [0.0] * 71, [0.0] * 73], "a row has 71 values, but the input .* takes 72"),
        pytest.param([[[[0.0] * 3] * 6] * 3 + [[[0.0] * 3] * 5]], "arrays of 6 and of 5", marks=pytest.mark.slow),
        pytest.param([[[[0.0] * 6] * 4] * 3], r"\(N, 4, 6, 3\).* channels come first", marks=pytest.mark.slow),
        pytest.param([Vectors.sparse(2**30, {})], "1073741824 values, but must have 72", marks=pytest.mark.slow),
        pytest.param([b"<html>"], "starts with b'<html>', it is not an image", marks=pytest.mark.slow),
        pytest.param([encode_png(np.zeros((4, 6), "uint16"))], "more than 8 bits", marks=pytest.mark.slow),
    ],
)
def test_a_bad_value_names_its_column(spark, convolution, cells, words):
    frame = make_frame(spark, [(cell,) for cell in cells], ["my pixels"])
    with pytest.raises(PythonException, match=f"column 'my pixels': .*{words}"):
        Transformer(convolution[1], inputCol="my pixels").transform(frame).collect()


@pytest.mark.skipif(not pyspark.__version__.startswith("3."), reason="Spark 4 limits their bytes itself")
def test_huge_arrow_batches_are_warned_of(spark):
    stage = Transformer(to_folder(chain(keras, (2**27,), layers.ReLU())), inputCol="x")
    with pytest.warns(UserWarning, match="maxRecordsPerBatch to 1$"):
        stage.transform(spark.range(1).selectExpr("array(id) as x"))


def centre_on_the_batch():
    x = keras.Input((3,))
    return keras.Model(x, x - keras.ops.mean(x, axis=0, keepdims=True))


def pad_to_the_longest():
    text = keras.Input((1,), dtype="string")
    embedded = layers.Embedding(4, 2)(layers.TextVectorization(vocabulary=["a", "b"])(text))
    return keras.Model(text, layers.GlobalAveragePooling1D()(embedded))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: stateful.regressor(keras), "carries the states"),
        (centre_on_the_batch, "depend on each other"),
        (pad_to_the_longest, "output_sequence_length"),
    ],
)
def test_a_model_whose_rows_depend_on_each_other_is_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        Transformer(to_folder(build()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "rows"),
    [
        (("return [t.y], t", "return [t.y - t.y.mean(axis=0)], t"), 7),
        (("return [t.y], t", "return [nn.softmax(t.y, axis=0)], t"), 1),
        (("\nif __name__", "\ndef predict(p, x):\n    return forward(p, x - x.mean(axis=0))[0][0]\n\nif __name__"), 7),
    ],
)
def test_an_edit_that_mixes_the_rows_is_refused(spark, dense, change, rows):
    shutil.copytree(dense[1], "out")
    edit(change)
    with pytest.raises(PythonException, match="mixes the samples of a batch, so it cannot be a Transformer"):
        score_column(spark, Transformer("out"), X[:rows].tolist(), "array<float>")


@pytest.mark.slow
def test_an_edit_that_swaps_the_outputs_is_refused(spark):
    x = keras.Input((4,), name="x")
    to_folder(keras.Model(x, [layers.Dense(2, name=name)(x) for name in "ab"]))
    edit(("return [t.a, t.b], t", "return [t.b, t.a], t"))
    with pytest.raises(PythonException, match="gives other outputs than"):
        score_column(spark, Transformer("out"), X.tolist(), "array<float>")


@pytest.fixture(scope="module")
def successor(tmp_path_factory):
    x = keras.Input((1,), dtype="int64", name="x")
    return to_folder(keras.Model(x, x + 1), tmp_path_factory.mktemp("successor") / "out")


def test_a_whole_decimal_keeps_every_digit(spark, successor):
    cells = [decimal.Decimal(2**53 + 1), None, decimal.Decimal(-3)]
    assert score_column(spark, Transformer(successor), cells, "decimal(38, 18)") == [[2**53 + 2], None, [-2]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "words"),
    [("1.000000000000000001", "column 'x': .* has a fraction"), (2**53, "column 'y': a Vector would round")],
)
def test_no_integer_is_rounded(spark, successor, cell, words):
    stage = Transformer(successor, outputCol="y", outputType="vector")
    with pytest.raises(PythonException, match=words):
        score_column(spark, stage, [decimal.Decimal(cell)], "decimal(38, 18)")


@pytest.mark.slow
@pytest.mark.parametrize("index", [-1, 4])
def test_a_sparse_index_cannot_reach_another_row(spark, dense, index):
    rows = [f'{{"x": {{"type": 0, "size": 4, "indices": [{i}], "values": [1.0]}}}}\n' for i in (0, index, 0)]
    Path("vectors.json").write_text("".join(rows))
    frame = spark.read.json(str(Path("vectors.json").absolute()), StructType().add("x", VectorUDT()))
    with pytest.raises(PythonException, match=f"column 'x': a sparse Vector has the index {index}"):
        Transformer(dense[1]).transform(frame).select("y").collect()
