"""Integers keep every digit in the commands' readers and writers."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnlib.command.results.collector import OutputCollector
from nnlib.command.results.png_writer import PngWriter
from nnlib.command.results.printing import NanReporter, SamplePrinter, TopKPrinter
from nnlib.command.results.semantics import OutputSemantics
from nnlib.common.dtypes import DType
from nnlib.data.image_options import RESIZE_METHODS, ImageOptions, ResizeOption
from nnlib.data.input_files import InputFiles
from nnlib.storage.manifest import Input
from tests.support.command import photo
from tests.support.compare import assert_names

BIG = 2**53 + 1  # the first that float64 rounds
LEAST, GREATEST = -(2**63), 2**63 - 1
OUTPUT = OutputSemantics("y", None, channel_axis=3)


def integer_input(*files, shape=(2,), **options):
    spec = Input((None, *shape), channels_last=True, dtype=DType.INTEGER)
    return InputFiles(list(map(Path, files)), {"x": spec}, ImageOptions(**options), {})


def samples(count):
    np.save("x.npy", np.zeros((count, 2)))
    return integer_input("x.npy")


@pytest.mark.parametrize(
    "text",
    [
        f"{BIG},3\n{LEAST},{GREATEST}",
        f"{BIG}.0,3.0\n{LEAST}, {GREATEST} ",
        f"9.007199254740993e15 3.000e+00\n{LEAST} {GREATEST}",
        f";a;b\nfirst;{BIG};3,0\nsecond;{LEAST};{GREATEST}",
    ],
)
def test_a_csv_keeps_every_digit(text):
    Path("x.csv").write_text(text)
    [x] = integer_input("x.csv").read_all()
    assert (x.dtype, x.tolist()) == ("int64", [[BIG, 3], [LEAST, GREATEST]])


@pytest.mark.parametrize(
    "cell", ["3.5", f"{BIG}.5", str(GREATEST + 1), str(LEAST - 1), "1e99999999", "nan", "inf", "x"]
)
def test_a_csv_cell_that_is_no_int64_is_named(cell):
    Path("x.csv").write_text(f"5,6\n7,{cell}")
    with pytest.raises(ValueError, match=f"x.csv: line 2, column 2: '{cell}' is not a whole number"):
        integer_input("x.csv")


def test_files_of_different_types_are_joined_exactly():
    np.save("signed.npy", [[BIG, -BIG]])
    np.save("floats.npy", np.array([[3, 4]], "float32"))
    np.savez("unsigned.npz", np.array([[BIG + 2, 0]], "uint64"))
    inputs = integer_input("signed.npy", "floats.npy", "unsigned.npz")
    for [x] in inputs.read_all(), *inputs.read_pieces(lambda *_: 3):
        assert x.tolist() == [[BIG, -BIG], [3, 4], [BIG + 2, 0]]


@pytest.mark.parametrize("value", [3.5, np.nan, 2.0**63, np.uint64(2**63)])
def test_joining_does_not_round(value):
    np.save("a.npy", [[1, 2]])
    np.save("b.npy", np.full((1, 2), value))
    with pytest.raises(ValueError, match=r"input 'x' holds .* whole numbers"):
        integer_input("a.npy", "b.npy").read_all()


def test_images_give_whole_numbers():
    pixels = photo("x.png")
    assert integer_input("x.png", shape=(4, 6, 3)).read_all()[0].tolist() == [pixels.tolist()]
    for method in RESIZE_METHODS:
        [x] = integer_input("x.png", shape=(5, 5, 3), resize=ResizeOption(method=method)).read_all()
        assert (x == x.astype("uint8")).all()


@pytest.mark.parametrize("pieces", [[range(2)], [range(1), range(1, 2)]])
def test_outputs_are_saved_and_printed_with_every_digit(pieces, tmp_path_factory):
    y = np.array([[BIG, LEAST], [GREATEST, 0]])
    saver = OutputCollector(samples(2), tmp_path_factory.mktemp("saver"), Path("y.npz"))
    printer = OutputCollector(samples(2), tmp_path_factory.mktemp("printer"), None)
    for sink in saver, printer, NanReporter():
        for rows in pieces:
            sink.add(rows, {"y": y[rows], "half": np.full(len(rows), 0.5, "float32")})
    saver.finish()
    with np.load("y.npz") as file:
        np.testing.assert_array_equal(file["y"], y, strict=True)
        np.testing.assert_array_equal(file["half"], np.full(2, 0.5, "float32"), strict=True)
    assert_names(printer.finish(), *map(str, y.flat))
    assert_names(SamplePrinter(samples(2)).add(range(2), {"y": y[:, 0]}), str(BIG), str(GREATEST))


def test_top_k_tells_neighbours_apart():
    printer = TopKPrinter(samples(1), [OUTPUT], ["cat", "oak", "dog"], top=3)
    said = printer.add(range(1), {"y": np.array([[LEAST, BIG - 1, BIG]])})
    assert " ".join(said.split()) == f"x.npy {BIG} 2 dog {BIG - 1} 1 oak {LEAST} 0 cat"


@pytest.mark.parametrize(
    ("rule", "values", "want"),
    [
        (None, [BIG, BIG + 1, BIG + 2, BIG + 3], [0, 85, 170, 255]),
        (None, [LEAST, LEAST // 2, GREATEST // 2, GREATEST], [0, 64, 191, 255]),
        ("raw", [-1, 7, 255, BIG], [0, 7, 255, 255]),
        ("classes", [0, 1, 2, 300], [0, 1, 2, 300]),
    ],
)
def test_pictures(rule, values, want):
    writer = PngWriter(samples(1), [OUTPUT], Path("y.png"), True, rule, label_count=0)
    writer.add(range(1), {"y": np.reshape(values, (1, 2, 2))})
    assert f"from {values[0]} to {values[-1]}" in writer.finish()
    with Image.open("y.png") as image:
        assert np.ravel(image).tolist() == want
