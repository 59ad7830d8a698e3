"""Translates Lambda layers by reading their bytecode as data. It is never unmarshalled, imported or run.

`bytecode` reduces a function of any Python to one small set of instructions, `evaluation` follows those on symbolic
tensors, and `libraries` says which bare ops each function of Keras and TensorFlow amounts to.
"""

from translator.keras.lambdas.lambda_layer import prepare_activation, prepare_lambda
from translator.keras.lambdas.multi_gpu import unwrap_replicas

__all__ = ["prepare_activation", "prepare_lambda", "unwrap_replicas"]
