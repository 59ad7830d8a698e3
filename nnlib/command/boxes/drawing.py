"""Drawing detections on their photograph."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from nnlib.command.boxes.detectors import Detection
from nnlib.command.results.rendering import colour_of


def draw_detections(photograph: Image.Image, detections: Sequence[Detection], names: Sequence[str]) -> Image.Image:
    """Return a copy with a frame and a caption for each detection, in its class's colour. The best lie on top."""
    picture = photograph.convert("RGB")
    picture.info.clear()  # a colour profile or a transparent colour may not suit the new mode
    canvas = ImageDraw.Draw(picture)
    thickness = max(1, round(max(picture.size) / 300))
    font = ImageFont.load_default(max(10, max(picture.size) // 45))
    frames = [(detection, _round_to_pixels(detection.box, picture.size)) for detection in reversed(detections)]
    for detection, frame in frames:
        canvas.rectangle(frame, outline=colour_of(detection.class_number), width=thickness)
    for detection, (left, top, _, _) in frames:  # after all frames, so that none crosses out a caption
        caption = f"{names[detection.class_number]}: {detection.score:.2f}"
        width = round(font.getlength(caption)) + 2 * thickness
        height = round(font.getbbox("Ag")[3]) + thickness
        x = max(0, min(left, picture.width - width))
        y = top - height if top >= height else top
        red, green, blue = colour = colour_of(detection.class_number)
        is_light = 0.299 * red + 0.587 * green + 0.114 * blue > 128
        canvas.rectangle((x, y, x + width - 1, y + height - 1), fill=colour)
        canvas.text((x + thickness, y), caption, fill="black" if is_light else "white", font=font)
    return picture


def _round_to_pixels(box: Sequence[float], size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the first and last column and row. Some of SSD's codings can give a box with its corners swapped."""
    left, right = sorted(min(round(x), size[0] - 1) for x in box[::2])
    top, bottom = sorted(min(round(y), size[1] - 1) for y in box[1::2])
    return left, top, right, bottom
