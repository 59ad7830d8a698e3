"""Classify real photographs with a trained ResNet-50, translated from Keras and from Caffe, and compare with Keras."""

import json
import sys
from pathlib import Path

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

from examples.commands import run
from examples.resnet_caffe import write_caffe_net
from examples.resnet_keras import keras_model
from nnlib.common.arrays import Array

OUT = Path("build/resnet")
CLASSES = {"chelsea": 285, "coffee": 967, "stereo_motorcycle": 670}
TOLERANCE = 1e-4


def write_photographs() -> list[Path]:
    paths = [OUT / f"{name}.png" for name in CLASSES]
    for path in paths:
        photograph = getattr(skimage.data, path.stem)()
        Image.fromarray(photograph[0] if isinstance(photograph, tuple) else photograph).save(path)
    return paths


def write_labels() -> Path:
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    path = OUT / "labels.txt"
    path.write_text("".join(f"{names[str(i)]}\n" for i in range(len(names))), encoding="utf-8")
    return path


def preprocess_as_timm(paths: list[Path]) -> Array:
    pixels = np.stack([np.asarray(Image.open(path).resize((224, 224), Image.Resampling.BILINEAR)) for path in paths])
    return ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("float32")


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    photographs = write_photographs()
    labels = write_labels()
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    model = keras_model(weights)
    model.save(OUT / "resnet50.h5")
    write_caffe_net(weights, OUT / "resnet50.prototxt")
    results = {"Keras itself": model.predict(preprocess_as_timm(photographs), verbose=0)}
    for framework, file in {"keras": "resnet50.h5", "caffe": "resnet50.prototxt"}.items():
        folder = OUT / f"{framework}_dml"
        saved = OUT / f"{framework}.npz"
        run(f"{framework}2dml", OUT / file, "-o", folder, "--force")
        for engine in "cpu", "systemds":
            options: list[str | Path] = ["--preprocess", "torch", "--resize", "bilinear", "--labels", labels]
            run("python", folder / "model.py", "predict", *photographs, "--engine", engine, *options, "-o", saved)
            (results[f"{framework}2dml, {engine}"],) = np.load(saved).values()
    print(f"\n{'':24}{'best classes':18}largest difference from Keras")
    expected = results["Keras itself"]
    agree = True
    for name, probabilities in results.items():
        best = probabilities.argmax(axis=1).tolist()
        error = abs(probabilities - expected).max() / expected.max()
        print(f"{name:24}{best!s:18}{error:.1e}")
        agree &= best == list(CLASSES.values()) and error <= TOLERANCE
    sys.exit(None if agree else f"Expected the classes {CLASSES}, and differences within {TOLERANCE}")


if __name__ == "__main__":
    main()
