"""One call of `fit`: its order of batches, its history and its checkpoints. An engine does the steps."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.random import Generator

from nnlib.common.arrays import Array
from nnlib.training.checkpoints import Checkpoint
from nnlib.training.data import Dataset
from nnlib.training.logger import Report
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan
from nnlib.training.state import State

_ORDER, _NOISE = 0, 1


@dataclass
class Run:
    plan: Plan
    data: Dataset
    validation: Dataset | None
    state: State
    epochs: int | None
    shuffle: bool
    seed: int
    report: Report
    checkpoint: Checkpoint | None
    checkpoint_every: int | None

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data) / (self.plan.setup.batch_size * self.plan.setup.iter_size))

    @property
    def wraps(self) -> bool:
        """A run that counts steps, as Caffe does, fills its last batch from the start of the data."""
        return self.epochs is None and bool(self.plan.setup.steps)

    @property
    def steps_left(self) -> int:
        steps = self.plan.setup.steps if self.wraps else None
        return (steps or (self.epochs or 1) * self.steps_per_epoch) - self.state.done

    @property
    def position(self) -> int:
        """The steps done in this epoch."""
        return self.state.done % self.steps_per_epoch

    def _label(self, ahead: int = 0) -> str:
        epochs = math.ceil((self.state.done + self.steps_left) / self.steps_per_epoch)
        return f"Epoch {len(self.state.history) + 1 + ahead}/{epochs}"

    def start(self, resume: Path | None) -> None:
        """Take up the checkpoint `resume`, or write a first one."""
        if not self.checkpoint:
            return
        if not resume:
            self.checkpoint.start(self.state, self._settings())
            return
        state = self.checkpoint.resume(resume, self.state, self._settings(), RULES[self.plan.optimizer.kind].slots)
        self.state = state
        if self.steps_left > 0:  # that run may have ended inside an epoch
            self.state = replace(state, history=state.history[: state.done // self.steps_per_epoch])
        self.report.keep(self.state.history)

    def _settings(self) -> dict[str, str]:
        setup, validation = self.plan.setup, self.validation
        settings = {entry.name: getattr(setup, entry.name) for entry in fields(setup) if entry.name != "steps"}
        settings |= {"frozen": sorted(self.plan.frozen), "shuffle": self.shuffle, "seed": self.seed}
        settings |= {"length": "in steps" if self.wraps else "in epochs"}
        settings |= {"data": f"{len(self.data)} samples, checksum {self.data.checksum():08x}"}
        settings |= {"validation": validation and f"{len(validation)} samples, checksum {validation.checksum():08x}"}
        # Checkpoints hold these texts, so a change of spelling would keep the old ones from resuming.
        return {name: repr(value) for name, value in settings.items()}

    def steps_of_epoch(self) -> Iterator[list[Array]]:
        """Yield each remaining step of this epoch, as the rows of each of its batches."""
        size, passes, count = self.plan.setup.batch_size, self.plan.setup.iter_size, len(self.data)
        rng = np.random.default_rng([self.seed, _ORDER, self.state.step - self.position])
        order = rng.permutation(count) if self.shuffle else np.arange(count)
        if self.wraps:
            read = 0 if self.shuffle else (self.state.step - self.position) * size * passes
            order = order[(read + np.arange(self.steps_per_epoch * size * passes)) % count]
        for step in range(self.position, min(self.position + self.steps_left, self.steps_per_epoch)):
            starts = range(step * size * passes, min((step + 1) * size * passes, len(order)), size)
            yield [np.sort(order[start : start + size]) for start in starts]  # sorted, a file is read forwards

    def rng(self) -> Generator:
        return np.random.default_rng([self.seed, _NOISE, self.state.step])

    def stepped(self, state: State, measures: Mapping[str, float], samples: int) -> None:
        """Take the parameters and slots of `state`."""
        old, position = self.state, self.position + 1
        sums = {name: old.sums.get(name, 0) + value * samples for name, value in measures.items()}
        self.state = replace(state, step=old.step + 1, done=old.done + 1, sums=sums, seen=old.seen + samples)
        self.report.step(self._label(), position, self.steps_per_epoch, self.means())
        if self.checkpoint_every and self.state.done % self.checkpoint_every == 0 and self.position and self.steps_left:
            self._save()

    def means(self) -> dict[str, float]:
        return {name: total / self.state.seen for name, total in self.state.sums.items()}

    def show_epoch(
        self, measures: Mapping[str, float], validation: Mapping[str, float], ahead: int = 0
    ) -> dict[str, float]:
        """Return its entry for the history, which `ahead` earlier ones have not joined yet."""
        entry = {**measures, **{f"val_{name}": value for name, value in validation.items()}}
        self.report.epoch(self._label(ahead), entry)
        return entry

    def keep(self, entries: list[dict[str, float]]) -> None:
        """End epochs."""
        self.state = replace(self.state, history=(*self.state.history, *entries))
        if not self.position:
            self.state = replace(self.state, sums={}, seen=0)
        self._save()
        self.report.keep(self.state.history)

    def diverged(self, last_good: State, step: int) -> NoReturn:
        """`step` counts from 1 in this run."""
        self.state = last_good
        self._save()
        kept = f", also in {self.checkpoint.path}" if self.checkpoint else ""
        raise FloatingPointError(
            f"the loss or a parameter is not finite in step {step}. The last parameters that gave a finite loss are "
            f"kept{kept}. Lower the learning rate, or clip the gradients"
        )

    def _save(self) -> None:
        if self.checkpoint:
            self.checkpoint.write(self.state)
