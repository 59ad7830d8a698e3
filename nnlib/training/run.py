"""One call of `fit`: its progress, its history and its checkpoints. An engine does the steps."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from nnlib.common.arrays import Array, Generator, namespace
from nnlib.data.carried_states import States
from nnlib.datasets.protocol import NOISE_STREAM
from nnlib.training.callbacks import Callbacks
from nnlib.training.checkpoints import CheckpointFile
from nnlib.training.data import Samples
from nnlib.training.feed import Feed
from nnlib.training.logger import ProgressLogger
from nnlib.training.measures import Measures, add_measures, finish_measures
from nnlib.training.optimizers import RULES
from nnlib.training.pacing import Pacing
from nnlib.training.plan import Plan
from nnlib.training.state import State

# The run's length may change, and the data is described as it was opened.
_FREE_SETTINGS = ("steps", "data_layers", "test_interval", "test_iter", "test_initialization")
Evaluate = Callable[[Mapping[str, Array], Feed, States], tuple[dict[str, float], States]]
"""An engine's evaluation. It takes the parameters, the data and the carried states."""


def _name_as_validation(measures: Mapping[str, float]) -> dict[str, float]:
    return {f"val_{name}": value for name, value in measures.items()}


@dataclass
class Run:
    plan: Plan
    data: Feed
    validation: Feed | None
    state: State
    pacing: Pacing
    shuffle: bool
    seed: int
    logger: ProgressLogger
    callbacks: Callbacks
    call_user: Callable[["Run"], bool]
    """Hands the state to the user's own callbacks, and returns whether one asks to stop."""
    checkpoint: CheckpointFile | None
    checkpoint_every: int | None
    _is_stopped: bool = False

    @property
    def is_finished(self) -> bool:
        return self._is_stopped or self.pacing.is_finished(self.state)

    @property
    def learning_rate(self) -> float:
        """The base rate, before any schedule."""
        return self.plan.optimizer.get("learning_rate") * self.state.rate_scale

    def start(self, resume: Path | None) -> None:
        """Resume from the checkpoint `resume`, or write a first checkpoint."""
        if not self.checkpoint:
            return
        if not resume:
            self.checkpoint.start(self.state, self._describe_settings())
            return
        slots = RULES[self.plan.optimizer.kind].slots
        self.state = self.checkpoint.resume(resume, self.state, self._describe_settings(), slots)
        if self.pacing.steps_per_epoch and not (self.state.epoch or self.state.into_epoch):  # as in format 1
            epoch, into_epoch = divmod(self.state.done, self.pacing.steps_per_epoch)
            self.state = replace(self.state, epoch=epoch, into_epoch=into_epoch)
        if not self.is_finished:  # that run may have ended inside an epoch
            self.state = replace(self.state, history=self.state.history[: self.state.epoch])
        self._write_history()
        self._stop_if_stalled()

    def _describe_settings(self) -> dict[str, str]:
        """Return, as texts, all that a resumed run must share with this one."""
        setup = replace(self.plan.setup, batch_size=self.data.batch_size)
        settings = {each.name: getattr(setup, each.name) for each in fields(setup) if each.name not in _FREE_SETTINGS}
        settings |= {
            "frozen": sorted(self.plan.frozen),
            "shuffle": self.shuffle,
            "seed": self.seed,
            "length": "in steps" if self.pacing.steps else "in epochs",
            "data": self.data.dataset.describe(),
            "validation": self.validation and self.validation.dataset.describe(),
            "steps_per_epoch": self.pacing.steps_per_epoch if self.pacing.runs_on else None,
            "validation_steps": self.validation and self.validation.limit,
            "class_weight": self.data.class_weight and sorted(self.data.class_weight.items()),
            "KeepBest": self.callbacks.keeper,
            "ReduceLROnPlateau": self.callbacks.reducer,
        }
        # Checkpoints hold these texts, so a change of spelling would keep the old ones from resuming.
        return {name: repr(value) for name, value in settings.items()}

    def steps_of_epoch(self) -> Iterator[list[Samples]]:
        """Yield the batches of each remaining step of this epoch."""
        reading = self.pacing.plan_reading(self.state, self.data, self.shuffle, self.seed)
        with contextlib.closing(self.data.read(reading)) as batches:
            while True:
                with self.saving_on_error():
                    step = list(itertools.islice(batches, self.pacing.iter_size))
                if not step:
                    return
                yield step

    @contextlib.contextmanager
    def saving_on_error(self) -> Iterator[None]:
        """Keep the run so far if data cannot be read."""
        try:
            yield
        except Exception as error:
            if not self.checkpoint:
                raise
            self._write_checkpoint()
            kept = f"The run so far is in {self.checkpoint.path}, and can be resumed"
            if type(error) is ValueError:
                raise ValueError(f"{error}. {kept}") from error
            error.add_note(kept)
            raise

    def validate(self, evaluate: Evaluate, is_first: bool = False) -> dict[str, float]:
        """Return the measures on the validation data after this epoch, or with `is_first` before the first step."""
        data = self.validation
        if data is None:
            return {}
        if data.offset is not None and data.limit:
            earlier_tests = 0 if is_first else self.state.epoch + self.plan.setup.test_initialization
            data = replace(data, offset=earlier_tests * data.limit, seed=self.seed)
        carried = self.state.carried
        is_apart = self.plan.manifest.validates_apart
        with self.saving_on_error():
            start = tuple(namespace(x).zeros_like(x) for x in carried) if is_apart else carried
            measures, after = evaluate(self.state.params, data, start)
        self.state = replace(self.state, carried=carried if is_apart else after)
        return measures

    def test_first(self, evaluate: Evaluate) -> None:
        """Print the measures before the first step, if the solver asks for that."""
        follows_solver = self.validation is not None and self.validation.offset is not None
        if follows_solver and self.plan.setup.test_initialization and not self.state.done:
            measures = self.validate(evaluate, is_first=True)
            self.logger.log_epoch(self.pacing.label(0), _name_as_validation(measures))

    def rng(self) -> Generator:
        """Return the generator for this step's dropout and noise."""
        return np.random.default_rng([self.seed, NOISE_STREAM, self.state.step])

    def record_steps(self, state: State, measures: Measures, samples: int, steps: int = 1) -> None:
        """Advance to the parameters and slots of `state`."""
        old = self.state
        self.state = replace(
            state,
            step=old.step + steps,
            done=old.done + steps,
            into_epoch=old.into_epoch + steps,
            sums=add_measures(old.sums, measures, samples),
            seen=old.seen + samples,
        )
        end = self.pacing.end_of_epoch(self.state)
        mean_loss = float(self.state.sums["loss"]) / self.state.seen
        self.logger.log_step(self.pacing.label(old.epoch + 1), self.state.into_epoch, end, mean_loss)
        is_due = self.checkpoint_every and self.state.done % self.checkpoint_every == 0
        if is_due and self.state.into_epoch != end:  # the end of the epoch writes that one
            self._write_checkpoint()

    def end_epoch(self, validation: Mapping[str, float]) -> None:
        """Report the steps since the epoch began, apply the callbacks, and write the history and the checkpoint."""
        state = self.state
        if not state.seen:
            raise ValueError(f"the data gave no batch for epoch {state.epoch + 1}. Give data that can be read again")
        metrics = [bound for bound in self.plan.metrics if bound.name in state.sums]
        entry = self.log_epoch(finish_measures(metrics, state.sums, state.seen), validation)
        is_cut_short = state.done == self.pacing.steps and state.into_epoch != self.pacing.steps_per_epoch
        if is_cut_short:
            self.add_epochs([entry], whole=0, into_epoch=state.into_epoch)
        else:
            self.add_epochs([entry], whole=1)

    def log_epoch(
        self, metrics: Mapping[str, float], validation: Mapping[str, float], pending: int = 0
    ) -> dict[str, float]:
        """Print an epoch's line and return its entry for the history, which still lacks `pending` earlier ones."""
        entry = {**metrics, **_name_as_validation(validation)}
        if self.callbacks.reducer:
            entry["learning_rate"] = self.learning_rate
        self.logger.log_epoch(self.pacing.label(len(self.state.history) + 1 + pending), entry)
        return entry

    def add_epochs(self, entries: Sequence[dict[str, float]], whole: int, into_epoch: int = 0) -> None:
        """Add entries to the history: those of `whole` epochs, and one for any steps `into_epoch` after them.

        With callbacks, there is only one entry.
        """
        history = (*self.state.history, *entries)
        self.state = replace(self.state, history=history, epoch=self.state.epoch + whole, into_epoch=into_epoch)
        if whole:
            scale = self.callbacks.scale_rate(history, self.plan.optimizer.get("learning_rate"), self.state.rate_scale)
            is_best = self.callbacks.find_best_epoch(history) == len(history)
            best = self.state.params if is_best else self.state.best
            self.state = replace(self.state, sums={}, seen=0, rate_scale=scale, best=best)
        try:
            self._is_stopped = self.call_user(self)
        finally:
            self._write_checkpoint()
            self._write_history()
        self._stop_if_stalled()

    def _stop_if_stalled(self) -> None:
        if not self.is_finished and (rule := self.callbacks.find_stopper(self.state.history)):
            self.logger.log_note(f"Stopped early, since {rule.monitor} no longer improves.")
            self._is_stopped = True

    def final_params(self) -> Mapping[str, Array]:
        """Return those that the net keeps once the run is finished."""
        best_epoch = self.callbacks.find_best_epoch(self.state.history)
        if best_epoch is None or best_epoch == len(self.state.history):
            return self.state.params
        self.logger.log_note(f"Kept the weights of the best epoch: {self.pacing.label(best_epoch)}.")
        return self.state.best or self.state.params

    def raise_divergence(self, last_good: State, step: int) -> NoReturn:
        """Go back to `last_good`, and stop the run. `step` counts from 1 in this run."""
        self.state = last_good
        self._write_checkpoint()
        kept = f", also in {self.checkpoint.path}" if self.checkpoint else ""
        raise FloatingPointError(
            f"the loss or a parameter is not finite in step {step}. The last parameters that gave a finite loss are "
            f"kept{kept}. Check the scale of the inputs, lower the learning rate, or clip the gradients"
        )

    def _write_history(self) -> None:
        positions = [self.pacing.position_after(epoch) for epoch in range(1, len(self.state.history) + 1)]
        self.logger.write_history("step" if self.pacing.follows_solver else "epoch", positions, self.state.history)

    def _write_checkpoint(self) -> None:
        if self.checkpoint:
            self.checkpoint.write(self.state)
