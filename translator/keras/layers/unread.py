"""The classes of `keras.layers` and `tf_keras.layers` that are not read, each with its reason."""

_BY_REASON = {
    "It is a base class, whose subclasses are custom code": ("AbstractRNNCell", "PreprocessingLayer", "Wrapper"),
    "It runs a model of another framework, whose code is not in the file": (
        "FlaxLayer",
        "JaxLayer",
        "TorchModuleWrapper",
    ),
    "It only names the folder of a SavedModel. Translate that folder": ("TFSMLayer",),
    "Its feature columns are not implemented. Keras's preprocessing layers, which replaced them, are": (
        "DenseFeatures",
    ),
    "Its vocabulary changes while it trains, which is not implemented": ("DynamicEmbedding", "DynamicLookup"),
    "It needs a histogram of each tile, for which there is no op": ("ContrastLimitedAdaptiveHistogramEqualization",),
    "It pads a data set's ragged lists of boxes, which are no input of a translation": ("MaxNumBoundingBoxes",),
    "A cell is read only inside RNN, and not where a model calls it for one step": (
        "GRUCell",
        "LSTMCell",
        "SimpleRNNCell",
    ),
}
REASONS = {kind: reason for reason, kinds in _BY_REASON.items() for kind in kinds}
