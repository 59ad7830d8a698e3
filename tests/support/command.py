"""Running the commands of out/model.py in this process."""

from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from nnlib.command.cli import commands
from tests.support.caffe_oracle import data, layer, net_file
from tests.support.compare import translated


def command(*arguments, folder="out"):
    return CliRunner().invoke(commands, arguments, obj=Path(folder, "model.py"), catch_exceptions=False)


def printed(*arguments):
    result = command("predict", *arguments)
    assert result.exit_code == 0, result.output
    return result.output


def predicted(*arguments):
    printed(*arguments, "-o", "y.npz")
    with np.load("y.npz") as file:
        return next(iter(file.values()))


def failure(*arguments, status=1):
    result = command("predict", *arguments)
    assert result.exit_code == status, result.output
    return result.output


def caffe_net(shape, kind="Split", settings="", top="y"):
    """One layer, which by default changes nothing."""
    return translated(net_file(data("x", 1, *shape), layer(kind, settings, tops=top)))


def photo(path, height=4, width=6, seed=0):
    """Write a random image, and return its pixels."""
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), "uint8")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")  # whatever its name, so that nothing is lost
    return pixels


def planes(pixels):
    """As Caffe holds an image."""
    return np.moveaxis(pixels[..., ::-1], -1, -3)
