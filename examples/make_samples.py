"""Write the samples that the manual's commands read.

python -m examples.make_samples
"""

from pathlib import Path

import numpy as np
from PIL import Image

from examples.shapes import NAMES, drawings

HERE = Path(__file__).parent


def main() -> None:
    clean, noisy, _ = drawings(24, seed=2)
    np.save(HERE / "noisy.npy", noisy[..., None])
    np.save(HERE / "clean.npy", clean[..., None])
    np.savetxt(HERE / "noisy.csv", noisy[:3].reshape(3, -1), "%.2f", ",")
    (HERE / "classes.txt").write_text("".join(f"{name}\n" for name in NAMES))
    (HERE / "drawings").mkdir(exist_ok=True)
    for name, image in zip(NAMES, noisy, strict=False):
        Image.fromarray((image.clip(0, 1) * 255).round().astype("uint8")).save(HERE / "drawings" / f"{name}.png")


if __name__ == "__main__":
    main()
