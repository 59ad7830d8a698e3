"""What is timed, in the GPU engine and in PyTorch. All arrays are on the device beforehand, and stay there."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cupy
import numpy as np

import nnlib
from benchmarks import layers
from benchmarks.gpu import resnet
from benchmarks.gpu.families import FAMILIES, GpuFamily, write_folder
from benchmarks.gpu.graph_in_pytorch import GraphInPyTorch
from benchmarks.layers import Call, noise
from examples.resnet_layers import Weights
from nnlib.common.dispatch import Mode, using
from nnlib.engines.gpu.capture import PLAIN_CALLS
from nnlib.graph import Graph
from nnlib.training.run import Run

DEVICE = "cuda"
BATCHES, MAPS = (1, 64), 16
_ROUNDS, _LEAST_SECONDS, _STEPS = 5, 0.1, 8
_WARM_UPS = PLAIN_CALLS + 1
"""After so many calls or steps, ours replays its CUDA graphs."""
_RESNET_RATE, _FAMILY_RATE, _MOMENTUM = 1e-5, 1e-4, 0.9

BuildInPyTorch = Callable[[Any, bool], tuple[Any, Any]]
"""From the samples and whether it trains, return the model and the samples on the device."""


class Contender(NamedTuple):
    result: Any
    """On the host."""
    seconds: Callable[[], float]


class Race(NamedTuple):
    title: str
    ours: Callable[[], Contender]
    theirs: Sequence[Callable[[], Contender]]
    """PyTorch in each layout. The fastest counts."""
    tolerance: float
    target: float | None = None
    on_cpu: Call | None = None
    """Gives the result to compare with. Without it, that is PyTorch's."""


def elapsed(call: Call, times: int = 1) -> float:
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for _ in range(times):
        call()
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / times


def _repeated(call: Call, result: Any) -> Contender:
    """Getting `result` has warmed it up."""
    return Contender(result, functools.partial(elapsed, call, int(_LEAST_SECONDS / elapsed(call)) + 1))


def _torch(allow_tf32: bool = False) -> Any:
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allow_tf32
    return torch


def _images(count: int) -> Any:
    return noise(count, 3, 224, 224)


def _our_prediction(folder: Path, x: Any) -> Contender:
    call = functools.partial(nnlib.load(folder, "gpu").predict, cupy.asarray(x))
    elapsed(call, _WARM_UPS)
    return _repeated(call, call().get())


def _their_resnet(weights: Weights, layout: str, x: Any, training: bool) -> tuple[Any, Any]:
    torch = _torch()
    x = torch.tensor(x, device=DEVICE).contiguous(memory_format=getattr(torch, layout))
    return resnet.InPyTorch(weights, DEVICE, getattr(torch, layout), training), x


def _their_graph(graph: Graph, x: Any, training: bool) -> tuple[Any, Any]:
    return GraphInPyTorch(graph, DEVICE, training), _torch().tensor(x, device=DEVICE)


def _their_prediction(build: BuildInPyTorch, x: Any) -> Contender:
    model, x = build(x, False)
    call = _torch().inference_mode()(lambda: model.scores(x).softmax(-1))
    return _repeated(call, call().cpu().numpy())


def _our_step(folder: Path, x: Any, y: Any, rate: float) -> Contender:
    """The result is the loss's fall at each step on one batch, which depends on every gradient."""
    net, x, y = nnlib.load(folder, "gpu"), cupy.asarray(x), cupy.asarray(y)
    optimizer, loss = nnlib.Optimizer("sgd", learning_rate=rate, momentum=_MOMENTUM), "sparse_categorical_crossentropy"

    def fit(steps: int) -> list[float]:
        return net.fit(x, y, batch_size=len(x), epochs=steps, loss=loss, optimizer=optimizer, verbose=False)["loss"]

    def time_steps() -> float:
        """Leave out what a call costs once: checking the data, capturing, and copying the parameters."""
        ends, record_steps = [], Run.record_steps

        def note_end(*arguments: Any) -> None:
            ends.append(time.perf_counter())  # each step has waited for the device by now
            record_steps(*arguments)

        with mock.patch.object(Run, "record_steps", note_end):
            fit(_WARM_UPS + _STEPS)
        return (ends[-1] - ends[-1 - _STEPS]) / _STEPS

    return Contender(np.diff(fit(_WARM_UPS + 2)), time_steps)


def _their_step(build: BuildInPyTorch, x: Any, y: Any, rate: float) -> Contender:
    torch, (model, x) = _torch(), build(x, True)
    y, optimizer = torch.tensor(y, device=DEVICE).flatten(), torch.optim.SGD(model.learned, rate, _MOMENTUM)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model.scores(x).flatten(0, -2), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return _repeated(step, np.diff([step() for _ in range(_WARM_UPS + 2)]))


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
    builds = [bind(_their_resnet, weights, layout) for layout in layouts]
    for count in BATCHES:
        yield _prediction_race("ResNet-50", folder, builds, _images(count), None if count == 1 else 0.5)
    for count in BATCHES:
        yield _training_race("ResNet-50", folder, builds, _images(count), np.arange(count), _RESNET_RATE)
    for title, family in FAMILIES.items():
        yield from _family_races(title, family, scratch / title)


def _family_races(title: str, family: GpuFamily, folder: Path) -> Iterator[Race]:
    graph, x = family.build_graph(), noise(family.batch, *family.shape)
    write_folder(graph, folder)
    builds = [functools.partial(_their_graph, graph)]
    for samples in x[:1], x:
        yield _prediction_race(title, folder, builds, samples, None)
    if family.trains:
        labels = np.zeros((len(x), *filter(None, graph.outputs["y"].shape[1:-1])), "int64")
        yield _training_race(title, folder, builds, x, labels, _FAMILY_RATE)


def _prediction_race(title: str, folder: Path, builds: Sequence[BuildInPyTorch], x: Any, target: float | None) -> Race:
    bind = functools.partial
    on_cpu = bind(nnlib.load(folder, "reference").predict, x) if len(x) == 1 else None
    ours, theirs = bind(_our_prediction, folder, x), [bind(_their_prediction, build, x) for build in builds]
    return Race(f"{title} predict, batch {len(x):,}", ours, theirs, 1e-3, target, on_cpu)


def _training_race(title: str, folder: Path, builds: Sequence[BuildInPyTorch], x: Any, y: Any, rate: float) -> Race:
    bind = functools.partial
    ours, theirs = bind(_our_step, folder, x, y, rate), [bind(_their_step, build, x, y, rate) for build in builds]
    return Race(f"{title} training step, batch {len(x)}", ours, theirs, 5e-2)


def seconds_with_tf32(contenders: list[Contender]) -> float:
    """Return the time of the fastest of PyTorch's, when its products may round to ten bits."""
    _torch(allow_tf32=True)
    try:
        return min(median_seconds(contenders))
    finally:
        _torch()


def median_seconds(contenders: list[Contender]) -> list[float]:
    """They take turns, so that a change of clock or load meets all alike."""
    rounds = [[contender.seconds() for contender in contenders] for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))
