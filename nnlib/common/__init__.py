"""What every other part of nnlib shares. It depends on none of them."""

# What the translator uses.
from nnlib.common.arrays import Array, as_input, spatial_axes
from nnlib.common.dispatch import Mode, using
from nnlib.common.dtypes import EXACT_IN_DOUBLE, DType, is_integer, is_text
from nnlib.common.errors import EngineError, check_choice
from nnlib.common.escaping import printable
from nnlib.common.geometry import Padding, PerAxis, Sweep, per_axis
from nnlib.common.line_filling import fill_lines
from nnlib.common.named_tensors import Tensors, attribute_name
from nnlib.common.params import digest
from nnlib.common.shapes import MAX_AXES, Shape, show_shape
from nnlib.common.tolerance import TOLERANCE, UNVERIFIED, Comparison, relative_error, swap_neighbors_like
from nnlib.common.vocabulary import SKIPPED, Vocabulary
