"""Every op, each declared once in the file of its family. `nnlib.graph.op` says what a declaration holds."""

from nnlib import layers
from nnlib.graph.op import Op
from nnlib.graph.ops.activations import *
from nnlib.graph.ops.arithmetic import *
from nnlib.graph.ops.attention import *
from nnlib.graph.ops.augmentation import *
from nnlib.graph.ops.casts import *
from nnlib.graph.ops.conditions import *
from nnlib.graph.ops.detection import *
from nnlib.graph.ops.fused import *
from nnlib.graph.ops.indices import *
from nnlib.graph.ops.linear import *
from nnlib.graph.ops.losses import *
from nnlib.graph.ops.noise import *
from nnlib.graph.ops.normalization import *
from nnlib.graph.ops.preprocessing import *
from nnlib.graph.ops.recurrent import *
from nnlib.graph.ops.regions import *
from nnlib.graph.ops.run_time_sizes import *
from nnlib.graph.ops.shaping import *
from nnlib.graph.ops.spatial import *


def by_name() -> dict[str, type[Op]]:
    """Return the ops that a reader can use and a script calls, by their layer function's name."""
    kinds = [value for value in globals().values() if isinstance(value, type) and issubclass(value, Op)]
    return {kind.name: kind for kind in kinds if kind.name in layers.__all__ and not kind.only_in_predict}
