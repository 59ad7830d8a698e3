"""python model.py predict, on arrays and with labels"""

import io
import json
import os
import pickle
import pty
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nnlib
from nnlib.command import streaming
from nnlib.data import csv_files, label_files
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.command import caffe_net, command, failure, predicted, printed
from tests.support.compare import assert_close, assert_names, normal, translated
from tests.support.memory import allocating_less_than

X = normal((3, 2, 2))


def written(path, content):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(path)


@pytest.fixture
def identity():
    caffe_net((2, 2), top="file")  # a keyword of np.savez


@pytest.fixture
def batches(monkeypatch):
    """The size of each call of predict, with pieces of eight values."""
    sizes, predict = [], nnlib.Net.predict
    monkeypatch.setattr(streaming, "_PIECE", 8)

    def counting(net, inputs):
        sizes.append(len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs))
        return predict(net, inputs)

    monkeypatch.setattr(nnlib.Net, "predict", counting)
    return sizes


def test_files_are_joined_and_run_in_pieces(identity, batches):
    x = normal((7, 2, 2))
    np.save("a.npy", x[:3])
    np.savez("b.npz", anything=x[3:6])
    np.savetxt("c.csv", x[6:].reshape(1, -1), delimiter=",")
    assert_close(predicted("a.npy", "b.npz", "c.csv"), x, 0)
    assert batches == [2, 2, 2, 1]
    assert printed("a.npy").startswith("'file' (3, 2, 2)\n[[[ 0.12573")
    assert sorted(map(str, Path().iterdir())) == ["a.npy", "b.npz", "c.csv", "net.prototxt", "out", "y.npz"]


def test_samples_that_depend_on_each_other_stay_together(batches):
    net, x = caffe_net((4,), "BatchNorm", "batch_norm_param { use_global_stats: false }"), normal((5, 4))
    np.save("a.npy", x[:2])
    np.save("b.npy", x[2:])
    assert_close(predicted("a.npy", "b.npy"), net.predict(x), 0)
    assert batches == [5, 5]


def test_several_inputs(batches):
    difference = layer("Eltwise", "eltwise_param { coeff: [1, -1] }", "a b")
    translated(net_file(data("a", 1, 2, 2), data("b", 1, 2, 2), difference))
    np.savez("both.npz", b=X, a=3 * X)
    np.save("b.npy", X)
    np.save("short.npy", X[:2])
    assert_close(predicted("both.npz"), 2 * X)
    assert_close(predicted("both.npz", "b.npy"), 2 * X)
    assert_names(failure("b.npy"), "['a', 'b']")
    assert_names(failure("short.npy", "b.npy"), "equally many", "'a': 2")


def test_a_terminal_gets_a_bar_and_a_pipe_the_results(identity):
    np.save("x.npy", X)
    code = "import runpy, nnlib.command.streaming as p; p._PIECE = 8; runpy.run_path('out/model.py', None, '__main__')"
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(
        [sys.executable, "-c", code, "predict", "x.npy"], stdout=subprocess.PIPE, stderr=theirs, env=environment
    )
    os.close(theirs)
    assert_names(os.read(ours, 9999).decode(), "Predicting", "0/3")
    assert done.stdout.decode() == printed("x.npy")


CLEAN = [[1, 2.5, 3], [4, 5, -6]]


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5,3\n4,5,-6",
        "\ufeff1,2.5,3\r\n\r\n4,5,-6\r\n\r\n",
        "1,2.5,3\r4,5,-6\r",
        'a,"b; c",é\n"1", 2.5 ,3e0\n,,\n4,5,-6\n',
        "größe,b,c\n1,2.5,3\n4,5,-6".encode("latin-1"),
        "1,2.5,3,\n4,5,-6,,\n",
        "a;b, c;d\n1;2,5;3\n4;5;-6;\n",
        "1;2.5;3\n4;5;-6",
        "1\t2.5\t3\n4\t5\t-6",
        "# from np.savetxt\n  1.0e0  2.5 3 \n4 5 -6\n",
        "0,1,2\n1.0,2.5,3.0\n4.0,5.0,-6.0\n",
        ",0,1,2\n0,1,2.5,3\n1,4,5,-6\n",
        '"","a","b","c"\n"first",1,2.5,3\n"second",4,5,-6\n',
        "Unnamed: 0,0,1,2\n7,1,2.5,3\n3,4,5,-6\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert csv_files.read(written("x.csv", text), []).tolist() == CLEAN


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3\n1,,3", "line 2, column 2"),
        (",2,3\n1,2,3", "line 1, column 1"),
        ("1,2,3\n\n1,2", "line 3 has 2"),
        ("a,b\n1,2,3", "line 1 has 2"),
        ("x\n0,5\n1,5", "line 1 has 1"),
        ("N/A\n1", "line 1, column 1"),
        ("A title\na,b\n1,2", "line 2, column 1: 'a'"),
        ('"1,5","2,5"', "point for decimals"),
        ("1.234,5;2\n3;4", "line 1"),
        ("1.500;2\n3;4", "'1.500' in line 1 may group thousands"),
        ("1.5;2\n3;4,5", "thousands"),
        ("0,1,2\n7,8,9", "pandas"),
        ("0\n0.5", "pandas"),
        ("1,2\n3,4".encode("utf-16"), "UTF-16"),
        ("\n", "no rows"),
    ],
)
def test_bad_or_ambiguous_csv(text, words):
    with pytest.raises(ValueError, match=words):
        csv_files.read(written("x.csv", text), [])


