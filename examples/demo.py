"""Translate a Keras denoiser and a Caffe classifier, run both on noisy drawings, and show the result."""

from pathlib import Path

import numpy as np

import nnlib
from examples.commands import run
from examples.shapes import NAMES, drawings
from nnlib.common.arrays import Array

HERE = Path(__file__).parent
OUT = Path("build/demo")
SHADES = np.array(list(" .:*#"))


def render_as_text(image: Array) -> list[str]:
    levels = (image.clip(0, 1) * (len(SHADES) - 1)).round().astype(int)
    return ["".join(row) for row in SHADES[levels].repeat(2, axis=1)]


def main() -> None:
    run("keras2dml", HERE / "denoiser.h5", "-o", OUT / "denoiser_dml", "--force")
    run("caffe2dml", HERE / "classifier.prototxt", "-o", OUT / "classifier_dml", "--force")
    _, noisy, labels = drawings(300, seed=1)
    cleaned = nnlib.load(OUT / "denoiser_dml").predict(noisy[..., None])[..., 0]  # Keras: channels last
    probabilities = nnlib.load(OUT / "classifier_dml").predict(noisy[:, None])  # Caffe: channels first
    for i in range(len(NAMES)):
        verdict = f"the Caffe net says {NAMES[probabilities[i].argmax()]} ({probabilities[i].max():.0%})"
        print(f"\n{f'A noisy {NAMES[labels[i]]}':35}{'through the Keras model':27}{verdict}")
        print("\n".join(map(" | ".join, zip(render_as_text(noisy[i]), render_as_text(cleaned[i]), strict=True))))
    correct = (probabilities.argmax(axis=1) == labels).sum()
    print(f"\nThe Caffe net names {correct} of {len(labels)} new drawings correctly.")
    print(f"The generated code is in {OUT}/*/model.py.")


if __name__ == "__main__":
    main()
