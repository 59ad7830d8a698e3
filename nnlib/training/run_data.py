"""Opens the data that the arguments of `fit` and `evaluate` name, for one model."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import safetensors.numpy

from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode
from nnlib.data.image_options import TrainedOn
from nnlib.datasets.consumer import Consumer
from nnlib.datasets.opening import open_dataset
from nnlib.datasets.protocol import IndexedDataset
from nnlib.storage import folder
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.training.data import check_targets, describe_targets
from nnlib.training.feed import Feed, open_data, open_validation_data
from nnlib.training.plan import Plan


@dataclass(frozen=True)
class DataOpener:
    plan: Plan
    files: LoadedFiles
    trained_on: TrainedOn
    batch_size: int | None
    """The caller's own choice."""
    mode: Mode
    add_note: Callable[[str], None]

    def _make_consumer(self, phase: str, trained_on: TrainedOn) -> Consumer:
        return Consumer(
            manifest=self.plan.manifest,
            targets=describe_targets(self.plan),
            check_targets=functools.partial(check_targets, self.plan),
            data_layers=self.plan.setup.data_layers,
            home=self.files.home,
            read_means=self._read_means,
            trained_on=trained_on,
            phase=phase,
            batch_size=self.plan.setup.batch_size,
            mode=self.mode,
            add_note=self.add_note,
            add_warning=functools.partial(warnings.warn, stacklevel=2),
        )

    def _read_means(self) -> Mapping[str, Array]:
        contents = self.files.contents.get(folder.MEANS)
        return safetensors.numpy.load(contents) if contents else {}

    def open_for_evaluation(self, arguments: Sequence[Any], steps: int | None) -> Feed:
        dataset = open_data(self.plan, arguments, self._make_consumer("TEST", self.trained_on))
        return replace(Feed.open(self.plan, dataset, self.batch_size), limit=steps)

    def open_for_training(
        self, arguments: Sequence[Any], validation_data: Any, share: float, steps: int | None, class_weight: Any
    ) -> tuple[Feed, Feed | None]:
        """Return the training data, and the validation data if there is any. `steps` limits the latter.

        As in Keras, the classes' weights count in training alone.
        """
        plan = self.plan
        if share and validation_data is not None:
            raise ValueError("give validation_data or validation_split, not both")
        dataset = open_data(plan, arguments, self._make_consumer("TRAIN", self.trained_on))
        # Validation images get the classes and the preprocessing of those for training.
        consumer = self._make_consumer("TEST", dataset.trained_on or self.trained_on)
        held_out = None
        has_test_layers = any(layer.phase == "TEST" for layer in plan.setup.data_layers)
        follows_net = arguments[0] is None and has_test_layers and not share and validation_data is None
        if share:
            dataset, held_out = dataset.split(share)
        elif validation_data is not None:
            held_out = open_validation_data(plan, validation_data, consumer)
        elif follows_net:
            held_out = open_dataset(None, consumer)
        data = Feed.open(plan, dataset, self.batch_size)
        if class_weight is not None:
            data = data.with_class_weights(class_weight)
        if held_out is None:
            if steps:
                raise ValueError("validation_steps needs validation data")
            return data, None
        try:
            has_own_size = follows_net or held_out.batch_size or not isinstance(held_out, IndexedDataset)
            validation = replace(Feed.open(plan, held_out, None if has_own_size else data.batch_size), limit=steps)
        except ValueError as error:
            raise ValueError(f"in the validation data, {error}") from None
        if follows_net and not steps and plan.setup.test_iter:
            validation = replace(validation, limit=plan.setup.test_iter, offset=0)
        return data, validation
