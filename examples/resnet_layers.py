"""The layers of timm's ResNet-50 up to its last feature map, for any framework to build."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from nnlib.common.arrays import Array

Weights = Mapping[str, Array]
EPSILON = 1e-5


class Framework(Protocol):
    def conv_bn(self, x: Any, conv: str, bn: str, stride: int) -> Any: ...
    def relu(self, x: Any, name: str) -> Any: ...
    def add(self, a: Any, b: Any, name: str) -> Any: ...
    def max_pool(self, x: Any) -> Any: ...


def _blocks() -> Iterator[tuple[str, int, bool]]:
    for stage, count in enumerate((3, 4, 6, 3), start=1):
        for block in range(count):
            yield f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1, block == 0


def trunk(f: Framework, x: Any) -> Any:
    x = f.max_pool(f.relu(f.conv_bn(x, "conv1", "bn1", 2), "relu1"))
    for name, stride, projects in _blocks():
        y = f.relu(f.conv_bn(x, f"{name}.conv1", f"{name}.bn1", 1), f"{name}.relu1")
        y = f.relu(f.conv_bn(y, f"{name}.conv2", f"{name}.bn2", stride), f"{name}.relu2")
        y = f.conv_bn(y, f"{name}.conv3", f"{name}.bn3", 1)
        shortcut = f.conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if projects else x
        x = f.relu(f.add(shortcut, y, f"{name}.add"), f"{name}.relu3")
    return x
