"""How large a model may be. Each limit lies well above real models, and docs/limits.md lists them."""

from nnlib.common import MAX_AXES

TEXT_BYTES = 32 * 2**20
"""Of a model's JSON."""
PROTOTXT_BYTES = 8 * 2**20
"""Less, as its parser is far slower. A layer takes about 170."""
PROTOTXT_STRING = 2**16
"""Characters in one of its strings."""
CAFFEMODEL_BYTES = 2**31 - 1
"""The most that the format holds."""
BLOBS = 100
"""Stored for one Caffe layer."""
PRIOR_BOXES = 1000
"""For each cell of a PriorBox layer."""
NESTING = 100
"""Levels of blocks in a prototxt, of lists and objects in JSON, and of groups in HDF5."""
LAYERS = 20_000
"""Calls of layers, once nested models are unfolded."""
GRAPH_BYTES = 2**28
"""Of a saved_model.pb."""
TRACED_OPS = 500_000
"""In the functions of a SavedModel that are read, once calls are inlined and loops unrolled."""
LOOP_STEPS = 1000
"""Of a loop that is no recurrent layer, and so is unrolled."""
AXES = MAX_AXES
TENSOR_VALUES = 2**34
"""In one sample of one tensor."""
PARAMETER_VALUES = 2**31
"""In all parameters together."""
STORED_ARRAYS = 200_000
"""Listed in a checkpoint or a manifest of weights, with those of the optimizer."""
ARRAY_NAME_BYTES = 4096
"""In the name of one of them."""
SCOPES = 12
"""The leading parts of such a name, between slashes, that are searched for a layer's name."""
HDF5_SHARDS = 500
"""Of Keras 3's sharded weights. All are open at once."""
YAML_VALUES = 500_000
"""Keys and values in YAML, with its aliases written out. A layer takes about 60."""
SAVED_OBJECTS = 500_000
"""Python objects that a checkpoint describes. A layer takes about ten."""
BYTECODE_BYTES = 2**16
"""Of one Lambda's function."""
EVALUATION_STEPS = 1_000_000
"""To decode and evaluate all the Lambdas of a model."""
STATIC_ITEMS = 2**16
"""In a list that a Lambda makes."""
STATIC_VALUES = 2**20
"""In a NumPy array that a Lambda makes."""
FUNCTION_DEPTH = 20
"""Of the calls of a Lambda's inner functions."""
