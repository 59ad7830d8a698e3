"""model.py on CSV files with named columns, and its CSV output"""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnlib
from nnlib.command import streaming
from nnlib.common.dtypes import DType
from nnlib.data import tables
from nnlib.data.image_options import ImageOptions
from nnlib.data.input_files import InputFiles
from nnlib.data.table_columns import ColumnOptions
from nnlib.storage.manifest import Input
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import caffe_net, command, failure, photo, predicted, printed
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.names import AWKWARD_NAMES, net_named

TYPES = {"town": DType.STRING, "age": DType.INTEGER, "height": DType.FLOAT}
CLEAN = {"town": ["Köln", "NA"], "age": [2**53 + 1, -3], "height": [1.5, 2]}
AGE = 2**53 + 1


def written(content, path="x.csv"):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(*files, types=TYPES, **options):
    """Return the inputs' values, and the notes."""
    specs = {name: Input((None, 1), dtype=dtype) for name, dtype in types.items()}
    inputs = InputFiles(list(map(Path, files)), specs, ImageOptions(), {}, ColumnOptions(**options))
    return {name: x[:, 0].tolist() for name, x in zip(types, inputs.read_all(), strict=True)}, "\n".join(inputs.notes)


def rows_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "text",
    [
        f"town,age,height\nKöln,{AGE},1.5\nNA,-3,2",
        f'\ufeffid,height,"a; b; c; d; e; f",age,town,id\r\n'
        f'7,1.5,"x\r\n""y""",{AGE}.0,Köln,7\r\n\r\n8,2e0,,-3,NA,8\r\n,,,,,\r\n',
        f"\n Town ,AGE ,height\rKöln, {AGE} ,1.5\r  \rNA,-3,2\r",
        f'town, age, height\n"Köln", {AGE}, 1.5\n NA, -3, 2',
        f"town;age;height;a, b, c, d, e\nKöln;{AGE};1,5;x\nNA;-3,0;2,000;y",
        f"town;age;height;weight, kg;size, cm\nKöln;{AGE};1,5;2,5;3\nNA;-3;2;0;0",
        f"town\tage\theight\nKöln\t{AGE}\t1.5\nNA\t-3\t2.000",
        f",town,age,height,\n0,Köln,{AGE},1.5,\n1,NA,-3,2,",
        f"town,Town,age,height\nKöln,x,{AGE},1.5,\nNA,y,-3,2,",
    ],
)
@pytest.mark.parametrize("cells_per_chunk", [1, 100])
def test_tables_as_people_save_them(text, cells_per_chunk, monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_PER_CHUNK", cells_per_chunk)
    assert read(written(text))[0] == CLEAN


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("town,age,hieght\nUlm,1,2", "no column 'height'. Is 'hieght' meant to be 'height'"),
        ("Ulm,1,2\nRom,3,4", "no column 'town', 'age', 'height'.*first row must name"),
        ("Our customers\ntown,age,height\nUlm,1,2", "It has 'Our customers'"),
        ("town,age,height,age\nUlm,1,2,3", "2 columns named 'age', such as columns 2 and 4"),
        ("town,Age,height,AGE\nUlm,1,2,3", "2 columns named 'age'"),
        ("town,age,height\nUlm,1,2\nKöln,1,2".encode("latin-1"), "line 3 is not UTF-8"),
        ("town,age,height\nUlm,1,2".encode("utf-16"), "line 1 is not UTF-8"),
        ("town,age,height\nUlm,1,2".encode("utf-16-le"), "UTF-16"),
        ('town,age,height\n"U\nlm",1,2\nRom,,2', "line 4, column 'age': '' is empty.*--fill"),
        ("town,age,height\nUlm,1,NA", "column 'height': 'NA' is a missing value"),
        ("town,age,height\nUlm,1.5,2", "column 'age': '1.5' is not a whole number"),
        (f"town,age,height\nUlm,{2**63},2", "is not a whole number within int64"),
        ("town,age,height\nUlm,1,2 m", "'2 m' is not a number"),
        ('town,age,height\nUlm,1,"2,5"', "'2,5' is not a number"),
        ("town;age;height\nUlm;1.000;2", "'1.000' has a mark that may group thousands"),
        ("town;age;height\nUlm;1;1.500\nUlm;1;2,5", "line 2, column 'height'.*thousands"),
        ("age,height,town\n1,2,Ulm\n1,2,Rom, Italy", "line 3 has 4 cells, but the header has 3.*quotes"),
        ("age,height,town\n1,2,Rom, Italy", "line 2 has 4 cells"),
        ("age,height,town\n1,2,Ulm\n1,2", "line 3 has 2 cells"),
        ('age,height,town\n1,2,"Ulm\n1,2,Rom', "line 2 has a stray quote"),
        ("town,age,height\nUlm,1,2\ntown,age,height", "line 3 repeats the header"),
        ("town,age,height\n", "no samples"),
        ("", "no rows"),
    ],
)
def test_bad_or_ambiguous_tables(text, words):
    with pytest.raises(ValueError, match=f"x.csv: .*{words}"):
        read(written(text))


