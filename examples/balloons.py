"""Draw a picture for detector.prototxt, and name its classes."""

from pathlib import Path

from PIL import Image, ImageDraw

OUT = Path("build")
BALLOONS = {(45, 45, 165, 165): "red", (300, 120, 420, 240): "blue", (150, 285, 270, 405): "crimson"}


def write_balloons() -> None:
    picture = Image.new("RGB", (480, 480), "white")
    for box, colour in BALLOONS.items():
        ImageDraw.Draw(picture).ellipse(box, colour)
    OUT.mkdir(exist_ok=True)
    picture.save(OUT / "balloons.png")
    (OUT / "colours.txt").write_text("red\nblue\n", "utf-8")


if __name__ == "__main__":
    write_balloons()
