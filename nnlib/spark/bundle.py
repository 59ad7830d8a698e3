"""A model's files in memory, as they travel to the executors and into a saved Pipeline."""

import functools
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import safetensors.numpy

from nnlib.common.arrays import Array
from nnlib.data.batching import find_dependence
from nnlib.data.image_options import TrainedOn
from nnlib.net import find_script
from nnlib.storage import folder
from nnlib.storage.manifest import Manifest

_NEEDED_TO_PREDICT = (folder.MANIFEST, folder.SCRIPT, folder.WEIGHTS, folder.MEANS, folder.VOCABULARIES)


@dataclass(frozen=True, eq=False)
class ModelBundle:
    contents: Mapping[str, bytes] = field(repr=False)
    """Each file's content, by its name."""
    manifest: Manifest
    trained_on: TrainedOn
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    """By this a worker knows a model that it has loaded already."""

    @classmethod
    def read(cls, home: Path) -> Self:
        """Read a folder without running its script. Raise ValueError unless each row can be scored by itself."""
        if not find_script(home).is_file():
            raise ValueError(f"{home} has no {folder.SCRIPT}, which the executors run. Translate with --target all")
        contents = {name: (home / name).read_bytes() for name in _NEEDED_TO_PREDICT if (home / name).is_file()}
        manifest = Manifest.parse(contents[folder.MANIFEST], home / folder.MANIFEST)
        if reason := find_dependence(manifest):
            raise ValueError(
                f"{home} cannot be a Transformer, since Spark cuts the rows into batches as it likes: {reason}"
            )
        return cls(contents, manifest, TrainedOn.read(home / folder.WEIGHTS))

    def write(self, home: Path) -> None:
        for name, content in self.contents.items():
            (home / name).write_bytes(content)

    @functools.cached_property
    def mean_images(self) -> dict[str, Array]:
        """The source's mean images, by input."""
        return safetensors.numpy.load(self.contents[folder.MEANS]) if folder.MEANS in self.contents else {}