def test_empty_cells_and_spaces():
    file = written("town,age,height\n Ulm,,True\n,NA,\n")
    values, notes = read(file, fills=["0", "age=40"])
    assert values == {"town": [" Ulm", ""], "age": [40, 40], "height": [1, 0]}
    assert_names(notes, "'town' as the text '', the first at line 3", "'age' as 40", "kept the spaces")
    assert read(file, fills=["0", "town=?"])[0]["town"] == [" Ulm", "?"]
    with pytest.raises(ValueError, match="the 'nan' of --fill is not a whole number"):
        read(file, fills=["nan"])


def test_names_that_differ_only_by_case_do_not_share_a_column():
    types = dict.fromkeys("xX", DType.FLOAT)
    assert read(written("X,x\n1,2"), types=types)[0] == {"x": [2], "X": [1]}
    with pytest.raises(ValueError, match="no column 'X'"):
        read(written("x,y\n1,2"), types=types)


def test_tables_that_name_all_inputs_are_joined_even_if_there_is_one_for_each():
    files = [written(f"height,age,town\n{i},{i},{i}", f"{i}.tsv") for i in range(3)]
    assert read(*files)[0] == {"town": ["0", "1", "2"], "age": [0, 1, 2], "height": [0, 1, 2]}


TEXT = {"text": DType.STRING}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("x.txt", '\ufeff"a", b\r\n\r\n=1\u2028 \r\n\r\n \r\n'),
        ("reviews", '"a", b\n\n=1\u2028 '),
        ("x.csv", 'review\n"""a"", b"\n""\n\n=1\u2028 \n'),
        ("x.tsv", 'text\n"""a"", b"\n""\n=1\u2028 \n'),
        ("x.tsv", 'id\ttext\n1\t"""a"", b"\n2\t\n3\t=1\u2028 \n'),
    ],
)
def test_text_stays_as_it_is_written(file, content):
    assert read(written(content, file), types=TEXT)[0] == {"text": ['"a", b', "", "=1\u2028 "]}


@pytest.mark.parametrize("file", ["x.txt", "x.csv"])
def test_text_that_only_looks_like_other_text_is_kept_and_noted(file):
    values, notes = read(written("text\nKo\u0308ln\nBad\xa0Ems", file), types=TEXT)
    assert values["text"][-2:] == ["Ko\u0308ln", "Bad\xa0Ems"]
    assert re.search("no-break spaces.* line 3.\n.*accents.* line 2", notes)


def test_other_files_of_text():
    np.save("x.npy", [["a"], ["é"]])
    assert read("x.npy", written("text\n" + "b" * 2**18), types=TEXT)[0] == {"text": ["a", "é", "b" * 2**18]}
    assert read(written("a,b\n1,2"), types=TEXT, chosen={"text": ["b"]})[0] == {"text": ["2"]}
    for file, words in {
        "x.csv": "no column 'text'.*--column",
        written("good\ncafé".encode("latin-1"), "x.txt"): "x.txt: line 2 is not UTF-8",
        written("\n", "empty.txt"): "no text",
        ".": "folder",
    }.items():
        with pytest.raises(ValueError, match=words):
            read(file, types=TEXT)


