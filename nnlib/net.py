"""A translated model, loaded from its folder."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nnlib import weight_loading
from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode
from nnlib.common.dtypes import DType
from nnlib.common.errors import EngineError
from nnlib.common.params import Params
from nnlib.common.shapes import Shape
from nnlib.data import by_name
from nnlib.data.carried_states import CarriedStates, States
from nnlib.data.image_options import TrainedOn
from nnlib.data.sources import DataSource, StrPath, TableSource
from nnlib.data.validation import as_real_array, validate_inputs
from nnlib.engines import selection
from nnlib.engines.python.engine import ScriptEngine
from nnlib.storage import folder, locks, recorded_outputs
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.training import data
from nnlib.training.callbacks import Callback, Callbacks
from nnlib.training.checkpoints import CheckpointFile, find_resumed_checkpoint
from nnlib.training.choices import Optimizer, Schedule
from nnlib.training.feed import Feed
from nnlib.training.logger import ProgressLogger
from nnlib.training.pacing import Pacing
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.run_data import DataOpener
from nnlib.training.setup import Losses, Metrics, apply_overrides, check_count, check_given_counts
from nnlib.training.source_state import start_from_source
from nnlib.training.state import State
from nnlib.training.warm_start import WarmStart

if TYPE_CHECKING:
    from nnlib.engines.python.review import Review

Arrays = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]
Data = Arrays | DataSource | TableSource | StrPath | Iterable[Any]


def load(path: StrPath, engine: str = "cpu", **options: Any) -> "Net":
    """Load a folder that keras2dml or caffe2dml wrote. Its scripts are run, so trust it as you would any program.

    The engine "reference" is "cpu" in plain NumPy. "gpu" needs CuPy, and answers its arrays with its arrays.
    The engine "systemds" takes the options `memory`, `scratch` and `tasks`; "spark" also takes `master` and `conf`.
    `tasks` is into how many parallel tasks a training step is split, and on Spark a prediction too: by default 1 on one
    node and 16 on Spark.
    """
    return Net(find_script(path), engine, **options)


def find_script(path: StrPath) -> Path:
    """Return where a folder's model.py belongs, or raise FileNotFoundError if it is no model's folder."""
    if not (Path(path) / folder.MANIFEST).is_file():
        folder.clear_leftovers(Path(path))  # a killed replacement may have moved the model aside
    if not (Path(path) / folder.MANIFEST).is_file():
        raise FileNotFoundError(f"{path} is not a folder from keras2dml or caffe2dml: it has no {folder.MANIFEST}")
    return Path(path) / folder.SCRIPT


class Net:
    """A model's scripts and parameters. `load` makes one, which then needs its folder no longer, and pickles."""

    def __init__(self, script: Path, engine: str = "cpu", **options: Any) -> None:
        files = LoadedFiles.read(script.parent.resolve() / script.name)
        self._start_engine(files, engine, options)
        params, trained_on = files.read_weights()
        self._params = Params(params)
        self._trained_on = TrainedOn.parse(trained_on, files.home / folder.WEIGHTS)
        self._states = CarriedStates(self._manifest)
        self._warm_start = WarmStart()

    def _start_engine(self, files: LoadedFiles, engine: str, options: dict[str, Any]) -> None:
        self._files = files
        self._manifest = files.manifest()
        self._engine_choice = engine, options
        self._engine = selection.start(engine, files, self._manifest, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "files": self._files,
            "engine": self._engine_choice,
            "params": (dict(self._params.snapshot()), self._params.as_stored),
            "trained_on": self._trained_on,
            "states": copy.copy(self._states),
            "trained": (self._warm_start.setup_key, self._warm_start.state.to_device(np)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start_engine(state["files"], *state["engine"])
        self._params = Params(*state["params"])
        self._trained_on = state.get("trained_on", TrainedOn())
        self._states = state.get("states") or CarriedStates(self._manifest)
        self._warm_start = WarmStart(*state["trained"])

    @property
    def inputs(self) -> dict[str, Shape]:
        """Each input's shape, with None for a free axis."""
        return {name: spec.shape for name, spec in self._manifest.inputs.items()}

    @property
    def outputs(self) -> dict[str, Shape]:
        """Each output's shape, with None for a free axis."""
        return dict(self._manifest.outputs)

    @property
    def params(self) -> Params:
        """The parameters, named <source layer>/<role>."""
        return self._params

    @property
    def classes(self) -> list[str]:
        """The names of the classes in order, if it was trained on images or labels that had them."""
        return list(self._trained_on.classes)

    def predict(self, *inputs: ArrayLike | Mapping[str, Any]) -> Any:
        """Return the output, or a tuple of several, for one array or SciPy sparse matrix per input.

        The inputs may also come by name, as one dict or a DataFrame's columns. Several outputs then come as a dict.
        A stateful model takes whole batches, runs them in order, and carries its states on to the next call.
        """
        named = by_name.select_inputs(self._manifest, inputs[0]) if len(inputs) == 1 else None
        arrays = validate_inputs(self._manifest, named or inputs, sparse=True)
        if not named:
            by_name.warn_of_input_order(self._manifest, "Pass them as a dict by name")
            by_name.warn_of_output_order(self._manifest, "The outputs", "Pass the inputs as a dict, to get a dict")
        outputs = self._states.predict(functools.partial(self._engine.predict, self._params.snapshot()), arrays)
        if len(outputs) == 1:
            return outputs[0]
        if named and len(outputs) != len(self.outputs):
            raise EngineError(f"model.py gives {len(outputs)} outputs, for {list(self.outputs)}. Run `nn2dml sync`")
        return dict(zip(self.outputs, outputs, strict=True)) if named else tuple(outputs)

    def reset_states(self, batch_size: int | None = None) -> None:
        """Set a stateful model's states to zeros. With `batch_size`, its batches have that many rows from now on."""
        check_given_counts(batch_size=batch_size)
        self._states.reset(batch_size)

    def check(self) -> dict[str, float]:
        """Return each output's error on the input that --verify stored, relative to the source's largest value there.

        Raise ValueError if one is too large, if nothing is stored, or if the parameters have changed since.
        """
        params = self._params.snapshot()
        stored = self._files.contents.get(folder.CHECK)
        header, inputs, expected = recorded_outputs.read(stored, self._files.home / folder.CHECK, params)
        states = CarriedStates(self._manifest)
        arrays = validate_inputs(self._manifest, inputs)
        for _ in range(header.calls):
            outputs = states.predict(functools.partial(self._engine.predict, params), arrays)
        return recorded_outputs.compare_outputs(header, dict(zip(self.outputs, outputs, strict=True)), expected)

    def gradients(
        self,
        inputs: Sequence[ArrayLike] | Mapping[str, Any],
        douts: Sequence[ArrayLike] | Mapping[str, ArrayLike],
        *,
        training: bool = False,
        seed: int | None = None,
    ) -> tuple[Any, dict[str, Array]]:
        """Return the gradients of sum(output * dout): a list for the inputs, and a dict for the learned parameters.

        Labels and text get None. With `training`, batch normalisation uses the batch's statistics and dropout draws
        from `seed`. The parameters and states do not change. Inputs that come by name get their gradients in a dict.
        """
        named = by_name.select_inputs(self._manifest, inputs)
        if isinstance(douts, Mapping):
            douts = by_name.select_keys("douts", douts, list(self.outputs), self._manifest.output_keys, strict=True)
        else:
            by_name.warn_of_output_order(self._manifest, "The douts", "Pass them as a dict by name")
        if not named:
            by_name.warn_of_input_order(self._manifest, "Pass them as a dict by name")
        inputs = named or inputs
        if not isinstance(inputs, list | tuple) or not isinstance(douts, list | tuple):
            raise TypeError("gradients takes two lists or dicts, as in gradients([x], [dy])")
        if len(douts) != len(self.outputs):
            raise ValueError(f"gradients takes one dout for each of {list(self.outputs)}, but got {len(douts)}")
        if training and self._manifest.cannot_train:
            raise ValueError(f"this model has no training mode: {self._manifest.cannot_train}")
        arrays = validate_inputs(self._manifest, inputs)
        incoming = [
            as_real_array(f"the dout of {name!r}", dout) for name, dout in zip(self.outputs, douts, strict=True)
        ]
        states = self._states.read(len(arrays[0]))
        incoming += map(np.zeros_like, states)
        dinputs, grads = self._engine.gradients(self._params.snapshot(), [*arrays, *states], incoming, training, seed)
        del dinputs[len(arrays) :]
        specs = self._manifest.inputs.values()
        reshaped = [dx.reshape(np.shape(x)) for dx, x in zip(dinputs, inputs, strict=True)]  # flat, if they came so
        input_gradients = [
            None if spec.labels or spec.dtype is DType.STRING else dx for spec, dx in zip(specs, reshaped, strict=True)
        ]
        param_gradients = {name: grads[name] for name in self._params if name in grads}
        return dict(zip(self.inputs, input_gradients, strict=True)) if named else input_gradients, param_gradients

    def fit(
        self,
        x: Data | None = None,
        y: Arrays | None = None,
        *,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        loss: Losses | None = None,
        metrics: Metrics | None = None,
        sample_weight: Arrays | None = None,
        class_weight: Mapping[int, float] | None = None,
        optimizer: Optimizer | str | None = None,
        learning_rate: float | None = None,
        schedule: Schedule | str | None = None,
        iter_size: int | None = None,
        freeze: Sequence[str] = (),
        unfreeze: Sequence[str] = (),
        ignore: Sequence[str] = (),
        validation_data: Sequence[Arrays | None] | Data | None = None,
        validation_split: float = 0.0,
        validation_steps: int | None = None,
        callbacks: Callback | Sequence[Callback] = (),
        checkpoint: StrPath | None = None,
        checkpoint_every: int | None = None,
        resume: bool | StrPath = False,
        history_file: StrPath | None = None,
        plot_file: StrPath | None = None,
        verbose: bool | None = None,
    ) -> dict[str, list[float]]:
        """Train as the script's TRAINING says, but for the arguments given, and return each measure's value per epoch.

        `x` is arrays, a data set of `nnlib.data`, a Parquet table's path, a Spark DataFrame, a Keras Sequence or any
        iterable of batches. Without it, a Caffe net reads its own data layers.
        Several inputs or targets come as a list, a dict or a pandas DataFrame.
        A function among the `callbacks` gets each epoch's number from 0 and its measures, and returns True to stop.
        Nothing is stored until `save`.
        A later call with the same optimizer and frozen layers carries on with its state.
        A loss that is not finite raises FloatingPointError.
        `resume` is True to carry on from `checkpoint` if that exists, or the path of another checkpoint.
        A stateful model takes its batches in order, whatever `shuffle` says, and carries its states through them.
        """
        changes = {"optimizer": optimizer, "learning_rate": learning_rate, "schedule": schedule, "iter_size": iter_size}
        plan = self._make_plan(
            freeze, unfreeze, loss=loss, metrics=metrics, batch_size=batch_size, ignore=ignore, **changes
        )
        plan.check_trains()
        check_given_counts(epochs=epochs, steps_per_epoch=steps_per_epoch)
        check_given_counts(validation_steps=validation_steps, checkpoint_every=checkpoint_every)
        check_count("seed", seed, least=0)
        if not checkpoint and (resume or checkpoint_every):
            raise ValueError("resume and checkpoint_every need checkpoint=, the path of its file")
        output_paths = [Path(path) for path in (checkpoint, history_file, plot_file) if path]
        folder.check_paths_unused(self._files.home, output_paths)
        logger = ProgressLogger(verbose, history_file, plot_file, self._manifest.name)
        opener = self._make_opener(plan, batch_size, logger)
        samples, validation = opener.open_for_training(
            (x, y, sample_weight), validation_data, validation_split, validation_steps, class_weight
        )
        pacing = Pacing.choose(plan.setup, samples, epochs, steps_per_epoch, has_own_layers=x is None)
        pacing.check_rereadable(samples, validation)
        trained_on = samples.dataset.trained_on or self._trained_on
        with locks.reserve_files(output_paths), self._states.lock:
            carried = self._states_for(samples, {"the training data": samples, "the validation data": validation})
            plan = self._engine.revise_plan(plan, self._params.snapshot(), samples, carried)
            resume_from = find_resumed_checkpoint(resume, checkpoint)
            run = Run(
                plan=plan,
                data=samples,
                validation=validation,
                state=replace(self._initial_state(plan, resume_from), carried=carried),
                pacing=pacing,
                shuffle=bool(shuffle) and not self._manifest.states,
                seed=int(seed),
                logger=logger,
                callbacks=Callbacks(callbacks, plan, has_validation=validation is not None),
                call_user=self._call_user,
                checkpoint=self._open_checkpoint(checkpoint, trained_on) if checkpoint else None,
                checkpoint_every=checkpoint_every,
            )
            run.start(resume_from)
            self._train(run, trained_on)
        return {name: [entry[name] for entry in run.state.history] for name in run.state.history[0]}

    def _open_checkpoint(self, path: StrPath, trained_on: TrainedOn) -> CheckpointFile:
        return CheckpointFile(Path(path), self._files.script or b"", self._params.as_stored, trained_on.to_json())

    def _train(self, run: Run, trained_on: TrainedOn) -> None:
        """Run the training, and take over its last consistent state however it ends."""
        is_finished = False
        self._warm_start = WarmStart()  # the run frees the old slots once it has new ones
        earlier = self._trained_on
        self._trained_on = trained_on  # already now, since a callback may save
        try:
            self._engine.train(run)
            is_finished = True
        finally:
            run.logger.close()
            self._warm_start = WarmStart.after(run.plan, run.state)
            self._params.assign(run.final_params() if is_finished else run.state.params, as_stored=False)
            self._states.write(run.state.carried)
            if not run.state.done:
                self._trained_on = earlier
            if run.checkpoint and not is_finished:
                run.checkpoint.note_interruption(self._params.snapshot())

    def _call_user(self, run: Run) -> bool:
        """Let the user's functions see the net as it is after an epoch. Training goes on from what they leave."""
        if not run.callbacks.functions:
            return False
        self._params.assign(run.state.params, as_stored=False)
        self._states.write(run.state.carried)
        history = run.state.history
        answers = [function(len(history) - 1, dict(history[-1])) for function in run.callbacks.functions]
        carried = self._states.read(run.data.batch_size)
        run.state = replace(run.state, params=dict(self._params.snapshot()), carried=carried)
        return any(answer is True or answer is np.True_ for answer in answers)

    def _states_for(self, leading: Feed, feeds: Mapping[str, Feed | None]) -> States:
        """Return the carried states for the batches of `leading`, or raise ValueError unless they fit all batches."""
        states = self._states.read(leading.batch_size)
        for what, feed in feeds.items():
            if feed is not None:
                self._states.read(feed.batch_size)
                self._states.check_whole_batches(what, feed.count_samples(), leading.batch_size)
        return states

    def _initial_state(self, plan: Plan, resume_from: Path | None) -> State:
        """Return a run's first state: it goes on from the last run, or else from the source's, or starts afresh."""
        params = dict(self._params.snapshot())
        if state := self._warm_start.continue_with(plan, params):
            return state
        return State(params) if resume_from else start_from_source(self._files, params, plan)

    def evaluate(
        self,
        x: Data | None = None,
        y: Arrays | None = None,
        *,
        batch_size: int | None = None,
        steps: int | None = None,
        loss: Losses | None = None,
        metrics: Metrics | None = None,
        sample_weight: Arrays | None = None,
        ignore: Sequence[str] = (),
        verbose: bool | None = None,
    ) -> dict[str, float]:
        """Return the loss and the metrics, in inference mode. The data is as for `fit`. `steps` limits its batches."""
        plan = self._make_plan(loss=loss, metrics=metrics, batch_size=batch_size, ignore=ignore)
        plan.check_evaluates()
        check_given_counts(steps=steps)
        opener = self._make_opener(plan, batch_size, ProgressLogger(verbose))
        samples = opener.open_for_evaluation((x, y, sample_weight), steps)
        with self._states.lock:
            states = self._states_for(samples, {"the data": samples})
            plan = self._engine.revise_plan(plan, self._params.snapshot(), samples, states)
            measures, states = self._engine.evaluate(plan, self._params.snapshot(), samples, states)
            self._states.write(states)
        return measures

    def _make_opener(self, plan: Plan, batch_size: int | None, logger: ProgressLogger) -> DataOpener:
        mode = Mode.REFERENCE if self._engine_choice[0] == "reference" else Mode.TUNED
        return DataOpener(plan, self._files, self._trained_on, batch_size, mode, logger.log_note)

    def _make_plan(self, freeze: Sequence[str] = (), unfreeze: Sequence[str] = (), **changes: Any) -> Plan:
        if not self._manifest.fitting:
            raise ValueError(f"this model has no training mode: {self._manifest.cannot_train}")
        if changes.get("batch_size") is None and self._states.streams != self._manifest.streams:
            changes["batch_size"] = self._states.streams
        setup = apply_overrides(self._engine.setup(), list(self.outputs), **changes)
        return Plan(setup, self._manifest, self._params, freeze, unfreeze)

    def load_weights(self, path: StrPath, *, skip: Sequence[str] = ()) -> None:
        """Take the parameters from a model's folder, a safetensors file, a checkpoint, or a folder that DML wrote.

        The layers in `skip` keep their values. Every other parameter must be there, in its shape, or none changes.
        """
        stored = weight_loading.read_params(Path(path), self._manifest, self._params, skip)
        self._params.assign(stored, as_stored=self._params.as_stored or not skip)
        loaded = weight_loading.read_trained_on(Path(path)) or self._trained_on
        self._trained_on = replace(loaded, classes=self._trained_on.classes) if skip else loaded
        self._warm_start = WarmStart()

    def save(self, path: StrPath | None = None) -> None:
        """Store the parameters in the model's own folder, or write a whole folder at `path`, as it was loaded."""
        target = None if path is None else Path(path)
        self._files.save(self._manifest, self._params.snapshot(), target, self._trained_on.to_json())

    def __repr__(self) -> str:
        return f"<Net {self._manifest.name!r}: {self.inputs} -> {self.outputs}>"


# For nnlib's commands, estimators and Spark stage. As methods, these would be part of the public surface.


def make_plan(net: Net, **changes: Any) -> Plan:
    """Return the plan that `net.fit` follows with these arguments."""
    return net._make_plan(**changes)


def review_edits(net: Net) -> "Review | None":
    """Return the review of an edited model.py. On SystemDS there is none, since that engine refuses outdated DML."""
    return net._engine.review(net.params.snapshot()) if isinstance(net._engine, ScriptEngine) else None


def is_edited_to_mix_samples(net: Net, inputs: Sequence[Any]) -> bool:
    """Whether an edit of model.py lets a result depend on the other samples. It may be tried on the first few."""
    if not isinstance(net._engine, ScriptEngine) or not review_edits(net):
        return False
    return net._engine.mixes_samples(net.params.snapshot(), validate_inputs(net._manifest, inputs, sparse=True))


def set_classes(net: Net, names: Sequence[str]) -> None:
    """Name the classes that the net was trained on as arrays. `save` stores them."""
    net._trained_on = replace(net._trained_on, classes=tuple(names))


def target_shapes(net: Net, **changes: Any) -> dict[str, Shape]:
    """Return the targets that `net.evaluate` takes with these arguments. The command line looks for their columns."""
    plan = make_plan(net, **changes)
    plan.check_evaluates()
    return data.target_shapes(plan)
