"""Training and evaluating through a model's train.dml."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnlib.common.arrays import Array, as_input
from nnlib.common.dtypes import DType
from nnlib.common.errors import EngineError
from nnlib.data.carried_states import States
from nnlib.dml import library, setup_block, sparse_spelling
from nnlib.engines.systemds.job import Job
from nnlib.engines.systemds.launchers import Launcher
from nnlib.engines.systemds.staging import cut_pieces, stage_whole
from nnlib.storage import binary_blocks, dml_files
from nnlib.training.data import Samples
from nnlib.training.feed import Feed
from nnlib.training.measures import Measures, add_measures, finish_measures
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.state import State

_TRAINED, _STATE = "trained", "optimizer.state"
_CARRIED = "carried.state"


def _replace_setup(script: str, path: Path, plan: Plan) -> str:
    """Return train.dml with the plan's set-up. Where that is the source's own, the script stays, edits and all."""
    wanted = setup_block.render(plan, sparse_spelling.records_uses(script))
    if setup_block.digest(wanted) == plan.fitting.dml_setup:
        return script
    present = re.search(f"^{setup_block.START}$.*?^{setup_block.END}$", script, re.DOTALL | re.MULTILINE)
    if not present or setup_block.digest(present[0]) != plan.fitting.dml_setup:
        raise EngineError(f"the set-up in {path} was edited, and model.py or the arguments ask for another. Keep one")
    missing = [
        f.text for f in library.used_by([wanted]) if not re.search(f"^{f.name} = function", script, re.MULTILINE)
    ]
    return "\n\n".join([script.replace(present[0], wanted), *missing]) + "\n"


def _read_carried(job: Job, like: States) -> States:
    """Read a stateful model's states, which train.dml keeps side by side in one matrix."""
    if not like:
        return ()
    ends = np.cumsum([state[0].size for state in like])
    pieces = np.split(binary_blocks.read(job.folder / _TRAINED / _CARRIED), ends[:-1], axis=1)
    return tuple(piece.reshape(state.shape) for piece, state in zip(pieces, like, strict=True))


