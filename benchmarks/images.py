"""Time an epoch from a folder of JPEGs in nnlib and in Keras, and see how nnlib's memory grows with the folder.

python -m benchmarks.images [MODEL...]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import nnlib
from benchmarks.measuring import read_peak_megabytes

IMAGES = 1024
CLASSES = 4
BATCH = 32
PHOTO = 500, 375
ROUNDS = 3
SIDES = {"reading": 224, "small": 180, "augmented": 180, "mobilenet": 160, "memory": 16}
"""The side of each model's input."""


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Cut them from scikit-image's photographs, so that they take as long to decode as real ones."""
    import skimage.data

    originals = [
        Image.fromarray(getattr(skimage.data, name)()) for name in ("astronaut", "chelsea", "coffee", "rocket")
    ]
    rng = np.random.default_rng(0)
    for number in range(count):
        original = originals[number % CLASSES]
        left, top = rng.integers(0, 60, 2).tolist()
        photo = original.resize(size, box=(left, top, original.width - 60 + left, original.height - 60 + top))
        (folder / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{number % CLASSES}/{number:06}.jpg", quality=90)


def build_model(keras: Any, name: str) -> Any:
    """Three follow Keras's tutorials. The other two compute next to nothing, and so measure the reading."""
    layers = keras.layers
    shape = SIDES[name], SIDES[name], 3
    if name in ("reading", "memory"):
        body = [layers.GlobalAveragePooling2D()]
    elif name == "mobilenet":
        base = keras.applications.MobileNetV2(shape, include_top=False, weights=None, pooling="avg")
        base.trainable = False
        body = [base]
    else:
        body = []
        for filters in 16, 32, 64:
            body += [layers.Conv2D(filters, 3, 1, "same", activation="relu"), layers.MaxPooling2D()]
        body += [layers.Flatten(), layers.Dense(128, "relu")]
    augmentation = [layers.RandomFlip("horizontal"), layers.RandomRotation(0.1), layers.RandomZoom(0.1)]
    first = [keras.Input(shape), *(augmentation if name == "augmented" else []), layers.Rescaling(1 / 255)]
    model = keras.Sequential([*first, *body, layers.Dense(CLASSES, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def prepare_epoch(engine: str, name: str, photos: str, scratch: str) -> Callable[[], object]:
    if engine == "nnlib":
        net = nnlib.load(Path(scratch, name))
        return lambda: net.fit(nnlib.data.image_folder(photos), batch_size=BATCH, verbose=False)
    import keras

    model = keras.saving.load_model(Path(scratch, f"{name}.keras"))
    dataset = keras.utils.image_dataset_from_directory(photos, image_size=(SIDES[name],) * 2, batch_size=BATCH)
    return lambda: model.fit(dataset, verbose=0)


def measure(rounds: int, *arguments: str) -> None:
    """Print the best epoch's seconds and the peak megabytes. nnlib's time includes listing and checking the files."""
    run_epoch = prepare_epoch(*arguments)
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        run_epoch()
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times), read_peak_megabytes(os.getpid())]))


def measure_in_subprocess(rounds: int, *arguments: object) -> list[float]:
    code = f"from benchmarks.images import measure; measure({rounds}, *{list(map(str, arguments))})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def translate_model(name: str, scratch: Path) -> None:
    import keras

    from translator import translate

    build_model(keras, name).save(scratch / f"{name}.keras")
    translate(scratch / f"{name}.keras", scratch / name, target="python")


def compare_times(names: list[str], scratch: Path) -> None:
    photos = scratch / "photos"
    write_photos(photos, IMAGES, PHOTO)
    print("| Model | nnlib, s | Keras, s | Keras's time / own | nnlib, MB | Keras, MB |\n|---|---|---|---|---|---|")
    for name in names:
        translate_model(name, scratch)
        ours, theirs = (measure_in_subprocess(ROUNDS, engine, name, photos, scratch) for engine in ("nnlib", "keras"))
        cells = f"{ours[0]:.2f} | {theirs[0]:.2f} | {theirs[0] / ours[0]:.2f} | {ours[1]:.0f} | {theirs[1]:.0f}"
        print(f"| {name} | {cells} |", flush=True)


def compare_memory(scratch: Path) -> None:
    """The images are small, since the peak varies by a batch or two from run to run."""
    write_photos(scratch / "thumbnails", IMAGES, (32, 32))
    translate_model("memory", scratch)
    print("| Images | Peak MB | MB of a list of their paths |\n|---|---|---|")
    for copies in 25, 250:
        many = scratch / f"times_{copies}"
        for copy, label in np.ndindex(copies, CLASSES):
            shutil.copytree(scratch / f"thumbnails/{label}", many / f"{label}/{copy}", copy_function=os.link)
        paths = list(map(str, many.glob("*/*/*")))
        listed = sys.getsizeof(paths) + sum(map(sys.getsizeof, paths))
        _, peak = measure_in_subprocess(1, "nnlib", "memory", many, scratch)
        print(f"| {len(paths):,} | {peak:.1f} | {listed / 2**20:.1f} |")


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - SIDES.keys():
        sys.exit(f"There is no model {min(unknown)}. Choose from {', '.join(SIDES)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as folder:
        if timed := [name for name in chosen if name != "memory"]:
            compare_times(timed, Path(folder))
        if "memory" in chosen:
            compare_memory(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:] or list(SIDES))
