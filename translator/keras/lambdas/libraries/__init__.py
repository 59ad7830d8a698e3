"""What the functions of Python, NumPy, TensorFlow and Keras mean. Importing this package fills the table of them."""

from translator.keras.lambdas.libraries import (  # noqa: F401
    applications,
    backend,
    built_ins,
    images,
    keras_ops,
    numeric,
    tensorflow,
    theano,
)
