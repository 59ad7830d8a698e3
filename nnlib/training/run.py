"""One call of `fit`: its order of batches, its history and its checkpoints. An engine does the steps."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from nnlib.common.arrays import Array, Generator
from nnlib.training.checkpoints import CheckpointFile
from nnlib.training.data import Dataset
from nnlib.training.logger import ProgressLogger
from nnlib.training.measures import Measures, add_measures, finish_measures
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan
from nnlib.training.state import State

# These keep the two streams of random numbers apart.
_SHUFFLE_STREAM = 0
_NOISE_STREAM = 1


def _describe_data(data: Dataset) -> str:
    return f"{len(data)} samples, checksum {data.checksum():08x}"


@dataclass
class Run:
    plan: Plan
    data: Dataset
    validation: Dataset | None
    state: State
    epochs: int | None
    shuffle: bool
    seed: int
    logger: ProgressLogger
    checkpoint: CheckpointFile | None
    checkpoint_every: int | None

    @property
    def _samples_per_step(self) -> int:
        return self.plan.setup.batch_size * self.plan.setup.iter_size

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data) / self._samples_per_step)

    @property
    def wraps(self) -> bool:
        """Whether the run counts steps, as Caffe does, and fills an epoch's last batch from the start of the data."""
        return self.epochs is None and bool(self.plan.setup.steps)

    @property
    def _total_steps(self) -> int:
        if self.epochs is None and self.plan.setup.steps:
            return self.plan.setup.steps
        return (self.epochs or 1) * self.steps_per_epoch

    @property
    def steps_left(self) -> int:
        return self._total_steps - self.state.done

    @property
    def steps_into_epoch(self) -> int:
        return self.state.done % self.steps_per_epoch

    def _epoch_label(self, pending: int = 0) -> str:
        epochs = math.ceil(self._total_steps / self.steps_per_epoch)
        return f"Epoch {len(self.state.history) + 1 + pending}/{epochs}"

    def start(self, resume: Path | None) -> None:
        """Resume from the checkpoint `resume`, or write a first checkpoint."""
        if not self.checkpoint:
            return
        if not resume:
            self.checkpoint.start(self.state, self._describe_settings())
            return
        slots = RULES[self.plan.optimizer.kind].slots
        self.state = self.checkpoint.resume(resume, self.state, self._describe_settings(), slots)
        if self.steps_left > 0:  # that run may have ended inside an epoch
            whole_epochs = self.state.done // self.steps_per_epoch
            self.state = replace(self.state, history=self.state.history[:whole_epochs])
        self.logger.write_history(self.state.history)

    def _describe_settings(self) -> dict[str, str]:
        """Return, as texts, all that a resumed run must share with this one."""
        setup = self.plan.setup
        settings = {entry.name: getattr(setup, entry.name) for entry in fields(setup) if entry.name != "steps"}
        settings |= {
            "frozen": sorted(self.plan.frozen),
            "shuffle": self.shuffle,
            "seed": self.seed,
            "length": "in steps" if self.wraps else "in epochs",
            "data": _describe_data(self.data),
            "validation": self.validation and _describe_data(self.validation),
        }
        # Checkpoints hold these texts, so a change of spelling would keep the old ones from resuming.
        return {name: repr(value) for name, value in settings.items()}

    def steps_of_epoch(self) -> Iterator[list[Array]]:
        """Yield each remaining step of this epoch, as the rows of each of its batches."""
        order = self._sample_order()
        batch_size = self.plan.setup.batch_size
        first_step = self.steps_into_epoch
        for step in range(first_step, min(first_step + self.steps_left, self.steps_per_epoch)):
            rows = order[step * self._samples_per_step : (step + 1) * self._samples_per_step]
            # Sorted rows read a memory-mapped file forwards.
            yield [np.sort(rows[start : start + batch_size]) for start in range(0, len(rows), batch_size)]

    def _sample_order(self) -> Array:
        count = len(self.data)
        epoch_start = self.state.step - self.steps_into_epoch
        rng = np.random.default_rng([self.seed, _SHUFFLE_STREAM, epoch_start])
        order = rng.permutation(count) if self.shuffle else np.arange(count)
        if not self.wraps:
            return order
        offset = 0 if self.shuffle else epoch_start * self._samples_per_step
        return order[(offset + np.arange(self.steps_per_epoch * self._samples_per_step)) % count]

    def rng(self) -> Generator:
        """Return the generator for this step's dropout and noise."""
        return np.random.default_rng([self.seed, _NOISE_STREAM, self.state.step])

    def record_step(self, state: State, measures: Measures, samples: int) -> None:
        """Advance by one step, to the parameters and slots of `state`."""
        old = self.state
        position = self.steps_into_epoch + 1
        sums = add_measures(old.sums, measures, samples)
        self.state = replace(state, step=old.step + 1, done=old.done + 1, sums=sums, seen=old.seen + samples)
        mean_loss = float(sums["loss"]) / self.state.seen
        self.logger.log_step(self._epoch_label(), position, self.steps_per_epoch, mean_loss)
        is_due = self.checkpoint_every and self.state.done % self.checkpoint_every == 0
        if is_due and self.steps_into_epoch and self.steps_left:  # end_epochs writes the others
            self._write_checkpoint()

    def epoch_means(self) -> dict[str, float]:
        return finish_measures(self.plan.metrics, self.state.sums, self.state.seen)

    def log_epoch(
        self, metrics: Mapping[str, float], validation: Mapping[str, float], pending: int = 0
    ) -> dict[str, float]:
        """Print an epoch's line and return its entry for the history, which still lacks `pending` earlier ones."""
        entry = {**metrics, **{f"val_{name}": value for name, value in validation.items()}}
        self.logger.log_epoch(self._epoch_label(pending), entry)
        return entry

    def end_epochs(self, entries: list[dict[str, float]]) -> None:
        """Add the epochs' entries to the history, and write that and the checkpoint."""
        self.state = replace(self.state, history=(*self.state.history, *entries))
        if not self.steps_into_epoch:
            self.state = replace(self.state, sums={}, seen=0)
        self._write_checkpoint()
        self.logger.write_history(self.state.history)

    def raise_divergence(self, last_good: State, step: int) -> NoReturn:
        """Go back to `last_good`, and stop the run. `step` counts from 1 in this run."""
        self.state = last_good
        self._write_checkpoint()
        kept = f", also in {self.checkpoint.path}" if self.checkpoint else ""
        raise FloatingPointError(
            f"the loss or a parameter is not finite in step {step}. The last parameters that gave a finite loss are "
            f"kept{kept}. Lower the learning rate, or clip the gradients"
        )

    def _write_checkpoint(self) -> None:
        if self.checkpoint:
            self.checkpoint.write(self.state)
