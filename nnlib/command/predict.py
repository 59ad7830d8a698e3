"""The command predict."""

import contextlib
import os
import re
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from nnlib.command import streaming
from nnlib.command.options import FILE, check_not_read, engine_options, open_net, reporting_errors, tell
from nnlib.command.results import printing
from nnlib.command.results.collector import Archive
from nnlib.command.results.png_writer import Gallery
from nnlib.command.results.rendering import RULES
from nnlib.command.results.semantics import Output
from nnlib.data import image_files, label_files
from nnlib.data.input_files import Inputs
from nnlib.data.preprocessing import CONVENTIONS, METHODS, Choices, Resizing
from nnlib.engines.selection import ON_JVM
from nnlib.storage import folder
from nnlib.storage.manifest import Manifest


def _numbers(text: str) -> tuple[float, ...] | None:
    try:
        return tuple(float(Fraction(part)) for part in text.strip("[]() ").split(","))
    except (ValueError, ArithmeticError):
        return None


def _mean(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | Path | None:
    if text is not None and not _numbers(text) and not Path(text).is_file():
        raise click.BadParameter(f"{text!r} is neither a file nor numbers such as 104,117,123")
    return None if text is None else _numbers(text) or Path(text)


def _scale(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is not None and not all(_numbers(text) or [0]):
        raise click.BadParameter(f"{text!r} must be a number other than 0, such as 0.017 or 1/255, or one per channel")
    return None if text is None else _numbers(text)


def _resize(context: click.Context, option: click.Parameter, text: str | None) -> Resizing | None:
    if text is None or text.lower() == "none":
        return None if text is None else Resizing(never=True)
    side = r"([1-9]\d{0,4})"
    match = re.fullmatch(rf"(?:{side}x{side}(?:,|$))?({'|'.join(METHODS)})?", text.lower().replace(" ", ""))
    if not match or not match[0]:
        raise click.BadParameter(f"{text!r} must be a size such as 256x256, one of {list(METHODS)}, both, or none")
    return Resizing((int(match[1]), int(match[2])) if match[1] else None, match[3])


def _kind(output: str | None) -> str | None:
    """Return ".npz", ".png" or "folder"."""
    if output is None:
        return None
    path = Path(output)
    if output and not path.is_file() and (path.is_dir() or output.endswith(("/", os.sep)) or not path.suffix):
        return "folder"
    if path.suffix.lower() not in (".npz", ".png"):
        raise click.BadParameter(f"{output!r} must end in .npz or .png, or be a folder, as in out/", param_hint="-o")
    return path.suffix.lower()


@click.command(short_help="Predict from arrays, CSV files or images.")
@click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    help="FILE.npz takes all outputs, by name. FOLDER takes the image-shaped ones as PNG files named after the inputs, "
    "and FILE.png a single one.",
)
@click.option(
    "--labels",
    "labels_file",
    type=FILE,
    help="Print each sample's best classes. A name per line, as in synset_words.txt, or .json, as in "
    "imagenet_class_index.json. A single sigmoid or logit takes two names.",
)
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many classes to print.")
@click.option(
    "--preprocess",
    type=click.Choice(list(CONVENTIONS)),
    help="How images become numbers. raw: RGB from 0 to 255. unit: RGB from 0 to 1. tf, caffe, torch: those modes of "
    "Keras's preprocess_input. [default: Caffe's transform_param, else 0 to 255, as BGR for Caffe]",
)
@click.option(
    "--mean",
    metavar="FILE|B,G,R",
    callback=_mean,
    help="Subtract this from pixels of 0 to 255 instead: a .binaryproto or .npy image, or numbers in the model's order "
    "of channels.",
)
@click.option("--scale", metavar="FACTOR", callback=_scale, help="Then multiply by this instead, as in 0.017 or 1/255.")
@click.option(
    "--resize",
    metavar="HxW,METHOD",
    callback=_resize,
    help="A size for images, a method, both, or the word none. After a size, the centre is cropped to fit the model. "
    f"The methods are {', '.join(METHODS)}. "
    "[default: the source's size; nearest for Keras, as in load_img, and opencv for Caffe]",
)
@click.option(
    "--pixels",
    type=click.Choice(RULES),
    help="How outputs become pictures: undo the input's preprocessing or a named one, stretch each from its least to "
    "its greatest number, or show each pixel's class. [default: classes after a softmax or for many channels, unit "
    "after a sigmoid, input if the channels match, else stretch]",
)
@engine_options
@click.pass_obj
def predict(
    script: Path,
    /,
    paths: tuple[Path, ...],
    output: str | None,
    labels_file: Path | None,
    top: int,
    pixels: str | None,
    **options: Any,
) -> None:
    """Predict from .npy, .npz, .csv or image files, or folders of images.

    A model with one input takes any number of them. One with several takes one for each, in order, or one .npz with an
    array named after each. A CSV row is one sample, flattened. Without -o or --labels, the outputs are printed.

    \b
    python model.py predict x.npy -o y.npz
    python model.py predict photos/ --preprocess caffe --labels classes.txt
    python model.py predict noisy/ --preprocess unit -o cleaned/
    """
    kind, destination = _kind(output), Path(output) if output else None
    if pixels and kind not in (".png", "folder"):
        raise click.UsageError("--pixels needs -o FOLDER or -o FILE.png")
    choices = Choices(*map(options.pop, ("preprocess", "mean", "scale", "resize")))
    on_jvm, means = options["engine"] in ON_JVM, script.parent / folder.MEANS
    read = [path for path in (*paths, labels_file, choices.mean) if isinstance(path, Path)]
    check_not_read([destination] if destination and kind != "folder" else [], read, "-o")
    with reporting_errors(), image_files.quietly(), contextlib.ExitStack() as cleanup:
        net, manifest = open_net(script, options), Manifest.read(script.parent / folder.MANIFEST)
        outputs, names = Output.all_of(manifest), label_files.read(labels_file) if labels_file else []
        inputs = Inputs(paths, manifest.inputs, choices, folder.read_weights(means) if means.exists() else {})
        tell(inputs.notes)
        if inputs.named_by.files[1:] and not manifest.independent_samples:
            tell(["All samples run as one batch: in this model, a result can depend on the other samples."])
        receivers: list[streaming.Receiver] = [printing.Ranking(inputs, outputs, names, top)] if names else []
        if destination and kind == ".npz":
            receivers.append(Archive(inputs, cleanup.enter_context(folder.scratch_in(destination.parent)), destination))
        elif destination:
            receivers.append(Gallery(inputs, outputs, destination, kind == ".png", pixels, len(names)))
        elif not names and inputs.with_images and manifest.independent_samples:
            receivers.append(printing.Listing(inputs))
        elif not names:
            receivers.append(Archive(inputs, Path(cleanup.enter_context(tempfile.TemporaryDirectory())), None))
        for text in streaming.run(net, manifest, inputs, [*receivers, printing.NanWatch()], on_jvm):
            click.echo(text)