def test_the_number_of_samples_shows_that_targets_lack_the_header_of_pandas():
    file = written("y.csv", "0,1\n1,0\n0,1")
    assert csv_files.read(file, [], count=3).tolist() == [[0, 1], [1, 0], [0, 1]]
    with pytest.raises(ValueError, match="pandas"):  # the spare row could as well be the last
        csv_files.read(file, [], count=2)


def test_what_is_left_out_of_a_csv_is_said(identity):
    written("x.csv", ",a,b,c,d\n0,1,2,3,4\n,,,,\n2,5,6,7,8")
    assert_names(command("predict", "x.csv").stderr, "line 1 (,a,b,c,d) as a header", "index", "line 3")
    written("x.csv", "1,2,3,4\n0.5,0.1,0.2,0.3")
    assert_names(command("predict", "x.csv").output, "line 1 (1,2,3,4) as a sample", "(2, 2, 2)")
    written("x.csv", "0,1,2,3,5\n1,5,6,7,8")
    assert_names(failure("x.csv"), "x.csv", "5 values", "needs 4", "index")
    np.save("x.npy", normal((4, 2, 2)))
    written("y.csv", "0,1,1,1\n1,0,0,0\n2,1,1,1\n3,0,0,0")
    assert_names(command("evaluate", "x.npy", "y.csv", "--loss", "mse").stderr, "y.csv", "counts the rows")


def test_nan_is_named_and_has_no_class():
    caffe_net((2,))
    np.save("x.npy", [[0.25, 0.75], [np.nan, 1]])
    written("labels.txt", "cat\ndog")
    assert_names(command("predict", "x.npy", "-o", "y.npz").stderr, "'y' holds NaN")
    first, second = command("predict", "x.npy", "--labels", "labels.txt").stdout.split("x.npy[1]")
    assert ("dog" in first, second.strip()) == (True, "no class: the scores hold NaN")


def test_bad_files(identity):
    np.savez("two.npz", a=X, b=X)
    np.save("flat.npy", X.ravel())
    np.save("none.npy", X[:0])
    np.save("words.npy", ["a"])
    written("notes.txt", "hello")
    assert_names(failure("absent.npy"), "absent.npy")
    assert_names(failure("two.npz"), "['a', 'b']", "'x'")
    assert_names(failure("flat.npy"), "flat.npy", "(N, 2, 2)", "(12,)")
    assert_names(failure("none.npy"), "none.npy", "empty")
    assert_names(failure("words.npy"), "words.npy", "real numbers")
    assert_names(failure("notes.txt"), "not an image")
    assert_names(failure("flat.npy", "--preprocess", "tf"), "image files only")
    assert_names(failure("two.npz", "-o", "two.npz", status=2), "would be lost")
    assert_names(failure("two.npz", "-o", "y.xls", status=2), ".npz")


class Trap:
    def __reduce__(self):
        return open, ("it ran", "w")


@pytest.mark.parametrize("file", ["objects.npy", "objects.npz", "field.npy", "pickle.npy", "pickle.npz"])
def test_pickled_data_is_never_run(identity, file):
    np.save("x.npy", X)
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", x=np.array([Trap()]))
    np.save("field.npy", np.array([(1, Trap())], "f4,O"))
    written("pickle.npy", pickle.dumps(Trap()))
    written("pickle.npz", pickle.dumps(Trap()))
    for arguments in ["predict", file], ["evaluate", "x.npy", file, "--loss", "mse"]:
        result = command(*arguments)
        assert result.exit_code == 1
        assert_names(result.output, file, "np.save" if file.startswith("pickle") else "pickled")
    assert not Path("it ran").exists()


@pytest.mark.parametrize("rows", [2**26, 2**80])
def test_a_huge_declared_shape_is_refused_before_allocating(identity, rows):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (rows, 2, 2)})
    written("x.npy", header.getvalue())
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.write("x.npy")
    with allocating_less_than(2**24):
        messages = failure("x.npy"), failure("x.npz")
    assert [f"declares the shape ({rows}, 2, 2)" in message for message in messages] == [True, True]


def ranked(*arguments):
    return " ".join(printed(*arguments, "--labels", "labels.txt").split())


