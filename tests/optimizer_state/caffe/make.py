"""Record how BVLC Caffe 1.0 goes on from a snapshot, for test_caffe.py. The file beside this script came from it.

It needs pycaffe. For each case, 1.0.zip has the solver, the snapshot after five steps on one batch, and the weights
of a new solver that restored that snapshot and took ten more.
"""

import os
import tempfile
import zipfile
from pathlib import Path

import caffe
import numpy as np

STEPS_BEFORE, STEPS_AFTER = 5, 10
FILLERS = "weight_filler { type: 'xavier' } bias_filler { type: 'gaussian' std: 0.3 }"


def layer(name, kind, bottoms, settings=""):
    blobs = " ".join(f"bottom: '{bottom}'" for bottom in bottoms.split())
    return f"layer {{ name: '{name}' type: '{kind}' {blobs} top: '{name}' {settings} }}\n"


def dense(name, bottom, params="", units=4):
    return layer(name, "InnerProduct", bottom, f"{params} inner_product_param {{ num_output: {units} {FILLERS} }}")


# The square layers have the same shapes, so only the numbers can show a history that is paired wrongly.
NET = "".join(
    [
        layer("x", "Input", "", "input_param { shape { dim: 6 dim: 2 dim: 3 dim: 3 } }"),
        layer("label", "Input", "", "input_param { shape { dim: 6 } }"),
        layer(
            "conv",
            "Convolution",
            "x",
            f"convolution_param {{ num_output: 2 kernel_size: 2 bias_term: false {FILLERS} }}",
        ),
        layer("norm", "BatchNorm", "conv"),
        layer("scale", "Scale", "norm", "scale_param { bias_term: true }"),
        layer("act", "TanH", "scale"),
        dense("narrow", "act", "param { lr_mult: 0.5 } param { lr_mult: 2 decay_mult: 0 }"),
        dense("unread", "narrow"),
        "layer { name: 'silence' type: 'Silence' bottom: 'unread' }\n",
        dense("owner", "narrow", "param { name: 'shared' }"),
        dense("frozen", "owner", "param { lr_mult: 0 } param { lr_mult: 0 }"),
        layer("bend", "TanH", "frozen"),
        dense("sharer", "bend", "param { name: 'shared' }"),
        dense("scores", "sharer", units=3),
        layer("loss", "SoftmaxWithLoss", "scores label"),
    ]
)
MULTISTEP = "base_lr: 0.1 momentum: 0.9 lr_policy: 'multistep' gamma: 0.5"
CASES = {
    "sgd": "base_lr: 0.1 momentum: 0.9 lr_policy: 'step' stepsize: 4 gamma: 0.5",
    "nesterov": "type: 'Nesterov' base_lr: 0.05 momentum: 0.9 lr_policy: 'poly' power: 1",
    "adagrad": "type: 'AdaGrad' base_lr: 0.05 lr_policy: 'inv' gamma: 0.1 power: 0.75",
    "rmsprop": "type: 'RMSProp' base_lr: 0.01 rms_decay: 0.9 lr_policy: 'exp' gamma: 0.9",
    "adadelta": "type: 'AdaDelta' base_lr: 1 momentum: 0.9 delta: 1e-4 lr_policy: 'fixed'",
    "adam": "type: 'Adam' base_lr: 0.01 momentum: 0.9 lr_policy: 'fixed'",
    "hdf5": "type: 'Adam' base_lr: 0.01 momentum: 0.9 lr_policy: 'fixed' snapshot_format: HDF5",
    "multistep": f"{MULTISTEP} stepvalue: 3 stepvalue: 5 stepvalue: 9",
    "earlier_steps": f"{MULTISTEP} stepvalue: 20",
    "later_steps": f"{MULTISTEP} stepvalue: 2 stepvalue: 3",
}
EDITED = {
    "earlier_steps": f"{MULTISTEP} stepvalue: 1 stepvalue: 2 stepvalue: 11",
    "later_steps": f"{MULTISTEP} stepvalue: 7 stepvalue: 8 stepvalue: 12",
}
"""The solvers that go on from the snapshot, where they differ."""


def start_solver(name, settings, x, labels):
    common = f"net: 'net.prototxt' max_iter: {STEPS_BEFORE + STEPS_AFTER} weight_decay: 0.01 random_seed: 1"
    Path(f"{name}.prototxt").write_text(f"{common} snapshot_prefix: 'snapshots/{name}' solver_mode: CPU {settings}\n")
    solver = caffe.get_solver(f"{name}.prototxt")
    solver.net.blobs["x"].data[...] = x
    solver.net.blobs["label"].data[...] = labels
    return solver


def record_all():
    x, labels = np.random.RandomState(0).normal(size=(6, 2, 3, 3)).astype("float32"), np.arange(6) % 3
    np.savez("batch.npz", x=x, labels=labels)
    Path("net.prototxt").write_text(NET)
    Path("snapshots").mkdir()
    for name, settings in CASES.items():
        solver = start_solver(name, settings, x, labels)
        solver.step(STEPS_BEFORE)
        solver.snapshot()
        solver = start_solver(name, EDITED.get(name, settings), x, labels)
        solver.restore(str(next(Path("snapshots").glob(f"{name}_iter_*.solverstate*"))))
        solver.step(STEPS_AFTER)
        solver.net.save(f"{name}_final.caffemodel")


def main():
    path = Path(__file__).resolve().with_name("1.0.zip")
    with zipfile.ZipFile(str(path), "w", zipfile.ZIP_DEFLATED) as archive, tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record_all()
        for file in sorted(Path().rglob("*.*")):
            archive.write(str(file))


if __name__ == "__main__":
    main()
