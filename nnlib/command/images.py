"""Turning an image file into one sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageMode, ImageOps, UnidentifiedImageError

from nnlib.arrays import Array
from nnlib.manifest import Input, show_shape


@dataclass(frozen=True)
class Convention:
    """Pixels from 0 to 255 become (pixel - mean) * scale, with one entry or one per channel."""

    description: str
    bgr: bool = False
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)


CONVENTIONS = {
    "raw": Convention("RGB from 0 to 255"),
    "unit": Convention("RGB from 0 to 1", scale=(1 / 255,)),
    "tf": Convention("RGB from -1 to 1", mean=(127.5,), scale=(1 / 127.5,)),
    "caffe": Convention("BGR less the ImageNet mean", bgr=True, mean=(103.939, 116.779, 123.68)),
    "torch": Convention(
        "RGB standardised as for ImageNet",
        mean=tuple(255 * mean for mean in (0.485, 0.456, 0.406)),
        scale=tuple(1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)),
    ),
}

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _convention(spec: Input, preprocess: str | None) -> Convention:
    if preprocess:
        return CONVENTIONS[preprocess]
    source = spec.transform
    if source.mean_file:
        raise ValueError(
            f"the source subtracts the mean image {source.mean_file!r}, which the folder does not hold. "
            "Pass arrays with it subtracted, or choose --preprocess"
        )
    steps = [f"{'BGR' if source.bgr else 'RGB'} from 0 to 255"]
    steps += [f"less {list(source.mean)}"] if source.mean else []
    steps += [f"times {source.scale}"] if source.scale != 1 else []
    return Convention(", ".join(steps), source.bgr, source.mean or (0.0,), (source.scale,))


def _layout(spec: Input) -> tuple[int | None, int | None, int]:
    """Return (height, width, channels)."""
    sample = spec.shape[1:]
    if len(sample) == 2:
        return sample[0], sample[1], 1
    if len(sample) == 3:
        height, width, channels = sample if spec.channels_last else (*sample[1:], sample[0])
        if channels in _MODES:
            return height, width, channels
    raise ValueError(f"the input {show_shape(spec.shape)} is no image with 1, 3 or 4 channels: give .npy, .npz or .csv")


def describe(spec: Input, preprocess: str | None) -> str:
    height, width, channels = _layout(spec)
    values = _convention(spec, preprocess).description
    if channels == 1:
        values = values.replace("RGB", "grey").replace("BGR", "grey")
    fitted = f"{'cropped' if spec.transform.center_crop else 'resized'} to {height or '?'} x {width or '?'}"
    return (
        f"{fitted if height or width else 'at their own size'}, {values}{'' if preprocess else ' (see --preprocess)'}"
    )


def _fitted(image: Image.Image, spec: Input) -> Image.Image:
    height, width, _ = _layout(spec)
    height, width = height or image.height, width or image.width
    if not spec.transform.center_crop:
        return image.resize((width, height), Image.Resampling.BILINEAR)
    if spec.transform.size:
        image = image.resize(spec.transform.size[::-1], Image.Resampling.BILINEAR)
    if image.height < height or image.width < width:
        raise ValueError(f"it is {image.height} x {image.width}, smaller than the source's crop of {height} x {width}")
    top, left = (image.height - height) // 2, (image.width - width) // 2
    return image.crop((left, top, left + width, top + height))


def read(file: Path, spec: Input, preprocess: str | None) -> Array:
    """Return a batch of one."""
    channels, convention = _layout(spec)[2], _convention(spec, preprocess)
    if len(convention.mean) not in (1, channels):
        raise ValueError(f"{convention.description!r} needs {len(convention.mean)} channels; the input has {channels}")
    with file.open("rb") as stream:
        try:
            image = ImageOps.exif_transpose(Image.open(stream))
        except UnidentifiedImageError as error:
            raise ValueError("it is not an image, and its name does not end in .npy, .npz or .csv") from error
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(str(error)) from error
    if np.dtype(ImageMode.getmode(image.mode).typestr).itemsize > 1:
        raise ValueError(f"it has more than 8 bits a channel (mode {image.mode}): scale it yourself and give a .npy")
    pixels = np.atleast_3d(np.asarray(_fitted(image.convert(_MODES[channels]), spec), "float32"))
    if convention.bgr and channels > 1:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    sample = ((pixels - convention.mean) * convention.scale).astype("float32")
    if len(spec.shape) == 3:
        return sample[None, ..., 0]
    return sample[None] if spec.channels_last else np.moveaxis(sample, -1, 0)[None]
