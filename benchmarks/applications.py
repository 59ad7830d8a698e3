"""Compare one model of each family in keras.applications with its translation, in both Kerases and both formats.

python -m benchmarks.applications [MODEL...]
"""

import importlib
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import nnlib
from nnlib.common import Array, relative_error
from translator import TranslationError, translate

# The smallest side that each allows.
IN_BOTH = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "VGG16": 32,
    "Xception": 71,
}
MODELS = {"keras": IN_BOTH, "tf_keras": IN_BOTH | {"RegNetX002": 32, "RegNetY002": 32, "ResNetRS50": 32}}
FORMATS = (".h5", ".keras")
TOLERANCE = 1e-3
CALIBRATION_SAMPLES, COMPARED_SAMPLES, NOISE_TRIALS = 32, 4, 10


def draw_images(rng: np.random.Generator, count: int, side: int) -> Array:
    """Each has a colour of its own, so that samples still differ after pooling."""
    return (rng.uniform(0, 128, (count, side, side, 3)) + rng.uniform(0, 127, (count, 1, 1, 3))).astype("float32")


def make_realistic(model: Any, calibration: Array, rng: np.random.Generator) -> None:
    """With the initial statistics and scales, deep activations vanish and any translation would pass."""
    for layer in model.layers:
        kind = type(layer).__name__
        if kind == "BatchNormalization":
            layer.momentum = 0.0
        if kind in ("BatchNormalization", "LayerNormalization", "LayerScale"):
            for role, low, high in (("gamma", 0.5, 1.0), ("beta", -0.2, 0.2)):
                if (weight := getattr(layer, role, None)) is not None:
                    weight.assign(rng.uniform(low, high, weight.shape).astype("float32"))
        if kind == "Normalization" and layer.weights:
            layer.adapt(calibration / 255)
    model(calibration, training=True)


def measure_noise(model: Any, x: Array, want: Array, rng: np.random.Generator) -> float:
    """Return how far Keras moves from its own result when the inputs change in their last bit."""
    nudged = (np.nextafter(x, rng.choice([-np.inf, np.inf], x.shape).astype("float32")) for _ in range(NOISE_TRIALS))
    return max(relative_error(np.asarray(model(each, training=False)), want) for each in nudged)


def measure_error(model: Any, suffix: str, x: Array, want: Array) -> float:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras calls HDF5 a legacy format
        path = Path(scratch, f"model{suffix}")
        model.save(str(path))
        net = nnlib.load(translate(path, Path(scratch, "out"), target="python"))
        return relative_error(np.asarray(net.predict(x)), want)


def compare(library: Any, name: str, side: int) -> tuple[list[str], str]:
    """Return a row's figures and its verdict. The logits are compared, since a softmax would even them out."""
    library.backend.clear_session()
    library.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = getattr(library.applications, name)(weights=None, input_shape=(side, side, 3), classifier_activation=None)
    make_realistic(model, draw_images(rng, CALIBRATION_SAMPLES, side), rng)
    x = draw_images(rng, COMPARED_SAMPLES, side)
    want = np.asarray(model(x, training=False))
    if not np.isfinite(want).all():
        return [], "FAILED: Keras's result is not finite"
    if not relative_error(np.broadcast_to(want[:1], want.shape), want) > 100 * TOLERANCE:
        return [], "FAILED: the result hardly depends on the input"
    try:
        errors = [measure_error(model, suffix, x, want) for suffix in FORMATS]
    except TranslationError as error:
        return [], f"FAILED: {error}"
    figures = [f"{error:.1e}" for error in errors]
    if all(error <= TOLERANCE for error in errors):
        return figures, "ok"
    noise = measure_noise(model, x, want, rng)
    return [*figures, f"{noise:.1e}"], "ok" if all(error <= noise for error in errors) else "FAILED"


def main() -> None:
    wanted = set(sys.argv[1:])
    failed = False
    if unknown := wanted - MODELS["tf_keras"].keys():
        sys.exit(f"There is no {', '.join(sorted(unknown))}. Choose from {', '.join(MODELS['tf_keras'])}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    print(f"| Model | Library | Side | {' | '.join(FORMATS)} | Keras's own noise | Verdict |\n{'|---' * 7}|")
    for module, models in MODELS.items():
        library = importlib.import_module(module)
        for name, side in models.items():
            if name in wanted or not wanted:
                figures, verdict = compare(library, name, side)
                blanks = [""] * (len(FORMATS) + 1 - len(figures))
                cells = [name, f"{module} {library.__version__}", str(side), *figures, *blanks, verdict]
                print(f"| {' | '.join(cells)} |", flush=True)
                failed |= verdict != "ok"
    sys.exit(failed)


if __name__ == "__main__":
    main()