@pytest.fixture
def difference():
    subtract = layer("Eltwise", "eltwise_param { coeff: [1, -1] }", "a b", tops="y")
    return translated(net_file(data("a", 1, 2), data("b", 1, 2), subtract))


def test_blobs_go_by_name(difference):
    assert difference.predict({"b": [[1, 2]], "a": [[5, 9]]}).tolist() == [[4, 7]]
    assert predicted(written("b_1,a_0,note,b_0,a_1\n2,5,x,1,9")).tolist() == [[4, 7]]
    file = written('p,"q,r",b_0,b_1\n5,9,1,2')
    assert predicted(file, "--column", "a=p", "--column", "a=q,r").tolist() == [[4, 7]]
    assert_names(failure(file, "--column", "p"), "NAME=COLUMN", "['a', 'b']")
    assert_names(failure(file, "--column", "a=p,z"), "no column 'z'")
    assert_names(failure(file, "--column", "a=p"), "1 values", "needs 2")


def test_a_file_for_each_input_goes_by_its_position(difference):
    a, b = written("5,9", "a.csv"), written("1,2", "b.csv")
    assert predicted(a, a).tolist() == [[0, 0]]
    assert "Warning" not in printed(a, b)
    assert_names(printed(b, a), "[[-4. -7.]]", "Warning: The files go in the order ['a', 'b']")


def test_one_input_takes_the_columns_that_have_no_other_use():
    net = caffe_net((2,))
    file = written(",q,id,p\n0,1,k,2")
    assert_names(printed(file, "--keep", "id", "-o", "y.csv"), "'q', 'p' as input 'x'")
    assert rows_of("y.csv") == [["id", "y_0", "y_1"], ["k", "1.0", "2.0"]]
    assert predicted(file, "--column", "p,q").tolist() == [[2, 1]]
    assert predicted(written("x_1,id,x_0\n1,k,2")).tolist() == [[2, 1]]
    assert_names(printed(written("x_1,x_0\n1,2")), "[[1. 2.]]", "in the file's order")
    with pytest.warns(UserWarning, match="whatever they are called"):
        assert net.predict(pd.read_csv("x.csv")).tolist() == [[1, 2]]
    assert_names(failure(written("id,x_0,x_2\nk,1,2")), "no column 'x'", "the 3 columns", "--column")
    assert_names(failure(written("1,2\n3,"), "--fill", "0"), "must name the columns")


def test_csv_output_has_every_digit_in_any_number_of_pieces(monkeypatch):
    caffe_net((2, 2))
    x = normal((5, 2, 2)) * np.float32([1e-20, 1e20])
    np.save("x.npy", x)
    monkeypatch.setattr(streaming, "_PIECE", 8)
    assert "'y_3' for 5 samples" in printed("x.npy", "-o", "new/y.csv")
    frame = pd.read_csv("new/y.csv")
    assert list(frame) == ["y_0", "y_1", "y_2", "y_3"]
    assert np.array_equal(frame.to_numpy("float32"), x.reshape(5, 4))


def test_csv_output_names_images_and_classes():
    caffe_net((3, 4, 6), "Pooling", "pooling_param { pool: AVE global_pooling: true }")
    pixels = photo("in/a.png")
    written("blue\ngreen\nred", "labels.txt")
    printed("in", "--labels", "labels.txt", "-o", "y.csv")
    [row] = pd.read_csv("y.csv").to_dict("records")
    assert (row["file"], row["y_label"]) == ("in/a.png", ["red", "green", "blue"][pixels.mean((0, 1)).argmax()])


def test_a_failure_leaves_the_earlier_output():
    caffe_net((2,), "Reduction")
    written("earlier", "y.csv")
    assert_names(failure(written("1,2\n3,4"), "-o", "y.csv"), "no row for each", ".npz")
    assert_names(failure("x.csv", "-o", "x.csv", status=2), "would be lost")
    assert_names(failure("x.csv", "--keep", "id", status=2), "-o FILE.csv")
    assert Path("y.csv").read_text() == "earlier"


FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-1+1"]


