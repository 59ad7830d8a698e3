"""A Caffe net from four values with an output for each loss, and targets for ten samples."""

import numpy as np

from nnlib import Loss

_RNG = np.random.default_rng(0)
LABELS = np.arange(10) % 3
soft = np.moveaxis(np.eye(3)[np.stack([LABELS, LABELS // 2], 1)], 2, 1)
bits = _RNG.integers(2, size=(10, 3, 2)) * 1.0
values = _RNG.standard_normal((10, 3, 2))
_CASES = [
    ("Softmax", Loss("categorical_crossentropy", smoothing=0.1), soft),
    ("Sigmoid", Loss("categorical_crossentropy", axis=1, weight=0.5), soft),
    ("Softmax", Loss("sparse_categorical_crossentropy", ignore_label=1), soft.argmax(1)),
    ("Softmax", Loss("sparse_categorical_crossentropy", from_logits=False, reduction="full"), soft.argmax(1)),
    ("Sigmoid", Loss("binary_crossentropy", smoothing=0.2), bits),
    ("Softmax", Loss("binary_crossentropy", epsilon=0.01, reduction="batch"), bits),
    ("Softmax", Loss("kl_divergence"), soft * 0.7 + 0.1),
    ("Sigmoid", Loss("mse", reduction="sum", weight=0.1), values),
    ("Split", Loss("mae"), values),
    ("Split", Loss("huber", delta=0.5), values),
    ("Split", Loss("hinge"), bits),
    ("TanH", Loss("squared_hinge", zero_is_negative=False), bits),
    ("Split", Loss("class_hinge"), LABELS),
    ("Sigmoid", Loss("negative_log_likelihood"), LABELS),
    ("Split", Loss("euclidean_loss"), values),
    ("Softmax", Loss("weighted_crossentropy", class_weights=[0.5, 2, 3], ignore_label=1), soft.argmax(1)),
    ("Split", Loss("log_cosh"), values),
    ("Split", Loss("mape", weight=0.001), abs(values) + 0.5),
    ("Split", Loss("msle"), values),
    ("Sigmoid", Loss("poisson"), 3 * bits),
    ("Split", Loss("cosine_similarity", axis=1), values),
    ("Sigmoid", Loss("dice"), bits),
    ("Sigmoid", Loss("tversky", alpha=0.3, beta=0.8, axes=[1, 2]), bits),
    ("Sigmoid", Loss("binary_focal_crossentropy", alpha=0.3, smoothing=0.1), bits),
    ("Softmax", Loss("binary_focal_crossentropy", gamma=1.5), bits),
    ("Softmax", Loss("categorical_focal_crossentropy", axis=1, class_weights=[0.5, 2, 3]), soft),
    ("Split", Loss("categorical_focal_crossentropy", axis=1, from_logits=True, smoothing=0.1), soft),
]
_BRANCH = """
layer { name: "d#" type: "InnerProduct" bottom: "x" top: "d#"
        inner_product_param { num_output: 6 weight_filler { type: "xavier" } } }
layer { name: "r#" type: "Reshape" bottom: "d#" top: "r#" reshape_param { shape { dim: 0 dim: 3 dim: 2 } } }
layer { name: "y#" type: "KIND" bottom: "r#" top: "y#" }
"""

NET = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 dim: 4 } } }' + "".join(
    _BRANCH.replace("#", f"{i:02}").replace("KIND", kind) for i, (kind, _, _) in enumerate(_CASES)
)
LOSSES = [loss.changed(of=f"y{i:02}") for i, (_, loss, _) in enumerate(_CASES)]
LOSSES.append(Loss("penalty", of="y00", l1=0.1, l2=0.2, linear=0.3))
TARGETS = [target for _, _, target in _CASES]
