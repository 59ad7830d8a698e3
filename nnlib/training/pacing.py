"""How a run is cut into epochs: how long each is, which batches it reads, and when the run ends."""

import math
from dataclasses import dataclass, replace
from typing import Self

from nnlib.datasets.protocol import BatchPlan
from nnlib.training.feed import Feed
from nnlib.training.setup import Training
from nnlib.training.state import State

_READ_ONCE = (
    "{} is an iterator, which the first epoch would use up. If it repeats, give {}. Otherwise give something that can "
    "be read again, such as a list"
)


@dataclass(frozen=True)
class Pacing:
    epochs: int | None
    steps: int | None
    """The run's length is one of these two. A run in steps, as Caffe's is, fills the last batch of each epoch."""
    steps_per_epoch: int | None
    """None if only reading can tell."""
    runs_on: bool
    """An epoch is not a pass over the data, which goes on where the epoch before has left it."""
    iter_size: int
    follows_solver: bool = False
    """An epoch is the solver's test_interval."""

    @classmethod
    def choose(
        cls, setup: Training, data: Feed, epochs: int | None, steps_per_epoch: int | None, has_own_layers: bool
    ) -> Self:
        steps = setup.steps if epochs is None else None
        epochs = None if steps else epochs or 1
        follows_solver = bool(has_own_layers and steps and setup.test_interval and not steps_per_epoch)
        if follows_solver:
            steps_per_epoch = setup.test_interval
        runs_on = bool(steps_per_epoch or (has_own_layers and steps))
        if not steps_per_epoch and (batches := data.count_batches()):
            steps_per_epoch = math.ceil(batches / setup.iter_size)
        return cls(epochs, steps or None, steps_per_epoch, runs_on, setup.iter_size, follows_solver)

    def check_rereadable(self, data: Feed, validation: Feed | None) -> None:
        """Refuse now a generator that the second epoch would find empty."""
        if (self.epochs or 1) == 1:
            return
        if data.dataset.is_read_once and not self.runs_on:
            raise ValueError(_READ_ONCE.format("the data", "steps_per_epoch"))
        if validation and validation.dataset.is_read_once and not validation.limit:
            raise ValueError(_READ_ONCE.format("the validation data", "validation_steps"))

    @property
    def total_steps(self) -> int | None:
        return self.steps or (self.epochs and self.steps_per_epoch and self.epochs * self.steps_per_epoch)

    @property
    def total_epochs(self) -> int | None:
        return self.epochs or (self.steps and self.steps_per_epoch and math.ceil(self.steps / self.steps_per_epoch))

    def is_finished(self, state: State) -> bool:
        if self.epochs:
            return state.epoch >= self.epochs
        is_reported = not state.into_epoch or len(state.history) > state.epoch
        return state.done >= (self.steps or 0) and is_reported

    def end_of_epoch(self, state: State) -> int | None:
        """Return how many steps the present epoch will have had, if that is known."""
        end_of_run = self.steps - state.done + state.into_epoch if self.steps else None
        return min(filter(None, [self.steps_per_epoch, end_of_run]), default=None)

    def plan_reading(self, state: State, data: Feed, shuffle: bool, seed: int) -> BatchPlan:
        """Return what is left to read of the present epoch."""
        end = self.end_of_epoch(state)
        first_step = state.step - state.into_epoch
        reading = BatchPlan(
            data.batch_size,
            start=state.into_epoch * self.iter_size,
            stop=end and end * self.iter_size,
            shuffle=shuffle,
            seed=seed,
            first_step=first_step,
            training=True,
        )
        if self.runs_on:
            return replace(reading, offset=(state.done - state.into_epoch) * self.iter_size)
        if self.steps and data.has_rows:
            is_shuffled = shuffle and data.dataset.shuffles
            return replace(reading, wraps=True, offset=None if is_shuffled else first_step * self.iter_size)
        return reading

    def label(self, epoch: int) -> str:
        """Name an epoch, counted from 1."""
        if self.follows_solver:
            return f"Step {self.position_after(epoch)}/{self.steps}"
        return f"Epoch {epoch}/{self.total_epochs}" if self.total_epochs else f"Epoch {epoch}"

    def position_after(self, epoch: int) -> int:
        """Return an epoch's place in the history: its number, or in a solver's run the step that it ends with."""
        return min(epoch * (self.steps_per_epoch or 0), self.steps or 0) if self.follows_solver else epoch
