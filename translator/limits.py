"""How large a model may be. Each limit lies well above real models, and docs/limits.md lists them."""

TEXT_BYTES = 32 * 2**20
"""Of a prototxt, or of a model's JSON."""
NESTING = 100
"""Levels of blocks in a prototxt, of lists and objects in JSON, and of groups in HDF5."""
LAYERS = 20_000
"""Calls of layers, once nested models are unfolded."""
AXES = 32
TENSOR_VALUES = 2**34
"""In one sample of one tensor."""
PARAMETER_VALUES = 2**31
"""In all parameters together."""
