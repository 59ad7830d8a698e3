"""What is timed, in the GPU engine and in PyTorch. All arrays are on the device beforehand, and stay there."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

import nnlib
from benchmarks import layers
from benchmarks.gpu import resnet
from benchmarks.layers import Call, noise
from examples.resnet_layers import Weights
from nnlib.common.dispatch import Mode, using

DEVICE = "cuda"
BATCHES, MAPS = (1, 64), 16
_ROUNDS, _LEAST_SECONDS, _STEPS = 5, 0.1, 8
_RATE, _MOMENTUM = 1e-5, 0.9


class Contender(NamedTuple):
    result: Any
    """On the host."""
    seconds: Callable[[], float]


class Race(NamedTuple):
    title: str
    ours: Callable[[], Contender]
    theirs: list[Callable[[], Contender]]
    """PyTorch in each layout. The fastest counts."""
    tolerance: float
    target: float | None = None
    on_cpu: Call | None = None
    """Gives the result to compare with. Without it, that is PyTorch's."""


def _elapsed(call: Call, times: int = 1) -> float:
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for _ in range(times):
        call()
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / times


def _repeated(call: Call, result: Any) -> Contender:
    """Getting `result` has warmed it up."""
    return Contender(result, functools.partial(_elapsed, call, int(_LEAST_SECONDS / _elapsed(call)) + 1))


def _torch() -> Any:
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return torch


def _images(count: int) -> Any:
    return noise(count, 3, 224, 224)


def _our_prediction(folder: Path, count: int) -> Contender:
    call = functools.partial(nnlib.load(folder, "gpu").predict, cupy.asarray(_images(count)))
    return _repeated(call, call().get())


def _their_model(weights: Weights, count: int, layout: str, training: bool) -> tuple[resnet.InPyTorch, Any]:
    torch = _torch()
    x = torch.tensor(_images(count), device=DEVICE).contiguous(memory_format=getattr(torch, layout))
    return resnet.InPyTorch(weights, DEVICE, getattr(torch, layout), training), x


def _their_prediction(weights: Weights, count: int, layout: str) -> Contender:
    model, x = _their_model(weights, count, layout, training=False)
    call = _torch().inference_mode()(lambda: model.scores(x).softmax(1))
    return _repeated(call, call().cpu().numpy())


def _our_step(folder: Path, count: int) -> Contender:
    """The result is the loss's fall at each step on one batch, which depends on every gradient."""
    net, x, y = nnlib.load(folder, "gpu"), cupy.asarray(_images(count)), cupy.arange(count)
    optimizer, loss = nnlib.Optimizer("sgd", learning_rate=_RATE, momentum=_MOMENTUM), "sparse_categorical_crossentropy"

    def fit(steps: int) -> list[float]:
        return net.fit(x, y, batch_size=count, epochs=steps, loss=loss, optimizer=optimizer, verbose=False)["loss"]

    # The difference leaves out what a call costs once: checking the data, and copying the parameters there and back.
    return Contender(np.diff(fit(3)), lambda: (_elapsed(lambda: fit(1 + _STEPS)) - _elapsed(lambda: fit(1))) / _STEPS)


def _their_step(weights: Weights, count: int, layout: str) -> Contender:
    torch, (model, x) = _torch(), _their_model(weights, count, layout, training=True)
    y, optimizer = torch.arange(count, device=DEVICE), torch.optim.SGD(model.learned, _RATE, _MOMENTUM)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model.scores(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return _repeated(step, np.diff([step() for _ in range(3)]))


_maps = functools.lru_cache(1)(layers.maps)


def _our_layer(layer: str, backward: bool) -> Contender:
    call = layers.ours(layer, backward, *map(cupy.asarray, _maps(layer, MAPS)))
    return _repeated(call, call().get())


def _on_cpu(layer: str, backward: bool) -> Any:
    with using(Mode.REFERENCE):
        return layers.ours(layer, backward, *_maps(layer, MAPS))()


def _their_layer(layer: str, backward: bool) -> Contender:
    call = layers.pytorch(layer, backward, *(_torch().tensor(array, device=DEVICE) for array in _maps(layer, MAPS)))
    return _repeated(call, call().cpu().numpy())


def races(scratch: Path) -> Iterator[Race]:
    bind, layouts = functools.partial, ("contiguous_format", "channels_last")
    for layer in layers.LAYERS:
        for backward in False, True:
            title, ours = layer + "_backward" * backward, bind(_our_layer, layer, backward)
            yield Race(title, ours, [bind(_their_layer, layer, backward)], 1e-5, 1.0, bind(_on_cpu, layer, backward))
    folder = resnet.translated(weights := resnet.random_weights(), scratch)
    for count in BATCHES:
        title, ours = f"ResNet-50 predict, batch {count}", bind(_our_prediction, folder, count)
        theirs: list[Callable[[], Contender]] = [bind(_their_prediction, weights, count, layout) for layout in layouts]
        on_cpu = bind(nnlib.load(folder, "reference").predict, _images(count)) if count == 1 else None
        yield Race(title, ours, theirs, 1e-3, None if count == 1 else 0.5, on_cpu)
    for count in BATCHES:
        theirs = [bind(_their_step, weights, count, layout) for layout in layouts]
        yield Race(f"ResNet-50 training step, batch {count}", bind(_our_step, folder, count), theirs, 5e-2)


def median_seconds(contenders: list[Contender]) -> list[float]:
    """They take turns, so that a change of clock or load meets all alike."""
    rounds = [[contender.seconds() for contender in contenders] for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))
