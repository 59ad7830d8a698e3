"""Running the DML of a folder in which a script has been edited: only if it still computes what model.py does."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.errors import EngineError
from nnlib.common.params import Snapshot
from nnlib.common.sparse import Batch
from nnlib.common.tolerance import relative_error
from nnlib.data.carried_states import States
from nnlib.engines.cpu.device import Cpu
from nnlib.engines.python.engine import ScriptEngine
from nnlib.engines.systemds.engine import DmlEngine
from nnlib.engines.systemds.launchers import Launcher
from nnlib.storage import dml_files, edits, folder
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.feed import Feed
from nnlib.training.plan import Plan
from nnlib.training.run import Run

_SAMPLES = 8
_TOLERANCE = 1e-3
"""Between float32 and DML's float64, in a network of any depth."""


class EditedDmlEngine(DmlEngine):
    """It refuses a script that `forward` has left behind, and compares with the CPU one that was edited by hand."""

    def __init__(self, files: LoadedFiles, manifest: Manifest, launcher: Launcher) -> None:
        super().__init__(files, manifest, launcher)
        self._python = ScriptEngine(files, manifest, Cpu(tuned=True))

    def predict(self, params: Snapshot, inputs: Sequence[Batch]) -> list[Array]:
        must_compare = self._must_compare(dml_files.PREDICT, params)
        outputs = super().predict(params, inputs)
        if must_compare:
            rows = slice(_SAMPLES if self._manifest.independent_samples and not self._manifest.states else None)
            samples = [x[rows] for x in inputs]
            results = [y[rows] if y.ndim else y for y in outputs]
            self._compare(dml_files.PREDICT, results, lambda: self._python.predict(params, samples))
        return outputs

    def gradients(
        self, params: Snapshot, inputs: Sequence[Array], douts: Sequence[Array], training: bool, seed: int | None
    ) -> tuple[list[Array], dict[str, Array]]:
        must_compare = self._must_compare(dml_files.GRADIENTS, params)
        result = super().gradients(params, inputs, douts, training, seed)
        if must_compare:
            # In inference mode, since the two engines draw different random numbers.
            _, own = super().gradients(params, inputs, douts, False, seed) if training else result

            def run_python() -> list[Array]:
                _, gradients = self._python.gradients(params, inputs, douts, False, None)
                return [_join([gradients.get(name, np.zeros_like(value)) for name, value in own.items()])]

            self._compare(dml_files.GRADIENTS, [_join(list(own.values()))], run_python)
        return result

    def train(self, run: Run) -> None:
        params = Snapshot(run.state.params)
        if self._must_compare(dml_files.TRAIN, params):
            batch = Feed.of(run.plan, run.data.first, run.data.batch_size)
            self.evaluate(run.plan, params, batch, run.state.carried)
            if self._is_forward_changed(params):
                path = self._files.home / folder.DML / dml_files.TRAIN
                warnings.warn(f"{path} gives the loss that model.py does. Its gradients are not checked", stacklevel=4)
        super().train(run)

    def evaluate(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> tuple[dict[str, float], States]:
        must_compare = self._must_compare(dml_files.TRAIN, params)
        measures, next_states = super().evaluate(plan, params, data, states)
        if must_compare:
            loss = measures["loss"]
            if data.dataset.is_read_once:
                data = Feed.of(plan, data.first, data.batch_size)
                loss = super().evaluate(plan, params, data, states)[0]["loss"]

            def run_python() -> list[Array]:
                revised = self._python.revise_plan(plan, params, data, states)
                return [np.array(self._python.evaluate(revised, params, data, states)[0]["loss"])]

            try:
                self._compare(dml_files.TRAIN, [np.array(loss)], run_python)
            except EngineError as error:
                if self._is_forward_changed(params):
                    raise
                warnings.warn(str(error), stacklevel=4)  # its set-up may have been given a loss of its own
        return measures, next_states

    def _is_forward_changed(self, params: Snapshot) -> bool:
        review = self._python.review(params)
        return review is not None and review.is_forward_changed

    def _must_compare(self, script: str, params: Snapshot) -> bool:
        """Refuse a script that is surely stale. Return whether it was edited, so that only numbers can tell."""
        assert self._manifest.generated
        if self._python.trusts_edits:
            return False
        path = f"{folder.DML}/{script}"
        is_edited = edits.is_edited(self._manifest.generated, path, self._script_source(script))
        review = self._python.review(params)
        if review is None:
            return is_edited
        is_edited |= review.is_preprocess_edited
        if review.is_forward_changed and not is_edited:
            raise review.make_outdated_error(path)
        return is_edited or (review.is_predict_edited and script == dml_files.PREDICT)

    def _compare(self, script: str, results: Sequence[Array], run_python: Callable[[], Sequence[Array]]) -> None:
        path = self._files.home / folder.DML / script
        expected = run_python()
        if _agree(results, expected):
            return
        if not _agree(run_python(), expected):
            warnings.warn(f"{path} cannot be compared with model.py, since the network is random", stacklevel=5)
            return
        raise EngineError(
            f"As edited, {path} gives other numbers than {self._files.script_path}. Put the edit into `forward` and "
            f"run `nn2dml sync {self._files.home}`, or if that is meant, set {edits.TRUST} = True in model.py"
        )


def _join(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(1), *(array.ravel() for array in arrays)])


def _agree(first: Sequence[Array], second: Sequence[Array]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(
        a.shape == b.shape and relative_error(a, b) <= _TOLERANCE for a, b in pairs
    )
