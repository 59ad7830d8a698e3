"""Training on a DataFrame, and exchanging Parquet with Spark. One module, so that they share one JVM."""

import datetime
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as sql

import nnlib
from nnlib.arrow import dataframes
from nnlib.data import table
from tests.support.command import caffe_net, printed
from tests.support.compare import assert_names, normal, translated
from tests.support.datasets import batches_of
from tests.support.spark import spark_session
from tests.support.training import classifier

X = normal((30, 4))
LABELS = np.arange(30) // 10
SETUP = {"optimizer": "adam", "batch_size": 4, "epochs": 2}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {"spark.sql.execution.arrow.maxRecordsPerBatch": "4"}
    with spark_session("local[2]", tmp_path_factory.mktemp("spark"), settings) as session:
        session.sparkContext.setLogLevel("OFF")
        yield session


@pytest.fixture
def net():
    return translated(classifier())


def is_anything_cached(spark):
    return not spark.sparkContext._jsc.getPersistentRDDs().isEmpty()


@pytest.mark.parametrize("fetch_bytes", [2**25, 3000])
def test_a_dataframe_trains_as_arrays_do(spark, net, fetch_bytes, monkeypatch):
    monkeypatch.setattr(dataframes, "_FETCH_BYTES", fetch_bytes)
    rows = [(i, Vectors.dense(x), "abc"[label], 1 + i / 8) for i, (x, label) in enumerate(zip(X, LABELS, strict=True))]
    frame = spark.createDataFrame(rows[::-1], ["id", "the.`features`", "label", "w"]).orderBy("id")
    frame = frame.withColumn("unused", sql.expr("interval 1 year"))
    on_arrays = nnlib.load("out")
    expected = on_arrays.fit(X, LABELS, sample_weight=1 + np.arange(30) / 8, validation_split=0.2, **SETUP)
    assert net.fit(table(frame, weight="w"), validation_split=0.2, **SETUP) == expected
    assert net.classes == ["a", "b", "c"]
    assert not is_anything_cached(spark)


def test_a_large_partition_is_fetched_in_pieces(spark, monkeypatch):
    monkeypatch.setattr(dataframes, "_FETCH_BYTES", 3000)
    messages = spark.range(100, numPartitions=1).selectExpr("binary(repeat('m', 300)) as message", "id as number")
    pieces = dataframes._bound_partitions(messages).rdd.glom().collect()
    assert max(map(len, pieces)) <= 20
    assert [row.number for piece in pieces for row in piece] == list(range(100))


def test_every_epoch_has_the_same_rows_of_a_random_plan(spark, net):
    frame = spark.range(12).selectExpr("array_repeat(double(reflect('java.lang.Math', 'random')), 4) x", "id % 3 label")
    first, second = batches_of(net, frame, optimizer="sgd", epochs=2, batch_size=12)
    assert len(np.unique(first[0])) == 12
    assert np.array_equal(first[0], second[0])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda frame: frame.selectExpr("'1' x", "0 label"), ["the DataFrame: column 'x' is string"]),
        (lambda frame: frame.selectExpr("interval 1 year x", "0 label"), ["column 'x' is", "interval"]),
        (lambda frame: frame.selectExpr("array(id) x"), ["no column 'label'", "target="]),
        (
            lambda frame: VectorAssembler(inputCols=["id"], outputCol="x").transform(frame.selectExpr("id", "0 label")),
            ["vector of 1 values", "takes 4"],
        ),
        (
            lambda frame: frame.selectExpr("array_repeat(nullif(id, 6), 4) x", "0 label"),
            ["row 6 of the DataFrame", "column 'x' holds a null"],
        ),
        (lambda frame: frame.selectExpr("array(id) x", "0 label").where("false"), ["holds no rows"]),
        (lambda frame: frame.sparkSession.readStream.format("rate").load(), ["is a stream"]),
    ],
)
def test_a_bad_dataframe_is_refused(spark, net, make, words):
    with pytest.raises(ValueError, match="the DataFrame") as caught:
        net.fit(make(spark.range(9)), **SETUP)
    assert_names(str(caught.value), *words)
    assert not is_anything_cached(spark)


def test_spark_reads_back_the_columns_that_it_wrote(spark):
    caffe_net((3,))
    vectors = [Vectors.sparse(3, {1: 2}), None, Vectors.dense(4, 5, 6)]
    late = datetime.datetime(9000, 1, 2, 3, 4, 5, 6)
    rows = [(i, vector, Vectors.dense(i), late, {"k": i}, i % 2) for i, vector in enumerate(vectors)]
    frame = spark.createDataFrame(rows, ["id", "features", "other", "when", "tags", "part"])
    frame.write.partitionBy("part").parquet(str(Path("in").absolute()))
    printed("in", "--column", "features", "-o", "y.parquet")
    source, result = (spark.read.parquet(str(Path(name).absolute())).orderBy("id") for name in ("in", "y.parquet"))
    assert result.dtypes == [*source.drop("features").dtypes, ("y", "array<float>")]
    assert result.drop("y").collect() == source.drop("features").collect()
    assert [row.y for row in result.collect()] == [[0, 2, 0], None, [4, 5, 6]]
