"""`t`, in which a script's `forward` keeps every layer's result for `backward`."""

import functools
import re
from types import SimpleNamespace
from typing import Any


@functools.lru_cache(maxsize=2**16)
def attribute_name(name: str) -> str:
    return name if name.isidentifier() else re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


class Tensors(SimpleNamespace):
    """Results by name. A block computes its names, so `t["fire2/squeeze"]` is the same as `t.fire2_squeeze`."""

    def __init__(self, /, **inputs: Any) -> None:
        for name, x in inputs.items():
            setattr(self, name, x)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[attribute_name(name)]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, attribute_name(name), value)
