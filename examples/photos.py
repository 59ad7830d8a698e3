"""Cut scikit-image's photographs of brick, grass and gravel into small ones, in a folder for each class."""

from pathlib import Path

import skimage.data
from PIL import Image

OUT = Path("build/photos")
CLASSES = ("brick", "grass", "gravel")
SIDE = 32


def write_photos() -> None:
    """The right quarter of each photograph is kept for validation."""
    for name in CLASSES:
        photograph = Image.fromarray(getattr(skimage.data, name)())
        for top in range(0, photograph.height, SIDE):
            for left in range(0, photograph.width, SIDE):
                folder = OUT / ("train" if left < 0.75 * photograph.width else "val") / name
                folder.mkdir(parents=True, exist_ok=True)
                photograph.crop((left, top, left + SIDE, top + SIDE)).save(folder / f"{top}_{left}.jpg", quality=95)


if __name__ == "__main__":
    write_photos()
