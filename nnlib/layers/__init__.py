"""The layers, each forward function beside its backward one.

No function changes its arguments. `f_backward` takes `dout`, the gradient of the result of `f`, then what it needs of
the forward call, and returns a gradient for each array that `f` is differentiable in: None for one that was left out.
"""

from nnlib.layers.activations import *
from nnlib.layers.arithmetic import *
from nnlib.layers.augmentation import *
from nnlib.layers.casts import *
from nnlib.layers.categories import *
from nnlib.layers.conditions import *
from nnlib.layers.conv_recurrent import *
from nnlib.layers.crossentropy import *
from nnlib.layers.detection import *
from nnlib.layers.distances import *
from nnlib.layers.distributions import *
from nnlib.layers.dot_attention import *
from nnlib.layers.fused import *
from nnlib.layers.indices import *
from nnlib.layers.linear import *
from nnlib.layers.metrics import *
from nnlib.layers.moving_statistics import *
from nnlib.layers.noise import *
from nnlib.layers.normalization import *
from nnlib.layers.patches import *
from nnlib.layers.philox import *
from nnlib.layers.pooling import *
from nnlib.layers.recurrent import *
from nnlib.layers.reductions import *
from nnlib.layers.regions import *
from nnlib.layers.resizing import *
from nnlib.layers.run_time_sizes import *
from nnlib.layers.shaping import *
from nnlib.layers.text import *
from nnlib.layers.trigonometry import *
from nnlib.layers.unpooling import *
from nnlib.layers.upsampling import *
from nnlib.layers.warping import *

__all__ = sorted(name for name, value in globals().items() if callable(value))
