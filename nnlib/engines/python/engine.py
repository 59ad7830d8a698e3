"""Running a model's Python script on a device."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlib.common.arrays import Array, as_input, move_to, namespace, on_host, widest_namespace
from nnlib.common.dispatch import Mode
from nnlib.common.dtypes import is_text, storage_of
from nnlib.common.errors import EngineError
from nnlib.common.forking import postponing_forks
from nnlib.common.host import sending_to
from nnlib.common.params import Snapshot
from nnlib.common.shapes import show_shape
from nnlib.common.sparse import Batch, with_namespace
from nnlib.data.batching import map_batches, map_detector, values_per_sample
from nnlib.data.carried_states import States, run_in_order
from nnlib.data.validation import validate_dout
from nnlib.engines.python import trainer
from nnlib.engines.python.device import Device
from nnlib.engines.python.passes import TrainingPasses, bind_passes, find_script_line
from nnlib.engines.python.script_loading import load_script
from nnlib.storage import edits, folder
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.feed import Feed
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.setup import Training

if TYPE_CHECKING:
    from nnlib.engines.python.review import Review

_PASS_FEWER = "Pass fewer at a time"
_LOWER_BATCH_SIZE = "Lower the batch size"
_PROBED_SAMPLES = 4
"""How many samples an edited script is tried on."""


class ScriptEngine:
    """Runs `model.py` on a device. Results are CuPy arrays if an argument is one."""

    def __init__(self, files: LoadedFiles, manifest: Manifest, device: Device) -> None:
        self._script = load_script(files)
        self._files = files
        self._manifest = manifest
        self._device = device
        self.trusts_edits = bool(getattr(self._script, edits.TRUST, False))
        generated = manifest.generated
        self._is_edited = generated is not None and edits.may_hold_edits(generated, folder.SCRIPT, files.script or b"")
        self._review: Review | None = None
        self._mixes_samples: bool | None = None if self._is_edited and manifest.independent_samples else False
        """Whether an edit has made the samples depend on each other. None until that has been tried."""

    def review(self, params: Mapping[str, Array]) -> "Review | None":
        """Return the review of a script that a user has edited."""
        if self._is_edited and self._review is None:
            with postponing_forks():  # it needs the graph, which is slow to import
                from nnlib.engines.python import review
            self._review = review.Review(self._script, self._files, self._manifest, params)
        return self._review

    def predict(self, params: Snapshot, inputs: Sequence[Batch]) -> list[Array]:
        first_state = len(inputs) - len(self._manifest.states)
        if self._manifest.has_state_per_sample and len(inputs[0]) > len(inputs[-1]):
            return run_in_order(functools.partial(self.predict, params), inputs[:first_state], inputs[first_state:])

        if (size := self._manifest.padded_together) and len(inputs[0]) > size:
            starts = range(0, len(inputs[0]), size)
            results = [self.predict(params, [x[start : start + size] for x in inputs]) for start in starts]
            return [namespace(parts[0]).concatenate(parts) for parts in zip(*results, strict=True)]

        def predict_batch(*batch: Array) -> list[Array]:
            return [_move_to_caller(y, caller_xp) for y in self._call_predict(p, *self._as_inputs(batch))]

        caller_xp = widest_namespace(inputs)
        count = len(inputs[0])
        if review := self.review(params):
            review.warn_of_moved_outputs()
        if self._mixes_samples is None and count > 1 and self.mixes_samples(params, inputs):
            warnings.warn(
                f"As edited, {self._script.__file__} is random or mixes the samples of a batch. `predict` keeps a "
                "batch whole, but for the command line and SystemDS, set independent_samples to false in model.json",
                stacklevel=4,
            )
        inputs = [with_namespace(self._device.xp, x) for x in inputs]
        can_split = self._manifest.can_split_batch and self._mixes_samples is False
        size = count
        if can_split and count > 1:
            size = self._device.batch_size(params, values_per_sample(self._manifest, inputs))
        largest_batch = math.ceil(count / math.ceil(count / size))
        with self._running(inputs, largest_batch, _PASS_FEWER, Mode.PREDICTING):
            p = self._device.place_params(params)
            if self._manifest.whole_batch_outputs:
                return map_detector(predict_batch, inputs, size, self._manifest)
            if can_split:
                return map_batches(predict_batch, inputs, size)
            return [_copy_for_caller(y, caller_xp) for y in predict_batch(*(x[:] for x in inputs))]

    def _call_predict(self, p: Mapping[str, Array], *batch: Array) -> Sequence[Array]:
        result = self._script.predict(p, *batch)
        return result if isinstance(result, tuple) else [result]

    def mixes_samples(self, params: Snapshot, inputs: Sequence[Batch]) -> bool:
        """Whether an edit lets a sample's outputs depend on the others, so that a batch must stay whole."""
        if self._mixes_samples is not None:
            return self._mixes_samples
        review = self.review(params)
        assert review
        samples = [with_namespace(self._device.xp, x)[:_PROBED_SAMPLES] for x in inputs]
        with self._running(samples, len(samples[0]), _PASS_FEWER):
            predict = functools.partial(self._call_predict, self._device.place_params(params))
            is_mixing = review.mixes_samples(predict, self._as_inputs(samples))
        if len(samples[0]) > 1:  # one sample cannot clear an edit
            self._mixes_samples = is_mixing
        return is_mixing

    def gradients(
        self, params: Snapshot, inputs: Sequence[Array], douts: Sequence[Array], training: bool, seed: int | None
    ) -> tuple[list[Array], dict[str, Array]]:
        caller_xp = widest_namespace([*inputs, *douts])
        count = len(inputs[0])
        prefix = "train_" if training and hasattr(self._script, "train_forward") else ""
        forward, backward = (getattr(self._script, prefix + name) for name in ("forward", "backward"))
        if not self.trusts_edits and (review := self.review(params)):
            rows = slice(_PROBED_SAMPLES if self._manifest.independent_samples else None)
            specs = self._manifest.inputs.values()
            samples = [as_input(x[rows], np, spec.dtype) for x, spec in zip(inputs, specs, strict=True)]
            with self._explaining_errors(inputs):
                if prefix:
                    review.check_restatements()
                review.check_gradients(prefix, params, samples, training)
        with self._running(inputs, count, _PASS_FEWER):
            p = self._device.place_params(params)
            outputs, tensors = forward(p, *self._as_inputs(inputs), training=training, rng=np.random.default_rng(seed))
        douts = list(map(validate_dout, self._manifest.outputs, douts, (y.shape for y in outputs)))
        with self._running(inputs, count, _PASS_FEWER):
            dinputs, grads = backward(p, tensors, *(move_to(dout, self._device.xp) for dout in douts))
            pairs = zip(inputs, dinputs, strict=True)
            dinputs = [
                caller_xp.zeros(x.shape, "float32") if dx is None else _copy_for_caller(dx, caller_xp)
                for x, dx in pairs
            ]
            return dinputs, {name: _copy_for_caller(gradient, caller_xp) for name, gradient in grads.items()}

    def setup(self) -> Training:
        return self._script.TRAINING

    def revise_plan(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> Plan:
        if not (review := self.review(params)):
            return plan
        with self._explaining_errors(data.first.inputs):
            fitting = review.revise_fitting(plan, params, _probe_arguments(plan, data, states))
        return plan if fitting is plan.fitting else plan.with_fitting(fitting)

    def train(self, run: Run) -> None:
        if not self.trusts_edits and (review := self.review(run.state.params)):
            with self._explaining_errors(run.data.first.inputs):
                arguments = _probe_arguments(run.plan, run.data, run.state.carried)
                review.check_training(run.plan, run.state.params, arguments)
        with self._running(run.data.first.inputs, run.data.batch_size if run.pacing.steps else len(run.data.first)):
            trainer.train(self._bind_training_passes(run.plan), self._device, run)

    def _bind_training_passes(self, plan: Plan) -> TrainingPasses:
        is_as_generated = self._manifest.generated is not None and not self._is_edited
        if self._device.xp is np or not is_as_generated or plan.setup.iter_size > 1 or plan.sparse_steps:
            return bind_passes(self._script, plan)
        from nnlib.engines.python.captured_passes import CapturedPasses

        return CapturedPasses(self._script, plan)

    def evaluate(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> tuple[dict[str, float], States]:
        with self._running(data.first.inputs, len(data.first)):
            p = self._device.place_params(params)
            return trainer.evaluate(bind_passes(self._script, plan), self._device, plan, p, data, states)

    def _as_inputs(self, arrays: Sequence[Array]) -> list[Array]:
        specs = self._manifest.inputs.values()
        return [as_input(x, self._device.xp, spec.dtype) for x, spec in zip(arrays, specs, strict=True)]

    @contextlib.contextmanager
    def _running(
        self, inputs: Sequence[Batch], samples: int, remedy: str = _LOWER_BATCH_SIZE, mode: Mode = Mode.TUNED
    ) -> Iterator[None]:
        with self._explaining_errors(inputs), self._device.running(mode, samples, remedy), sending_to(self._device.xp):
            yield

    @contextlib.contextmanager
    def _explaining_errors(self, inputs: Sequence[Batch]) -> Iterator[None]:
        """Explain errors that come from weights or input sizes that do not fit the layers."""
        try:
            yield
        except ValueError as error:
            for (name, spec), x in zip(self._manifest.inputs.items(), inputs, strict=False):
                if x.shape[1:] != spec.shape[1:]:
                    expected = f"input {name!r} is declared as {show_shape(spec.shape)}"
                    raise ValueError(f"{expected}, and the layers do not fit {x.shape}: {error}") from error
            raise
        except (AttributeError, LookupError, NameError, TypeError, ZeroDivisionError) as error:
            line = find_script_line(error, self._script)
            if line is None:
                raise
            is_typo = isinstance(error, AttributeError | NameError)
            advice = "Check that name" if is_typo else "Do the script and its weights belong together?"
            if self._is_edited and isinstance(error, KeyError):
                advice += f" `nn2dml sync {self._files.home}` makes the parameters of a new layer"
            raise EngineError(f"{self._script.__file__}, line {line}: {error!r}. {advice}") from error


def _probe_arguments(plan: Plan, data: Feed, states: States) -> list[Array]:
    """Return a training pass's arguments for a few samples, or for a batch where that cannot be split."""
    rows = slice(_PROBED_SAMPLES if plan.fitting.independent_samples and not states else None)
    batch = data.first.select(rows).to_device(np)
    return trainer.forward_arguments(plan, batch, tuple(map(on_host, states)))


def _move_to_caller(array: Array, caller_xp: Any) -> Array:
    return array if is_text(array) else move_to(array, caller_xp, storage_of(array))


def _copy_for_caller(array: Array, caller_xp: Any) -> Array:
    """Return a copy on the caller's device. Layers pass views along, and a caller's arrays must share no memory."""
    if is_text(array):
        return array.copy()
    if namespace(array) is caller_xp:
        return caller_xp.array(array, order="C")
    return move_to(array, caller_xp, storage_of(array))
