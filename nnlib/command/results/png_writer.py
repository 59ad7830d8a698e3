"""Writing a prediction's pictures as PNG files, named after the inputs."""

import collections
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nnlib.command.options import check_not_read
from nnlib.command.results.rendering import Painter
from nnlib.command.results.semantics import Output
from nnlib.common.arrays import Array
from nnlib.data.input_files import Inputs, Source
from nnlib.storage import folder


def _distinct(names: Iterable[str]) -> list[str]:
    """Number the repeats. Many file systems ignore case."""
    names = list(names)
    wished, repeats, result = {name.casefold() for name in names}, collections.Counter[str](), []
    for name in names:
        key = name.casefold()
        repeats[key] += 1
        while repeats[key] > 1 and f"{key}-{repeats[key]}" in wished:
            repeats[key] += 1
        result.append(name if repeats[key] == 1 else f"{name}-{repeats[key]}")
    return result


def _stems(source: Source) -> Iterator[str]:
    """Yield each sample's path below the folder that holds all the inputs. An ending stays where only it differs."""
    root = os.path.commonpath([_plain(path if path.is_dir() else path.parent) for path in source.paths])
    paths = {file: _plain(file).relative_to(root) for file in source.files}
    uses = collections.Counter(str(path.with_suffix("")).casefold() for path in set(paths.values()))
    for sample in map(source.sample, range(source.count)):
        stem = str(paths[sample.file].with_suffix(""))
        stem = stem if uses[stem.casefold()] == 1 else str(paths[sample.file])
        yield stem if sample.row is None else f"{stem}_{sample.row}"


def _plain(path: Path) -> Path:
    """Absolute and without "..", but with its links kept: those are the names that the user knows."""
    return Path(os.path.normpath(path.absolute()))


class Gallery:
    """`destination` is a folder, or with `is_file` the one picture."""

    def __init__(
        self, inputs: Inputs, outputs: Sequence[Output], destination: Path, is_file: bool, rule: str | None, labels: int
    ) -> None:
        if is_file and inputs.named_by.count > 1:
            raise ValueError(f"{destination} holds one picture, not {inputs.named_by.count:,}. Give -o a folder")
        self._inputs, self._source, self._destination, self._is_file = inputs, inputs.named_by, destination, is_file
        self._outputs, self._rule, self._labels = outputs, rule, labels
        self._painters: list[Painter] = []
        self._paths: Iterator[Path] = iter(())

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        if not self._painters:
            self._start(len(rows), results)
        for i, row in enumerate(rows):
            for painter in self._painters:
                content = io.BytesIO()
                try:
                    painter.picture(painter.output.channels_last(results[painter.output.name])[i]).save(content, "PNG")
                except ValueError as error:
                    raise ValueError(f"for {self._source.sample(row)}, {error}") from error
                folder.write_whole(next(self._paths), content.getvalue(), durable=False)

    def _start(self, count: int, results: Mapping[str, Array]) -> None:
        """Only the first results tell the sizes that the model leaves free."""
        shown = [o for o in self._outputs if o.is_image(results[o.name]) and len(results[o.name]) == count]
        # Beside a true image, three axes are more likely a list of boxes.
        shown = [output for output in shown if results[output.name].ndim == 4] or shown
        if not shown:
            found = ", ".join(f"{name!r} is {y.shape}" for name, y in results.items())
            raise ValueError(f"no output is shaped like an image for each sample: {found}. Give -o a .npz file")
        if self._is_file and len(shown) > 1:
            raise ValueError(f"{self._destination} holds one picture, not {[o.name for o in shown]}. Give -o a folder")
        given = self._source.preprocessing
        bgr = given.convention.bgr if given else self._source.spec.transform.bgr
        self._painters = [
            Painter.of(o, o.channels_last(results[o.name]).shape[-1], self._rule, given, bgr, self._labels)
            for o in shown
        ]
        tags = _distinct(re.sub(r"[^\w-]+", "_", output.name)[:40] for output in shown)
        stems = _distinct(_stems(self._source))
        names = [f"{stem}.{tag}" for stem in stems for tag in tags] if tags[1:] else stems
        paths = [self._destination] if self._is_file else [self._destination / f"{name}.png" for name in names]
        check_not_read(paths, (file for source in self._inputs.sources for file in source.files), "-o")
        self._paths = iter(paths)

    def finish(self) -> str:
        count = self._source.count * len(self._painters)
        wrote = f"Wrote {count:,} picture{'s' * (count > 1)} to {self._destination}"
        return "\n".join([*(painter.describe() for painter in self._painters), wrote])
