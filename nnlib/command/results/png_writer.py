"""Writing a prediction's image-shaped outputs as PNG files, named after the inputs."""

import collections
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from nnlib.command.flags.shared import check_not_inputs
from nnlib.command.results.printing import format_shapes
from nnlib.command.results.rendering import ImageRenderer
from nnlib.command.results.semantics import OutputSemantics
from nnlib.common.arrays import Array
from nnlib.data.input_files import OpenInputs, SampleFiles
from nnlib.storage import folder


class PngWriter:
    """Writes a PNG file for each sample and image-shaped output. `destination` is a folder, unless `is_file`."""

    def __init__(
        self,
        inputs: OpenInputs,
        outputs: Sequence[OutputSemantics],
        destination: Path,
        is_file: bool,
        rule: str | None,
        label_count: int,
    ) -> None:
        self._inputs = inputs
        self._source = inputs.primary
        self._outputs = outputs
        self._destination = destination
        self._is_file = is_file
        self._rule = rule
        self._label_count = label_count
        self._renderers: list[ImageRenderer] = []
        self._paths: Iterator[Path] = iter(())

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        if not self._renderers:  # only the first results tell the sizes that the model leaves free
            outputs = self._select_outputs(len(rows), results)
            self._renderers = [self._choose_renderer(output, results[output.name]) for output in outputs]
            names = [output.name for output in outputs]
            self._paths = iter(choose_paths(self._inputs, self._destination, self._is_file, names))
        for i, row in enumerate(rows):
            for renderer in self._renderers:
                values = renderer.output.to_channels_last(results[renderer.output.name])[i]
                try:
                    image = renderer.render(values)
                except ValueError as error:
                    raise ValueError(f"for {self._source.locate_sample(row)}, {error}") from error
                write_png(next(self._paths), image)

    def finish(self) -> str:
        count = self._source.count * len(self._renderers)
        lines = [renderer.describe() for renderer in self._renderers]
        lines.append(f"Wrote {count:,} {'pictures' if count > 1 else 'picture'} to {self._destination}")
        return "\n".join(lines)

    def _select_outputs(self, count: int, results: Mapping[str, Array]) -> list[OutputSemantics]:
        """Return the outputs that hold an image for each of `count` samples."""
        outputs = [
            output
            for output in self._outputs
            if output.is_image(results[output.name]) and len(results[output.name]) == count
        ]
        # Beside a true image, three axes are more likely a list of boxes.
        outputs = [output for output in outputs if results[output.name].ndim == 4] or outputs
        if not outputs:
            shapes = format_shapes(results)
            raise ValueError(f"no output is shaped like an image for each sample: {shapes}. Give -o a .npz file")
        if self._is_file and len(outputs) > 1:
            names = [output.name for output in outputs]
            raise ValueError(f"{self._destination} holds one picture, not {names}. Give -o a folder")
        return outputs

    def _choose_renderer(self, output: OutputSemantics, y: Array) -> ImageRenderer:
        preprocessing = self._source.preprocessing
        bgr = preprocessing.normalization.bgr if preprocessing else self._source.spec.transform.bgr
        channels = output.to_channels_last(y).shape[-1]
        return ImageRenderer.choose(output, channels, self._rule, preprocessing, bgr, self._label_count)


def write_png(path: Path, image: Image.Image) -> None:
    content = io.BytesIO()
    image.save(content, "PNG")
    folder.write_atomically(path, content.getvalue(), durable=False)


def choose_paths(inputs: OpenInputs, destination: Path, is_file: bool, outputs: Sequence[str] = ()) -> list[Path]:
    """Return the files to write, by sample and then by output."""
    names = _make_unique(list(_name_samples(inputs.primary)))
    if len(outputs) > 1:
        tags = _make_unique([re.sub(r"[^\w-]+", "_", output)[:40] for output in outputs])
        names = [f"{name}.{tag}" for name in names for tag in tags]
    paths = [destination] if is_file else [destination / f"{name}.png" for name in names]
    check_not_inputs(paths, (file for source in inputs.sources for file in source.files), "-o")
    return paths


def _make_unique(names: Sequence[str]) -> list[str]:
    """Number the repeated names. Case is ignored, as many file systems ignore it."""
    taken = {name.casefold() for name in names}
    repeats = collections.Counter[str]()
    unique = []
    for name in names:
        key = name.casefold()
        repeats[key] += 1
        while repeats[key] > 1 and f"{key}-{repeats[key]}" in taken:
            repeats[key] += 1
        unique.append(name if repeats[key] == 1 else f"{name}-{repeats[key]}")
    return unique


def _name_samples(source: SampleFiles) -> Iterator[str]:
    """Yield each sample's path below the folder that holds all the inputs. A suffix stays where only it differs."""
    root = os.path.commonpath([_normalize_path(path if path.is_dir() else path.parent) for path in source.paths])
    relative_paths = {file: _normalize_path(file).relative_to(root) for file in source.files}
    stem_counts = collections.Counter(str(path.with_suffix("")).casefold() for path in set(relative_paths.values()))
    for sample in map(source.locate_sample, range(source.count)):
        path = relative_paths[sample.file]
        stem = str(path.with_suffix(""))
        name = stem if stem_counts[stem.casefold()] == 1 else str(path)
        yield name if sample.row is None else f"{name}_{sample.row}"


def _normalize_path(path: Path) -> Path:
    """Make a path absolute and free of "..". Its links stay, since those are the names that the user knows."""
    return Path(os.path.normpath(path.absolute()))