def test_best_classes(batches):
    caffe_net((3,))
    written("x.csv", "0.2,0.7,0.1\n0.1,0.3,0.6\n0.5,0.4,0.1")
    written("labels.txt", "cat\nchêne\ndog")
    want = (
        "x.csv[0] 0.7000 1 chêne 0.2000 0 cat x.csv[1] 0.6000 2 dog 0.3000 1 chêne x.csv[2] 0.5000 0 cat 0.4000 1 chêne"
    )
    assert ranked("x.csv", "--top", "2") == want
    for text, words in {"cat\n\ndog": "2 labels", "name\ncat\noak\ndog": "'name', is a header"}.items():
        assert_names(failure("x.csv", "--labels", str(written("labels.txt", text))), words)


def test_each_output_that_fits_the_labels_is_ranked():
    translated(net_file(data("x", 1, 2), layer("ReLU", tops="a"), layer("AbsVal", tops="b")))
    written("x.csv", "1,-2")
    written("labels.txt", "cat\ndog")
    assert ranked("x.csv", "--top", "1") == "x.csv 'a' 1.0000 0 cat x.csv 'b' 2.0000 1 dog"


def test_one_score_is_the_second_of_two_classes_only_if_its_meaning_is_known():
    np.save("x.npy", [[np.log(1.5)]])
    written("labels.txt", "cat\ndog")
    caffe_net((1,), "Sigmoid")
    assert ranked("x.npy") == "x.npy 0.6000 1 dog 0.4000 0 cat"
    caffe_net((1,))
    assert_names(failure("x.npy", "--labels", "labels.txt"), "sigmoid")


NAMES = ["cat", "chêne vert", "dog"]
SYNSETS = ["n01 cat", "n02 chêne vert", "n03 dog"]


@pytest.mark.parametrize(
    ("suffix", "text", "want"),
    [
        (".txt", "\ufeffcat\r\n chêne vert \r\n\r\ndog\r\n\r\n", NAMES),
        (".csv", "cat,\rchêne vert,\rdog,\r,", NAMES),
        (".txt", "0 cat\n1\tchêne vert\n2: dog", NAMES),
        (".csv", "id;name\n0;cat\n1;chêne vert\n2;dog", NAMES),
        (".csv", '"0","cat"\n"1","chêne\nvert"\n"2","dog"', NAMES),
        (".csv", ",0\n0,cat\n1,chêne vert\n2,dog", NAMES),
        (".csv", "sep=;\nOur classes\n\nid;name\n0;cat\n1;chêne vert\n2;dog", NAMES),
        (".csv", "name,id\ncat,0\nchêne vert,1\ndog,2", NAMES),
        (".csv", "0.0,cat\n1.0,chêne vert\n2.0,dog", NAMES),
        (".txt", "0.0 mm\n1.0 mm", ["0.0 mm", "1.0 mm"]),
        (".txt", "cat\ndog\nstage 2\nstage 1", ["cat", "dog", "stage 2", "stage 1"]),
        (".txt", "n01 cat\nn02 chêne vert\nn03 dog\n", SYNSETS),
        (".txt", "other\nstage 0\nstage 1", ["other", "stage 0", "stage 1"]),
        (".txt", "1\n10\n2", ["1", "10", "2"]),
        (".txt", "a\x1b[2J\nb", ["a\\x1b[2J", "b"]),
        (".json", json.dumps({str(i): SYNSETS[i].split(" ", 1) for i in (2, 0, 1)}), SYNSETS),
        (".json", json.dumps({"dog": 2, "cat": 0, "chêne vert": 1}), NAMES),
        (".json", "\ufeff" + json.dumps(NAMES, ensure_ascii=False), NAMES),
        (".prototxt", 'item { name: "18" label: 1 display_name: "dog" }\nitem { name: "ü" label: 0 }', ["ü", "dog"]),
    ],
)
def test_labels_as_people_save_them(suffix, text, want):
    assert label_files.read(written(f"labels{suffix}", text)) == want


@pytest.mark.parametrize(
    ("suffix", "text", "words"),
    [
        (".txt", "chêne".encode("latin-1"), "Latin-1"),
        (".txt", "cat\ndog".encode("utf-16"), "UTF-16"),
        (".txt", "cat\ndog".encode("utf-16-le"), "UTF-16"),
        (".txt", "\n\n", "no labels"),
        (".txt", "1 dog\n0 cat", "not in order"),
        (".txt", "cat,2\ndog,0\noak,1", "not in order"),
        (".json", '{"1": "cat", "2": "dog"}', "none is number 0"),
        (".json", '{"cat": 0, "dog": 0}', "none is number 1"),
        (".json", '[{"name": "cat"}]', "list of names"),
        (".json", '["cat",', "line 1"),
        (".prototxt", 'item { name: "cat" label: 1 }', "none is number 0"),
        (".prototxt", 'layer { name: "cat" }', "not SSD's label map"),
    ],
)
def test_bad_or_ambiguous_labels(suffix, text, words):
    with pytest.raises(ValueError, match=rf"labels\{suffix}.*{words}"):
        label_files.read(written(f"labels{suffix}", text))