def test_names_and_cells_stay_text():
    names = ["=x", *FORMULAS, *AWKWARD_NAMES]
    net = translated(net_named(names))
    cells = [*FORMULAS, "-1.5", "007", "", 'a,"b"\r;c']
    with Path("x.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["=id", "=x", "class"], *([cell, 1, "c"] for cell in cells)])
    printed("x.csv", "--keep", "=id,class", "-o", "y.csv")
    header, *rows = rows_of("y.csv")
    disarmed = [f"'{formula}" for formula in FORMULAS]
    taken = [name + "_" * (name == "class") for name in AWKWARD_NAMES]
    assert header[:2] == ["'=id", "class"]
    assert sorted(header[2:]) == sorted(disarmed + [f"'{name}" if name[0] == "-" else name for name in taken])
    assert [row[0] for row in rows] == disarmed + cells[len(FORMULAS) :]
    assert {cell for row in rows for cell in row[2:]} == {"2.0"}
    net.fit([[1.0]], dict.fromkeys(net.outputs, np.zeros(1)), loss="mse", optimizer="sgd", history_file="h.csv")
    assert not [name for name in rows_of("h.csv")[0] if name.lstrip()[0] in "=+-@"]


@pytest.fixture
def classifier():
    product = layer("InnerProduct", 'inner_product_param { num_output: 3 weight_filler { type: "xavier" } }', tops="y")
    return translated(net_file(data("x", 1, 2), data("label", 1), product, layer("SoftmaxWithLoss", "", "y label")))


X = [[0.5, 1], [2, -1], [0, 3]]
LABELS = [2, 0, 1]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (["both.csv"], []),
        (["named.csv"], ["--target", "kind", "--labels", "labels.txt"]),
        (["x.npy", "both.csv"], []),
        (["x.npy", "named.csv"], ["--target", "label=kind", "--labels", "labels.txt"]),
        (["named.csv", "y.txt"], ["--column", "p,q"]),
        (["x.npy", "kinds.txt"], ["--labels", "labels.txt"]),
    ],
)
def test_training_on_a_table_equals_training_on_arrays(classifier, files, options):
    np.save("x.npy", X)
    written("p,label,q\n0.5,2,1\n2,0,-1\n0,1,3", "both.csv")
    written("kind,p,q\nNA,0.5,1\ncat,2,-1\nold  oak,0,3", "named.csv")
    written("2\n0\n1\n", "y.txt")
    written("NA\ncat\nold oak\n", "kinds.txt")
    written("cat\nold oak\nNA", "labels.txt")
    loss = classifier.evaluate(X, LABELS)["loss"]
    assert command("evaluate", *files, *options).stdout.startswith(f"loss {loss:.4g}")
    validation = [f"--validation={file}" for file in files]
    result = command("train", *files, *options, *validation, "--optimizer", "sgd")
    assert "val_loss" in result.output
    classifier.fit(X, LABELS, optimizer="sgd")
    assert_close(nnlib.load("out").predict(X), classifier.predict(X), 0)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("p,q,lable\n1,2,0", [], ["no column 'label'", "Is 'lable' meant", "--target COLUMN"]),
        ("p,q,label\n1,2,", ["--fill", "0"], ["line 2, column 'label'", "remove the row"]),
        ("p,q,label\n1,2,cat", [], ["'cat' is not a number", "--labels"]),
        ("p,q,label\n1,2,cow", ["--labels", "labels.txt"], ["line 2", "'cow' is none of", "'cat', 'dog'"]),
        ("id,p,q,label\n7,1,2,0", [], ["the 3 columns that have no other use", "--column"]),
        ("p,label,q,label\n1,0,2,0", [], ["2 columns named 'label'"]),
    ],
)
def test_bad_targets(classifier, text, options, words):
    written("cat\ndog\noak", "labels.txt")
    result = command("train", written(text), *options, "--optimizer", "sgd")
    assert result.exit_code == 1
    assert_names(result.output, "x.csv", *words)


def test_one_frame_holds_the_input_and_the_labels_of_as_many_classes_as_it_has_columns(classifier):
    frame = pd.DataFrame(X, columns=["x_0", "x_1"]).assign(label=LABELS)
    assert classifier.evaluate(frame, frame) == classifier.evaluate(X, LABELS)
