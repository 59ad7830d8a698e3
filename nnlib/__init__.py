"""The runtime of translated models: `load` opens one, and the layers are what its script calls."""

from nnlib import builtins, data, layers
from nnlib.command import main
from nnlib.common.errors import EngineError
from nnlib.common.named_tensors import Tensors
from nnlib.common.params import until_changed
from nnlib.data.sources import DataLayer
from nnlib.engines.python.prediction import predict
from nnlib.layers import *
from nnlib.layers.transcription import ctc_greedy_decode
from nnlib.net import Net, load
from nnlib.storage.vocabularies import Vocabularies
from nnlib.training.callbacks import EarlyStopping, KeepBest, ReduceLROnPlateau
from nnlib.training.choices import Constraint, Loss, Metric, Optimizer, Schedule
from nnlib.training.setup import Training

__all__ = [
    "Constraint", "DataLayer", "EarlyStopping", "EngineError", "KeepBest", "Loss", "Metric", "Net", "Optimizer",
    "ReduceLROnPlateau", "Schedule", "Tensors", "Training", "Vocabularies", "builtins", "ctc_greedy_decode", "data",
    "load", "main", "predict", "until_changed",
]  # fmt: skip
__all__ += layers.__all__
