"""What is timed, in the GPU engine and in PyTorch. All arrays are on the device beforehand, and stay there."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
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
BATCHES = (1, 64)
MAPS = 16
_ROUNDS = 5
_LEAST_SECONDS = 0.1
_STEPS = 8
_WARM_UPS = PLAIN_CALLS + 1
"""After so many calls or steps, ours replays its CUDA graphs."""
_RESNET_RATE = 1e-5
_FAMILY_RATE = 1e-4
_MOMENTUM = 0.9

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


def time_call(call: Call, times: int = 1) -> float:
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for _ in range(times):
        call()
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / times


def _make_contender(call: Call, result: Any) -> Contender:
    """Getting `result` has warmed it up."""
    return Contender(result, partial(time_call, call, int(_LEAST_SECONDS / time_call(call)) + 1))


def _configure_torch(allow_tf32: bool = False) -> Any:
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allow_tf32
    return torch


def _images(count: int) -> Any:
    return noise(count, 3, 224, 224)


def _our_prediction(folder: Path, x: Any) -> Contender:
    call = partial(nnlib.load(folder, "gpu").predict, cupy.asarray(x))
    time_call(call, _WARM_UPS)
    return _make_contender(call, call().get())


def _their_resnet(weights: Weights, layout: str, x: Any, training: bool) -> tuple[Any, Any]:
    torch = _configure_torch()
    x = torch.tensor(x, device=DEVICE).contiguous(memory_format=getattr(torch, layout))
    return resnet.InPyTorch(weights, DEVICE, getattr(torch, layout), training), x


def _their_graph(graph: Graph, x: Any, training: bool) -> tuple[Any, Any]:
    return GraphInPyTorch(graph, DEVICE, training), _configure_torch().tensor(x, device=DEVICE)


def _their_prediction(build: BuildInPyTorch, x: Any) -> Contender:
    model, x = build(x, False)
    call = _configure_torch().inference_mode()(lambda: model.scores(x).softmax(-1))
    return _make_contender(call, call().cpu().numpy())


def _our_step(folder: Path, x: Any, y: Any, rate: float) -> Contender:
    """The result is the loss's fall at each step on one batch, which depends on every gradient."""
    net = nnlib.load(folder, "gpu")
    x = cupy.asarray(x)
    y = cupy.asarray(y)
    optimizer = nnlib.Optimizer("sgd", learning_rate=rate, momentum=_MOMENTUM)
    loss = "sparse_categorical_crossentropy"

    def fit(steps: int) -> list[float]:
        return net.fit(x, y, batch_size=len(x), epochs=steps, loss=loss, optimizer=optimizer, verbose=False)["loss"]

    def time_steps() -> float:
        """Leave out what a call costs once: checking the data, capturing, and copying the parameters."""
        ends = []
        record_steps = Run.record_steps

        def note_end(*arguments: Any) -> None:
            ends.append(time.perf_counter())  # each step has waited for the device by now
            record_steps(*arguments)

        with mock.patch.object(Run, "record_steps", note_end):
            fit(_WARM_UPS + _STEPS)
        return (ends[-1] - ends[-1 - _STEPS]) / _STEPS

    return Contender(np.diff(fit(_WARM_UPS + 2)), time_steps)


def _their_step(build: BuildInPyTorch, x: Any, y: Any, rate: float) -> Contender:
    torch = _configure_torch()
    model, x = build(x, True)
    y = torch.tensor(y, device=DEVICE).flatten()
    optimizer = torch.optim.SGD(model.learned, rate, _MOMENTUM)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model.scores(x).flatten(0, -2), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return _make_contender(step, np.diff([step() for _ in range(_WARM_UPS + 2)]))


_maps = lru_cache(1)(layers.draw_maps)


def _our_layer(layer: str, backward: bool) -> Contender:
    call = layers.prepare_nnlib(layer, backward, *map(cupy.asarray, _maps(layer, MAPS)))
    return _make_contender(call, call().get())


def _on_cpu(layer: str, backward: bool) -> Any:
    with using(Mode.REFERENCE):
        return layers.prepare_nnlib(layer, backward, *_maps(layer, MAPS))()


def _their_layer(layer: str, backward: bool) -> Contender:
    maps = [_configure_torch().tensor(array, device=DEVICE) for array in _maps(layer, MAPS)]
    call = layers.prepare_pytorch(layer, backward, *maps)
    return _make_contender(call, call().cpu().numpy())


def list_races(scratch: Path) -> Iterator[Race]:
    layouts = ("contiguous_format", "channels_last")
    for layer in layers.LAYERS:
        for backward in False, True:
            title = layers.name_pass(layer, backward)
            ours = partial(_our_layer, layer, backward)
            theirs = [partial(_their_layer, layer, backward)]
            yield Race(title, ours, theirs, 1e-5, 1.0, partial(_on_cpu, layer, backward))
    weights = resnet.draw_weights()
    folder = resnet.write_folder(weights, scratch)
    builds = [partial(_their_resnet, weights, layout) for layout in layouts]
    for count in BATCHES:
        yield _prediction_race("ResNet-50", folder, builds, _images(count), None if count == 1 else 0.5)
    for count in BATCHES:
        yield _training_race("ResNet-50", folder, builds, _images(count), np.arange(count), _RESNET_RATE)
    for title, family in FAMILIES.items():
        yield from _family_races(title, family, scratch / title)


def _family_races(title: str, family: GpuFamily, folder: Path) -> Iterator[Race]:
    graph = family.build_graph()
    x = noise(family.batch, *family.shape)
    write_folder(graph, folder)
    builds = [partial(_their_graph, graph)]
    for samples in x[:1], x:
        yield _prediction_race(title, folder, builds, samples, None)
    if family.trains:
        labels = np.zeros((len(x), *filter(None, graph.outputs["y"].shape[1:-1])), "int64")
        yield _training_race(title, folder, builds, x, labels, _FAMILY_RATE)


def _prediction_race(title: str, folder: Path, builds: Sequence[BuildInPyTorch], x: Any, target: float | None) -> Race:
    on_cpu = partial(nnlib.load(folder, "reference").predict, x) if len(x) == 1 else None
    ours = partial(_our_prediction, folder, x)
    theirs = [partial(_their_prediction, build, x) for build in builds]
    return Race(f"{title} predict, batch {len(x):,}", ours, theirs, 1e-3, target, on_cpu)


def _training_race(title: str, folder: Path, builds: Sequence[BuildInPyTorch], x: Any, y: Any, rate: float) -> Race:
    ours = partial(_our_step, folder, x, y, rate)
    theirs = [partial(_their_step, build, x, y, rate) for build in builds]
    return Race(f"{title} training step, batch {len(x)}", ours, theirs, 5e-2)


def seconds_with_tf32(contenders: list[Contender]) -> float:
    """Return the time of the fastest of PyTorch's, when its products may round to ten bits."""
    _configure_torch(allow_tf32=True)
    try:
        return min(median_seconds(contenders))
    finally:
        _configure_torch()


def median_seconds(contenders: list[Contender]) -> list[float]:
    """They take turns, so that a change of clock or load meets all alike."""
    rounds = [[contender.seconds() for contender in contenders] for _ in range(_ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))
