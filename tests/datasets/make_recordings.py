"""Write the folder `recorded`: data that Caffe's own tools convert, and what `caffe train` makes of it.

    python -m tests.datasets.make_recordings FOLDER_WITH_CAFFES_PROGRAMS

The recordings are from BVLC Caffe 1.0, as conda-forge builds it. The nets are smooth: after a few steps with ReLU or
max pooling, rounding alone makes Caffe differ from itself. The JPEGs keep all their colour samples, since that
build has IJG's libjpeg, which fills in missing ones otherwise than libjpeg-turbo does.
"""

import contextlib
import json
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from tests.support.caffe_oracle import layer, net_file
from tests.support.training import XAVIER, dense

RECORDED = Path(__file__).with_name("recorded")
BATCH_SIZES = {"train": 4, "test": 3}
SOLVER = """net: '{name}.prototxt' base_lr: {rate} momentum: 0.9 weight_decay: 0.001 lr_policy: 'inv' gamma: 0.01
power: 0.75 max_iter: {steps} test_interval: 10 test_iter: 3 snapshot_prefix: '{name}' solver_mode: CPU random_seed: 1
"""


def phases(kind, train, test, tops="data label"):
    rules = {"TRAIN": train, "TEST": test}
    return [layer(kind, f"include {{ phase: {phase} }} {text}", "", tops) for phase, text in rules.items()]


def databases(name, transform, tops="data label", backend="LMDB"):
    texts = (
        f"transform_param {{ {transform} }} data_param {{ source: '{name}_{part}' batch_size: {n} backend: {backend} }}"
        for part, n in BATCH_SIZES.items()
    )
    return phases("Data", *texts, tops)


def lists(settings, transform):
    text = "transform_param {{ {} }} image_data_param {{ source: '{}.txt' root_folder: 'photos/' {} }}"
    train = text.format(transform, "train", f"batch_size: 4 new_height: 6 new_width: 6 {settings}")
    test = text.format(f"{transform} crop_size: 6", "test", f"batch_size: 3 new_height: 9 new_width: 11 {settings}")
    return phases("ImageData", train, test)


def head(bottom):
    accuracy = layer("Accuracy", "include { phase: TEST }", "fc label", "accuracy")
    return [dense("fc", bottom, 3), accuracy, layer("SoftmaxWithLoss", "", "fc label", "loss")]


def tower(name, bottom):
    return dense(name, bottom, 2, "param { name: 'w' } param { name: 'b' }") + layer("TanH", "", name, f"{name}_out")


CONVOLUTION = [
    layer("Convolution", f"convolution_param {{ num_output: 2 kernel_size: 3 {XAVIER} }}", "data", "conv"),
    layer("TanH", "", "conv", "conv", "act"),
    *head("conv"),
]
SIAMESE = [
    layer("Slice", "", "pair", "left right"),
    tower("a", "left"),
    tower("b", "right"),
    layer("ContrastiveLoss", "", "a_out b_out sim", "loss"),
]
HDF5 = [f"hdf5_data_param {{ source: '{part}_h5.txt' batch_size: {n} }}" for part, n in BATCH_SIZES.items()]
NETS = {
    "digits": [*databases("digits", "scale: 0.00390625"), *CONVOLUTION],
    "mean_image": [*databases("raw", "mean_file: 'mean.binaryproto' scale: 0.02"), *CONVOLUTION],
    "encoded": [*databases("encoded", "mean_value: [100, 120, 140] scale: 0.02"), *CONVOLUTION],
    "siamese": [*databases("pairs", "scale: 0.00390625", "pair sim", "LEVELDB"), *SIAMESE],
    "hdf5": [*phases("HDF5Data", *HDF5), *head("data")],
    "list": [*lists("", "mean_value: [100, 120, 140] scale: 0.02"), *CONVOLUTION],
    "grey_list": [*lists("is_color: false", "mean_value: 120 scale: 0.02"), *CONVOLUTION],
}


def write_data(run):
    rng = np.random.default_rng(0)
    Path("photos").mkdir()
    for part, count in ("train", 14), ("test", 7):
        labels = rng.integers(0, 3, count).astype("uint8")
        names = [f"{part} {i}.jpg" for i in range(count)]
        for name in names:
            small = Image.fromarray(rng.integers(0, 256, (3, 3, 3), "uint8"))
            small.resize((10, 8), Image.Resampling.BILINEAR).save(f"photos/{name}", optimize=True, subsampling=0)
        Path(f"{part}.txt").write_text("".join(f"{name} {label}\n" for name, label in zip(names, labels, strict=True)))
        run("convert_imageset", "photos/", f"{part}.txt", f"raw_{part}")
        run("convert_imageset", "--encoded", "photos/", f"{part}.txt", f"encoded_{part}")

        Path("x").write_bytes(struct.pack(">4i", 2051, count, 6, 5) + rng.bytes(count * 30))
        Path("y").write_bytes(struct.pack(">2i", 2049, count) + labels.tobytes())
        run("convert_mnist_data", "x", "y", f"digits_{part}")
        run("convert_mnist_siamese_data", "x", "y", f"pairs_{part}")

        for i, rows in enumerate(np.array_split(labels, 2)):
            with h5py.File(f"{part}_{i}.h5", "w") as file:
                file.update(data=rng.normal(size=(len(rows), 4)), label=rows.astype("float32"))
        Path(f"{part}_h5.txt").write_text(f"{part}_0.h5\n{part}_1.h5\n")
    run("compute_image_mean", "raw_train", "mean.binaryproto")


def record(programs):
    def run(name, *arguments):
        return subprocess.run([programs / name, *arguments], check=True, capture_output=True, text=True).stderr

    write_data(run)
    tests = {}
    for name, layers in NETS.items():
        net_file(*layers, path=f"{name}.prototxt")
        solver = Path(f"{name}_solver.prototxt")
        solver.write_text(SOLVER.format(name=name, rate=0, steps=1))
        run("caffe", "train", "--solver", solver)
        solver.write_text(SOLVER.format(name=name, rate=0.05, steps=30))
        log = run("caffe", "train", "--solver", solver, "--weights", f"{name}_iter_1.caffemodel")
        tests[name] = {}
        for measure, value in re.findall(r"Test net output #\d+: (\w+) = (\S+)", log):
            tests[name].setdefault(f"val_{measure}", []).append(float(value))
    Path("tests.json").write_text(json.dumps(tests) + "\n")
    for pattern in "x", "y", "*.solverstate", "*/lock.mdb", "*/LOCK", "*/LOG*":
        for path in Path().glob(pattern):
            path.unlink()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    shutil.rmtree(RECORDED, ignore_errors=True)
    RECORDED.mkdir()
    with contextlib.chdir(RECORDED):
        record(folder)