class Trainer:
    def __init__(
        self,
        script: str,
        path: Path,
        plan: Plan,
        launcher: Launcher,
        prepare: Callable[[Mapping[str, Array], Samples], Samples],
    ) -> None:
        """`prepare` checks a dataset, and returns it as the script takes it."""
        self._prepare = prepare
        self._plan = plan
        self._launcher = launcher
        self._text = _replace_setup(script, path, plan)
        self._files = plan.manifest.dml_weights or {}

    def evaluate(self, params: Mapping[str, Array], data: Feed, states: States) -> tuple[dict[str, float], States]:
        sums: Measures = {}
        seen = 0
        with data.read_for_evaluation() as batches:
            for piece in cut_pieces(([batch] for batch in batches), iter_size=1):
                lines: list[str] = []
                options: dict[str, object] = {"validation_rows": len(piece.samples), "batch_size": piece.batch_size}
                with self._launcher.open_job() as job:
                    self._run(job, State(params, carried=states), [piece.samples], options, lines.append)
                    states = _read_carried(job, states)
                measures = setup_block.parse_measures(lines[0], self._plan, False, len(piece.samples))
                sums = add_measures(sums, measures, len(piece.samples))
                seen += len(piece.samples)
        return finish_measures(self._plan.metrics, sums, seen), states

    def train(self, run: Run) -> None:
        options = {"seed": run.seed % 2**31, **self._parallelism()}
        whole = stage_whole(run)
        run.test_first(self.evaluate)
        while not run.is_finished:
            if whole:
                self._train_on_whole(run, whole, options)
            else:
                self._train_epoch_in_pieces(run, options)

    def _train_on_whole(self, run: Run, data: list[Samples], options: dict[str, object]) -> None:
        """Let the script shuffle, validate and run all epochs. With a checkpoint or a callback, it runs one."""
        per_epoch = run.pacing.steps_per_epoch or 1
        steps = (run.pacing.total_steps or 0) - run.state.done
        if run.checkpoint or run.callbacks.are_given:
            steps = min(steps, per_epoch)
        options = options | {"shuffle": str(run.shuffle).upper(), "wrap": str(bool(run.pacing.steps)).upper()}
        options |= {"validation_rows": sum(map(len, data[1:])), "batch_size": run.data.batch_size}
        entries: list[dict[str, float]] = []

        def parse(line: str, training: bool, samples: int) -> dict[str, float]:
            return finish_measures(self._plan.metrics, setup_block.parse_measures(line, self._plan, training, samples))

        def log_epoch(line: str) -> None:
            full_batches = min(per_epoch, steps - per_epoch * len(entries)) * run.data.batch_size
            measures = parse(line, True, full_batches if run.pacing.steps else min(full_batches, len(data[0])))
            validation = parse(line, False, len(data[1])) if run.validation else {}
            entries.append(run.log_epoch(measures, validation, len(entries)))

        trained = self._train_in_one_job(run, data, steps, options, log_epoch)
        epochs, into_epoch = divmod(steps, per_epoch)
        run.state = replace(trained, step=run.state.step + steps, done=run.state.done + steps)
        run.add_epochs(entries, whole=epochs, into_epoch=into_epoch)

    def _train_epoch_in_pieces(self, run: Run, options: dict[str, object]) -> None:
        """Read the batches here, as the other engines do, and let the script train on each piece of them."""
        steps = run.steps_of_epoch()
        for piece in cut_pieces(steps, run.pacing.iter_size, run.state.done, run.checkpoint_every):
            lines: list[str] = []
            in_order = {"shuffle": "FALSE", "wrap": "FALSE", "validation_rows": 0, "batch_size": piece.batch_size}
            trained = self._train_in_one_job(run, [piece.samples], piece.steps, options | in_order, lines.append)
            measures = setup_block.parse_measures(lines[0], self._plan, True, len(piece.samples))
            run.record_steps(trained, measures, len(piece.samples), piece.steps)
        run.end_epoch(run.validate(self.evaluate))

    def _parallelism(self) -> dict[str, object]:
        passes = self._plan.setup.iter_size
        tasks = self._launcher.tasks
        if self._plan.manifest.states:  # each batch waits for the states of the one before
            return {}
        shards = math.ceil(tasks / passes) if self._plan.splits_batches else 1
        if tasks > 1 and shards * passes == 1:
            reason = "this network or its loss reads a whole batch, so only an iter_size above 1 runs in parallel"
            warnings.warn(reason, stacklevel=5)
        if tasks > 1 and shards * passes > 1:
            return {"parallel": "spark" if self._launcher.has_executors else "local", "shards": shards}
        return {}

    def _train_in_one_job(
        self, run: Run, data: list[Samples], steps: int, options: dict[str, object], on_epoch: Callable[[str], None]
    ) -> State:
        """Return the run's state with the new parameters, slots and carried states."""
        start = run.state
        options = options | {"steps": steps} | ({"learning_rate": run.learning_rate} if start.rate_scale != 1 else {})
        with self._launcher.open_job() as job:
            try:
                self._run(job, start, data, options, on_epoch)
            except EngineError as error:
                failed = re.search(r"is not finite in step (\d+)", str(error))
                if not failed:
                    raise
                # Those weights are from within a job, where a run cannot be taken up: the checkpoint stays.
                run.checkpoint = None
                run.raise_divergence(
                    replace(self._read_state(job, start), slots={}, step=0), int(failed[1]) - start.step + start.done
                )
            return replace(self._read_state(job, start), carried=_read_carried(job, start.carried))

    def _read_state(self, job: Job, like: State) -> State:
        params = dml_files.read_weights(job.folder / _TRAINED, like.params, self._files)
        names = self._plan.fitting.learned
        pieces = np.split(
            binary_blocks.read(job.folder / _TRAINED / _STATE), np.cumsum([params[n].size for n in names]), axis=1
        )
        slots = {n: tuple(piece.reshape(-1, *params[n].shape)) for n, piece in zip(names, pieces, strict=False)}
        return replace(like, params=params, slots=slots)

    def _write_state(self, path: Path, state: State) -> None:
        rows = range(RULES[self._plan.optimizer.kind].slots)
        pieces = []
        for name in self._plan.fitting.learned:
            slots = [state.slots[name][i] if name in state.slots else 0 for i in rows]
            pieces.append([np.broadcast_to(slot, state.params[name].shape).ravel() for slot in slots])
        binary_blocks.write(path, np.concatenate(pieces, axis=1))

    def _run(
        self, job: Job, state: State, data: list[Samples], options: dict[str, object], on_epoch: Callable[[str], None]
    ) -> None:
        plan = self._plan
        data = [self._prepare(state.params, part) for part in data]
        targets = setup_block.external_targets(self._plan)
        arrays = [
            dml_files.numbered("X", [*part.inputs, *(part.targets[name] for name in plan.fitting.targets)])
            | dml_files.numbered("Y", [part.targets[name] for name in targets])
            for part in data
        ]
        types = dml_files.numbered("X", data[0].input_types)
        for name in arrays[0]:
            dtype = types.get(name, DType.FLOAT)
            parts = [part[name] for part in arrays]
            if len(parts) > 1:  # in one type first, since NumPy would join integers and floats as floats
                parts = [np.concatenate([dml_files.as_matrix(as_input(part, np, dtype)) for part in parts])]
            dml_files.write_input(job.folder / name, parts[0], dtype)
        names = [_TRAINED, *arrays[0]]
        if state.slots:
            self._write_state(job.folder / "state", state)
            names.append("state")
        if state.carried:
            binary_blocks.write(job.folder / "carried", np.hstack([dml_files.as_matrix(x) for x in state.carried]))
            names.append("carried")
        paths = {name: job.folder / name for name in names}
        paths[dml_files.WEIGHTS] = job.stage_weights(state.params, self._files)
        fixed = {"format": "binary", "counts": "TRUE", "iter_size": plan.setup.iter_size, "first_step": state.step}

        def watch_for_epochs(line: str) -> None:
            if line.startswith("epoch "):
                on_epoch(line)

        distributed = options.get("parallel") == "spark"
        job.run(dml_files.TRAIN, self._text.encode(), paths | options | fixed, distributed, watch_for_epochs)
