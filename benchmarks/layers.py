"""Pooling and upsampling in nnlib and in PyTorch, with the channels last. Each function imports only its own engine."""

from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[[], Any]
LAYERS = "max_pool", "avg_pool", "upsample", "upsample_linear"


def noise(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def name_pass(layer: str, backward: bool) -> str:
    return f"{layer}_backward" if backward else layer


def draw_maps(layer: str, count: int) -> tuple[Any, Any]:
    """Return the input and the result's gradient."""
    size = 56 if layer.endswith("pool") else 224
    return noise(count, 112, 112, 64), noise(count, size, size, 64, seed=1)


def prepare_nnlib(layer: str, backward: bool, x: Any, dy: Any) -> Call:
    import nnlib

    options: dict[str, Any] = {"window": 3, "stride": 2, "padding": 1} if layer.endswith("pool") else {"factor": 2}
    options["channels_last"] = True
    forward, gradient = getattr(nnlib, layer), getattr(nnlib, f"{layer}_backward")
    if not backward:
        return lambda: forward(x, **options)
    kept = {"max_pool": [x, forward(x, **options)], "avg_pool": [x]}.get(layer, [])
    return lambda: gradient(dy, *kept, **options)


def prepare_pytorch(layer: str, backward: bool, x: Any, dy: Any) -> Call:
    import torch
    from torch.nn import functional

    x, dy = x.permute(0, 3, 1, 2), dy.permute(0, 3, 1, 2)
    forward: Call = {
        "max_pool": lambda: functional.max_pool2d(x, 3, 2, 1),
        "avg_pool": lambda: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        "upsample": lambda: functional.interpolate(x, scale_factor=2),
        "upsample_linear": lambda: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    }[layer]
    if not backward:
        return lambda: forward().permute(0, 2, 3, 1)
    x.requires_grad_()
    y = forward()
    return lambda: torch.autograd.grad(y, x, dy, retain_graph=True)[0].permute(0, 2, 3, 1)
