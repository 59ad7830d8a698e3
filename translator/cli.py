"""The commands keras2dml, caffe2dml and nn2dml."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nnlib.common import UNVERIFIED, printable
from translator.api import (
    BACKENDS,
    TARGETS,
    Translation,
    VerificationError,
    check_compatible_options,
    check_like_options,
    check_onnx_options,
    check_recorded_options,
    export,
    sync,
    translate,
)
from translator.common.errors import TranslationError

_PATH = click.Path(path_type=Path, readable=False)
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110, "allow_extra_args": True}
_STATUS = "Exit status: 0 done, 1 refused, 2 wrong usage, 3 written but not verified."
_AS_TRANSLATED = "As in translating, to read SOURCE again."
_EXPLAIN = click.option(
    "--explain", is_flag=True, help="List the rewrites of predict that fired, and those that declined."
)


def _parse_sizes(text: str) -> list[int]:
    """Return the sizes, or none unless all are positive."""
    sizes = [int(size) if size.strip().isdecimal() else 0 for size in re.split("[,x]", text.strip(" ()[],"))]
    return sizes if all(sizes) else []


def _parse_input_shapes(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str | None, list[int]]:
    shapes: dict[str | None, list[int]] = {}
    for value in values:
        name, _, text = value.rpartition("=")
        if not (sizes := _parse_sizes(text)):
            raise click.BadParameter(
                f"{value!r} must be positive sizes without the batch, as in 3,224,224 or data=1,28,28"
            )
        if (name or None) in shapes:
            raise click.BadParameter(f"given twice for {repr(name) if name else 'the first input'}")
        shapes[name or None] = sizes
    return shapes


def _parse_fresh(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[int]]:
    fresh: dict[str, list[int]] = {}
    for value in values:
        name, equals, text = value.rpartition("=")
        if not equals:
            fresh[value] = []
        elif sizes := _parse_sizes(text):
            fresh[name.strip()] = sizes
        else:
            raise click.BadParameter(f"{value!r} must be a name, or that and positive sizes, as in extra=32,3,3")
    return fresh


def _parse_comma_list(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = [name.strip() for value in values for name in value.split(",")]
    if "" in names:
        raise click.BadParameter("a name is empty")
    return names


def _parse_widths(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, int | None]:
    widths: dict[str, int | None] = {}
    for entry in _parse_comma_list(context, option, values):
        name, equals, width = entry.rpartition("=")
        if not equals:
            widths[entry] = None
        elif width.strip().isdecimal():
            widths[name.strip()] = int(width)
        else:
            raise click.BadParameter(f"{entry!r} must be a layer's name, or that and a width, as in fc8=10")
    return widths


def _add_common_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "-o", "--output", type=_PATH, metavar="DIR", help="The folder to write. [default: <file stem>_dml]"
        ),
        click.option(
            "--force",
            is_flag=True,
            help="Replace the model, weights included, in a folder this tool wrote. Edited scripts go to backup/.",
        ),
        click.option(
            "--verify",
            is_flag=True,
            help="Compare each layer with the source framework, and store data for `model.py check`. "
            "Needs the extra `verify`.",
        ),
        click.option(
            "--verify-input",
            multiple=True,
            type=_PATH,
            metavar="FILE",
            help="Verify on your .npy, .npz, .csv or images, not on seeded data. Once for each input, or one .npz.",
        ),
        click.option(
            "--verify-output",
            multiple=True,
            type=_PATH,
            metavar="FILE",
            help="Compare with the source's results for --verify-input, as .npy, .npz or .csv, and need no framework. "
            "Once for each output, or one .npz.",
        ),
        click.option("--verify-python", metavar="PYTHON", help="Verify with the framework that another Python has."),
        click.option("--summary", is_flag=True, help="Print the layers with their sizes and costs, and write nothing."),
        click.option("--report", is_flag=True, help="Add report.html, with a picture of the model, to the folder."),
        click.option(
            "--target",
            type=click.Choice(TARGETS),
            default="all",
            show_default=True,
            help="Which scripts, or only an ONNX file.",
        ),
        click.option(
            "--input-shape",
            multiple=True,
            callback=_parse_input_shapes,
            metavar="[NAME=]D1,D2,...",
            help="An input's sizes without the batch, in the source's order; no name means the first. Repeatable.",
        ),
        click.option(
            "--outputs",
            multiple=True,
            callback=_parse_comma_list,
            metavar="A,B",
            help="Cut the network at these layers or blobs, and return them in this order.",
        ),
        click.option(
            "--skip-weights",
            multiple=True,
            callback=_parse_widths,
            metavar="LAYER[=WIDTH],...",
            help="Start these layers afresh, as for a new head; WIDTH is a new number of outputs.",
        ),
        click.option(
            "--plugin",
            "plugins",
            multiple=True,
            type=_PATH,
            metavar="FILE",
            help="Your own Python, which is run, and says what a Lambda or custom layer computes. Repeatable.",
        ),
        _EXPLAIN,
        click.option("--no-fuse", "fuse", flag_value=False, default=True, help="Keep predict at one call per layer."),
        click.version_option(package_name="nn2dml"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _run(model: Path, explain: bool, **options: Any) -> None:
    if extra := click.get_current_context().args:
        raise click.UsageError(f"{extra[0]!r} is an extra argument. Give one model, and its weights as --weights FILE")
    python_is_oracle = bool(options["verify_python"] and not options.get("custom_objects"))
    verifies = bool(options["verify"] or options["verify_input"] or python_is_oracle)
    try:
        check_compatible_options(verifies, options["report"], options["summary"], bool(options["skip_weights"]))
        check_recorded_options(bool(options["verify_output"]), bool(options["verify_input"]), python_is_oracle)
        has_state = bool(options.get("optimizer_state") or options.get("solver_state"))
        check_onnx_options(options["target"], options["report"], has_state)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    try:
        _print_translation(translate(model, **options), explain)
    except VerificationError as error:
        _print_translation(error.translation, explain)
        sys.exit(UNVERIFIED)
    except TranslationError as error:
        raise _as_refusal(error) from error


def _as_refusal(error: TranslationError) -> click.ClickException:
    return click.ClickException("\n".join(map(printable, str(error).split("\n"))))


def _print_translation(translation: Translation, explain: bool) -> None:
    for warning in translation.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    parts = [translation.explanation if explain else "", translation.verification, translation.summary]
    click.echo("\n\n".join(filter(None, parts)))


@click.command(context_settings=_SETTINGS, epilog=_STATUS)
@click.argument("model", type=_PATH)
@click.option(
    "--weights",
    type=_PATH,
    metavar="FILE",
    help="HDF5 weights, x.weights.json, or a TensorFlow checkpoint's prefix or folder. "
    "Needed with JSON or YAML; else they replace MODEL's.",
)
@click.option(
    "--signature",
    metavar="NAME",
    help="Which function of a SavedModel. [default: the Keras model if there is one, else serving_default]",
)
@click.option(
    "--custom-objects",
    type=_PATH,
    metavar="FILE",
    help="Your own Keras classes and functions, unchanged. FILE is run, by this Python or that of --verify-python, "
    "which needs TensorFlow.",
)
@click.option("--backend", type=click.Choice(BACKENDS), help="The back end that trained a file which does not say.")
@click.option("--optimizer-state", is_flag=True, help="Keep the saved optimizer's state, for training to go on from.")
@_add_common_options
def keras2dml(model: Path, **options: Any) -> None:
    """Translate a Keras MODEL into a folder of scripts that run.

    MODEL is an .h5 or .keras file, a SavedModel folder, a TensorFlow.js model.json or its folder, or an architecture in
    JSON or YAML.
    """
    _run(model, framework="keras", **options)


@click.command(context_settings=_SETTINGS, epilog=_STATUS)
@click.argument("net", type=_PATH)
@click.option(
    "--weights",
    type=_PATH,
    metavar="FILE",
    help="A .caffemodel or .caffemodel.h5. [default: the one beside NET with the same stem, else the net's fillers]",
)
@click.option("--solver", type=_PATH, metavar="FILE", help="The solver that says how NET trains.")
@click.option(
    "--solver-state",
    type=_PATH,
    metavar="FILE",
    help="A .solverstate or .solverstate.h5, for training to go on from. It also names the default for --weights.",
)
@click.option(
    "--stage", multiple=True, callback=_parse_comma_list, metavar="NAME", help="A stage of the net. Repeatable."
)
@click.option("--level", type=int, help="The level of the net.")
@click.option(
    "--align-crops",
    is_flag=True,
    help="A Crop without crop_param finds its offset from the strides and paddings, as in HED and the first FCNs.",
)
@click.option("--stateful", is_flag=True, help="LSTM and RNN layers carry their states from call to call, as in Caffe.")
@_add_common_options
def caffe2dml(net: Path, **options: Any) -> None:
    """Translate a Caffe NET (.prototxt), or a solver and the net that it names, into a folder of scripts that run."""
    _run(net, framework="caffe", **options)


@click.group(context_settings=_SETTINGS)
@click.version_option(package_name="nn2dml")
def nn2dml() -> None:
    """Work on a folder that keras2dml or caffe2dml wrote."""


@nn2dml.command("sync", epilog="Exit status: 0 done, 1 refused, 2 wrong usage.")
@click.argument("folder", type=_PATH)
@click.option(
    "--fresh",
    multiple=True,
    callback=_parse_fresh,
    metavar="LAYER[=WIDTH[,WINDOW...]]",
    help="Start this layer afresh, or give a new one its sizes. For a parameter's name, give its shape. Repeatable.",
)
@_EXPLAIN
def sync_command(folder: Path, fresh: dict[str, list[int]], explain: bool) -> None:
    """Write FOLDER's backward, DML and manifest anew from the forward in its model.py, which is run.

    All your other text stays. New parameters start afresh, and edits that are overwritten are copied to FOLDER/backup.
    """
    try:
        _print_translation(sync(folder, fresh=fresh), explain)
    except TranslationError as error:
        raise _as_refusal(error) from error


@nn2dml.command("export", epilog="Exit status: 0 done, 1 refused, 2 wrong usage.")
@click.argument("folder", type=_PATH)
@click.argument("output", metavar="OUT", type=_PATH)
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@click.option(
    "--like",
    type=_PATH,
    metavar="SOURCE",
    help="Write a copy of this .h5, .keras, weights file or .caffemodel, or a .caffemodel for this .prototxt.",
)
@click.option(
    "--architecture",
    type=_PATH,
    metavar="FILE",
    help="The JSON, model or .prototxt of a SOURCE that holds only weights. [default: the file that was translated, "
    "if it is beside SOURCE or FOLDER, or in the working directory]",
)
@click.option("--plugin", "plugins", multiple=True, type=_PATH, metavar="FILE", help=_AS_TRANSLATED)
@click.option("--custom-objects", type=_PATH, metavar="FILE", help=_AS_TRANSLATED)
@click.option("--stage", multiple=True, callback=_parse_comma_list, metavar="NAME", help=_AS_TRANSLATED)
@click.option("--level", type=int, help=_AS_TRANSLATED)
def export_command(folder: Path, output: Path, force: bool, like: Path | None, **options: Any) -> None:
    """Write FOLDER's network with its present weights as OUT. Its model.py is run.

    OUT is ONNX, which needs the extra `onnx`. With --like, it is a Keras or Caffe file, which needs no framework.
    """
    try:
        check_like_options(output, like, list(options.values()))
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    try:
        _print_translation(export(folder, output, force=force, like=like, **options), explain=False)
    except TranslationError as error:
        raise _as_refusal(error) from error
