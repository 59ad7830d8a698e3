"""Keras 3 and tf_keras as oracles."""
