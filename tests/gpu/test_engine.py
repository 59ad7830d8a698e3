"""What stays on the device, and what the user is told."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_array

import nnlib
from nnlib.command.cli import commands
from nnlib.common.dispatch import Mode, using
from nnlib.engines.gpu import device, launch
from nnlib.reference import sampling
from tests.support.compare import assert_close, assert_names, normal
from tests.support.gpu import comparisons, host_kernels, kernel_checks
from tests.support.gpu.comparisons import IMAGES, LABELS, SPARSE, load_on_both_engines, upload
from tests.support.gpu.nets import residual_net
from tests.support.kernel_cases import CASES, Draw

pytestmark = pytest.mark.usefixtures("cupy")


def transfers_during(cupy, work):
    """Return the copies of more than one value."""
    cupy.transfers.clear()
    work()
    return [transfer for transfer in cupy.transfers if transfer[1] > 1]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, x: x + np.ones(3),
        lambda xp, x: np.ones(3) * x,
        lambda xp, x: x + [1, 2, 3],  # noqa: RUF005
        lambda xp, x: x @ np.ones(3),
        lambda xp, x: x.__setitem__(slice(None), np.ones(3)),
        lambda xp, x: np.asarray(x),
        lambda xp, x: range(x.argmax()),
        lambda xp, x: x.__array_namespace__(),
        lambda xp, x: x.flags.writeable,
        lambda xp, x: x.sum(where=x > 0),
        lambda xp, x: xp.concatenate([x, np.ones(3)]),
        lambda xp, x: xp.clip(x, min=0),
        lambda xp, x: xp.errstate,
        lambda xp, x: xp.maximum.reduce(x),
    ],
)
def test_the_stand_in_rejects_what_cupy_does(misuse, cupy):
    with pytest.raises((TypeError, AttributeError)):
        misuse(cupy, cupy.ones(3))


def test_only_the_data_crosses_in_predict(cupy):
    net = nnlib.load(residual_net(), "gpu")
    net.predict(IMAGES)
    assert transfers_during(cupy, lambda: net.predict(IMAGES)) == [("up", IMAGES.size), ("down", 30)]
    x = upload(IMAGES)
    assert transfers_during(cupy, lambda: net.predict(x)) == []
    rows = csr_array(IMAGES.reshape(10, -1) * (IMAGES.reshape(10, -1) > 1))
    assert transfers_during(cupy, lambda: net.predict(rows)) == [("up", rows.nnz)] * 2 + [("down", 30)]


def test_only_the_data_crosses_in_a_step(cupy):
    """The net has dropout, and Adam has state. The parameters go there and back once in a call."""
    net = nnlib.load(residual_net(), "gpu")
    once, twice = (
        transfers_during(cupy, lambda n=n: net.fit(IMAGES, LABELS, epochs=n, batch_size=10, optimizer="adam", **SPARSE))
        for n in (1, 2)
    )
    parameters = [value.size for value in net.params.values() if value.size > 1]
    batch = [("up", IMAGES.size), ("up", 10)]
    there = [("up", size) for size in parameters]
    back = [("down", size) for size in parameters]
    assert (once, twice) == (there + batch + back, there + batch * 2 + back)


def test_a_changed_parameter_reaches_the_device_and_the_folded_weights(cupy):
    net, oracle = load_on_both_engines(residual_net())
    net.predict(IMAGES)
    oracle.params["scale/scale"] = normal(8)
    net.params["scale/scale"] = upload(normal(8))
    assert transfers_during(cupy, lambda: net.predict(IMAGES)) == [("up", 8), ("up", IMAGES.size), ("down", 30)]
    assert_close(net.predict(IMAGES), oracle.predict(IMAGES))
    for each in net, oracle:
        each.params["scale/bias"].setflags(write=True)
        each.params["scale/bias"][:] = 0.5
    assert_close(net.predict(IMAGES), oracle.predict(IMAGES))


def test_a_parameter_assigned_during_an_upload_is_not_missed(cupy, monkeypatch):
    net, oracle = load_on_both_engines(residual_net())
    real_array = cupy.array

    def as_another_thread(value, *arguments):
        if value is net.params["scale/bias"]:
            net.params["scale/bias"] = oracle.params["scale/bias"] = normal(8)
        return real_array(value, *arguments)

    monkeypatch.setattr(cupy, "array", as_another_thread)
    net.predict(IMAGES)
    monkeypatch.setattr(cupy, "array", real_array)
    assert_close(net.predict(IMAGES), oracle.predict(IMAGES))


@pytest.mark.parametrize("value", [0, 3e38, np.inf, -np.inf, np.nan])
def test_one_value_that_is_not_finite_is_found(value):
    arrays = [np.full(300, 3e38, "float32"), np.float32([[1, value]]), np.float32(2)]
    assert device.Gpu().are_finite(upload(arrays)) == np.isfinite(value)


def test_a_list_of_arrays_on_the_device_is_named():
    with pytest.raises(ValueError, match=r"cupy\.stack"):
        nnlib.load(residual_net(), "gpu").predict(list(upload(IMAGES)))


@pytest.mark.parametrize("place", [np.array, upload])
def test_predict_splits_a_batch(place, cupy, monkeypatch):
    monkeypatch.setattr(device, "_MOST_BUDGET", 4 * 8 * 8 * 8)
    net, oracle = load_on_both_engines(residual_net())
    x = place(IMAGES)
    monkeypatch.setattr(cupy, "largest_allocation", 4 * 4 * 64 * 8)
    assert comparisons.error(net.predict(x), oracle.predict(IMAGES), 1e-5) <= 1


@pytest.mark.parametrize(("first", "second"), [("gpu", "gpu"), ("gpu", "cpu"), ("cpu", "gpu")])
def test_a_checkpoint_resumes_on_either_engine(first, second):
    folder, options = residual_net(), {"optimizer": nnlib.Optimizer("adam", epsilon=0.1), "batch_size": 4, **SPARSE}
    whole, resumed = nnlib.load(folder, "gpu"), nnlib.load(folder, second)
    want = whole.fit(IMAGES, LABELS, epochs=2, **options)
    nnlib.load(folder, first).fit(IMAGES, LABELS, epochs=1, checkpoint="run", **options)
    got = resumed.fit(IMAGES, LABELS, epochs=2, checkpoint="run", resume=True, **options)
    resumed.save("saved")
    tolerance = 0 if first == second else 1e-5
    assert_close(np.array(got["loss"]), want["loss"], tolerance)
    for name, value in nnlib.load("saved").params.items():
        assert_close(value, whole.params[name], tolerance, name, floor=0.1)


def test_a_run_that_diverges_keeps_finite_parameters():
    net = nnlib.load(residual_net(), "gpu")
    with pytest.raises(FloatingPointError):
        net.fit(IMAGES, LABELS, epochs=20, optimizer="sgd", learning_rate=1e30, **SPARSE)
    assert all(np.isfinite(value).all() for value in net.params.values())


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (np.where(IMAGES[7].max() == IMAGES, np.nan, IMAGES), LABELS, ["nan", "sample 7"]),
        (IMAGES, LABELS + 1, ["a label is 3"]),
        (IMAGES.transpose(0, 2, 3, 1), LABELS, ["channels come last"]),
    ],
)
def test_bad_data_on_the_device_is_named(x, y, words):
    with pytest.raises(ValueError, match=words[0]) as caught:
        nnlib.load(residual_net(), "gpu").fit(upload(x), upload(y), optimizer="sgd", **SPARSE)
    assert_names(str(caught.value), *words)


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda net: net.predict(IMAGES), ["batch size of 10", "fewer"]),
        (lambda net: net.gradients([IMAGES[:9]], [normal((9, 3))]), ["batch size of 9", "fewer"]),
        (lambda net: net.fit(IMAGES, LABELS, batch_size=8, optimizer="sgd", **SPARSE), ["batch size of 8", "Lower"]),
        (lambda net: net.evaluate(IMAGES, LABELS, batch_size=7, **SPARSE), ["batch size of 7", "Lower"]),
    ],
)
def test_too_little_memory_names_the_batch_size(work, words, cupy, monkeypatch):
    net, oracle = load_on_both_engines(residual_net())
    monkeypatch.setattr(cupy, "largest_allocation", 3 * 4 * 64 * 8)
    with pytest.raises(nnlib.EngineError, match="ran out of") as caught:
        work(net)
    assert_names(str(caught.value), *words)
    assert_close(net.predict(IMAGES[:2]), oracle.predict(IMAGES[:2]))


def make_raiser(error):
    def fail(*_):
        raise error

    return fail


def break_runtime(cupy, patch, status, driver):
    patch.setattr(cupy.cuda.runtime, "getDeviceCount", make_raiser(cupy.cuda.runtime.CUDARuntimeError(status)))
    patch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)


EXTRAS = "cuda13", "cuda12", "below 7.5"


def break_cublas(cupy, patch):
    patch.setattr(cupy.ndarray, "__matmul__", make_raiser(OSError("no cublas")))


def break_import(cupy, patch):
    Path("cupy.py").write_text("raise ImportError('libcudart.so:\\ncannot open')")
    patch.delitem(sys.modules, "cupy")
    patch.syspath_prepend(Path.cwd())


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda cupy, patch: patch.setitem(sys.modules, "cupy", None), ["CuPy, which is not installed", *EXTRAS]),
        (break_import, ["does not load", "libcudart.so: cannot open"]),
        (lambda cupy, patch: patch.setitem(sys.modules, "cupy", SimpleNamespace(__version__="13.6.0")), ["13.6.0"]),
        (lambda cupy, patch: break_runtime(cupy, patch, 35, 0), ["no NVIDIA driver", "Install"]),
        (lambda cupy, patch: break_runtime(cupy, patch, 35, 12040), ["CUDA 12.4", "too old", "'.[cuda12]'"]),
        (lambda cupy, patch: break_runtime(cupy, patch, 35, 11040), ["CUDA 11.4", "Update", *EXTRAS]),
        (lambda cupy, patch: break_runtime(cupy, patch, 100, 13000), ["no CUDA device", "CUDA_VISIBLE_DEVICES"]),
        (lambda cupy, patch: break_runtime(cupy, patch, 803, 13000), ["cudaErrorSystemDriverMismatch", "nvidia-smi"]),
        (break_cublas, ["no cublas"]),
    ],
)
def test_a_missing_part_is_named_in_one_line(spoil, words, cupy, monkeypatch):
    script = residual_net().folder / "model.py"
    np.save("x.npy", IMAGES)
    spoil(cupy, monkeypatch)
    result = CliRunner().invoke(commands, ["predict", "x.npy", "-o", "y.npz", "--engine", "gpu"], obj=script)
    assert (result.exit_code, result.output.count("\n"), Path("y.npz").exists()) == (1, 1, False)
    assert_names(result.output, *words)


@pytest.mark.parametrize(
    ("capability", "cuda", "error", "said", "unsaid"),
    [
        ("70", 13000, "invalid --gpu-architecture", ["7.0", "uninstall cupy-cuda13x", "[cuda12]"], "[cuda13]"),
        ("61", 13010, "CUBLAS_STATUS_ALLOC_FAILED", ["6.1", "[cuda12]"], "[cuda13]"),
        ("60", 12090, "no cublas", ["[cuda12]"], "cuda13"),
        ("60", 12090, "cudaErrorMemoryAllocation", ["Free"], "cuda13"),
        ("75", 13000, "no cublas", ["[cuda13]"], "uninstall"),
        ("120", 13000, "no cublas", ["[cuda13]"], "uninstall"),
    ],
)
def test_the_advised_extra_can_compile_for_the_gpu(capability, cuda, error, said, unsaid, cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.Device, "compute_capability", capability)
    monkeypatch.setattr(cupy.cuda.runtime, "runtimeGetVersion", lambda: cuda)
    monkeypatch.setattr(cupy.ndarray, "__matmul__", make_raiser(RuntimeError(error)))
    with pytest.raises(nnlib.EngineError) as caught:
        device.Gpu()
    assert_names(str(caught.value), error, *said)
    assert unsaid not in str(caught.value)


def test_unpooling_can_give_every_cell_its_gradient():
    dout, positions = normal((1, 1, 4)), np.array([[[2, 0, 2]]], "float32")
    dx = nnlib.unpool_backward(upload(dout), upload(positions), to_all=True)
    assert np.array_equal(dx.get(), dout[..., [2, 0, 2]])


def test_uniform_leaves_the_generator_as_numpy_does(cupy):
    ours, numpys = np.random.default_rng(3), np.random.default_rng(3)
    for count in 1, 1, 3, 2, 70_001, 4, 300_000:
        assert np.array_equal(sampling.uniform(cupy.ones(1), [count], ours).get(), numpys.random(count, "float32"))
    assert ours.standard_normal() == numpys.standard_normal()


def test_a_view_that_is_not_aligned_is_read_lane_by_lane():
    x = normal(17)
    assert np.array_equal(nnlib.relu(upload(x)[1:]).get(), np.maximum(x[1:], 0))


def test_division_by_multiplying_is_exact():
    rng = np.random.default_rng(0)
    for divisor in [*range(1, 70), *rng.integers(1, 2**29, 200).tolist(), 2**29 - 1]:
        ((_, multiplier, shift),) = launch.pack_sizes(divisor)[0].view(launch._SIZE).tolist()
        last = (2**31 - 1) // divisor * divisor
        for n in 0, divisor - 1, divisor, last - 1, last, 2**31 - 1:
            assert n * multiplier >> shift == n // divisor


@pytest.mark.parametrize("kernel", kernel_checks.KERNELS, ids=lambda kernel: kernel.__name__)
def test_what_no_kernel_takes_runs_as_array_code_on_the_device(kernel):
    host_kernels.launched.clear()
    with using(Mode.REFERENCE):
        for seed in range(4):
            got, want = kernel(*upload(CASES[kernel](Draw(seed)))), kernel(*CASES[kernel](Draw(seed)))
            assert comparisons.error(got, want, 1e-5, 1) <= 1
    assert not host_kernels.launched


X, KERNEL = normal((2, 4, 5, 5)), normal((4, 4, 3, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda on: nnlib.conv(on(X), on(KERNEL), on(normal(3))),
        lambda on: nnlib.conv(on(X), on(KERNEL[:3, :2]), groups=2),
        lambda on: nnlib.conv_backward(on(X), on(X), on(KERNEL)),
        lambda on: nnlib.fused_conv(on(X), on(KERNEL), None, on(X)),
        lambda on: nnlib.max_pool_backward(on(X), on(X), on(X), window=2),
        lambda on: nnlib.avg_pool_backward(on(X), on(X), window=2),
        lambda on: nnlib.upsample_linear_backward(on(X), factor=2),
        lambda on: nnlib.relu_backward(on(X), on(KERNEL)),
        lambda on: nnlib.batch_norm(on(X), on(normal(3)), on(normal(3)), axis=1),
    ],
)
def test_shapes_that_do_not_fit_never_reach_a_kernel(call):
    with pytest.raises(ValueError, match=r"shape|broadcast|mismatch"):
        call(upload)


def test_a_pickled_net_runs_and_a_forked_child_is_refused(monkeypatch):
    net = nnlib.load(residual_net(), "gpu")
    net.fit(IMAGES, LABELS, **SPARSE, optimizer="adam")
    assert_close(pickle.loads(pickle.dumps(net)).predict(IMAGES), net.predict(IMAGES), 0)
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(nnlib.EngineError, match="spawn"):
        net.predict(IMAGES)
