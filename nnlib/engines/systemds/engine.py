"""Running a model's DML scripts on arrays."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import EXACT_IN_DOUBLE, DType
from nnlib.common.errors import EngineError
from nnlib.common.params import Snapshot
from nnlib.common.shapes import show_shape
from nnlib.common.sparse import Batch, SparseBatch
from nnlib.data.carried_states import States
from nnlib.data.validation import validate_dout
from nnlib.dml import limits, sparse_spelling
from nnlib.engines.python.script_loading import run_script
from nnlib.engines.systemds.job import Job
from nnlib.engines.systemds.launchers import Launcher
from nnlib.engines.systemds.preprocessing import HostPreprocessing
from nnlib.engines.systemds.trainer import Trainer
from nnlib.storage import binary_blocks, dml_files, folder
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.data import Samples
from nnlib.training.feed import Feed
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.setup import Training


class DmlEngine:
    """Runs the DML scripts. They get the net's present parameters, whatever dml/weights holds."""

    def __init__(self, files: LoadedFiles, manifest: Manifest, launcher: Launcher) -> None:
        if manifest.dml_weights is None:
            raise EngineError(f"{files.home} has no DML: {manifest.no_dml}")
        self._files = files
        self._manifest = manifest
        self._launcher = launcher
        self._weight_files = manifest.dml_weights
        self._host = HostPreprocessing(files, manifest)

    def predict(self, params: Snapshot, inputs: Sequence[Batch]) -> list[Array]:
        inputs = self._host.run(params, inputs)
        can_split = self._manifest.independent_samples and not self._manifest.states
        tasks = self._launcher.tasks if self._launcher.has_executors and can_split else 0
        results = [dml_files.argument("Y", i) for i in range(len(self._manifest.outputs))]
        with self._launcher.open_job() as job:
            self._run(job, dml_files.PREDICT, params, self._check_and_name_inputs(inputs), results, tasks=tasks)
            return [
                self._read_output(job.folder / y, name) for y, name in zip(results, self._manifest.outputs, strict=True)
            ]

    def _read_output(self, path: Path, name: str) -> Array:
        shape: Any = self._manifest.outputs[name]
        matrix = binary_blocks.read(path, self._manifest.output_types.get(name, DType.FLOAT).storage)
        return matrix.reshape((-1, *shape[1:]) if shape else ())

    def gradients(
        self, params: Snapshot, inputs: Sequence[Array], douts: Sequence[Array], training: bool, seed: int | None
    ) -> tuple[list[Array], dict[str, Array]]:
        dml_inputs = self._host.run(params, inputs)
        matrices = self._check_and_name_inputs(dml_inputs)
        for i, (name, shape) in enumerate(self._manifest.outputs.items()):
            rows = len(inputs[0]) if self._manifest.independent_samples else None
            matrices[dml_files.argument("dY", i)] = validate_dout(name, douts[i], (rows, *shape[1:]) if shape else ())
        results = [dml_files.argument("dX", i) for i in range(len(dml_inputs))]
        mode = {"training": str(bool(training)).upper(), "seed": np.random.default_rng(seed).integers(2**31)}
        with self._launcher.open_job() as job:
            self._run(job, dml_files.GRADIENTS, params, matrices, [*results, "gradients"], **mode)
            dinputs = [
                binary_blocks.read(job.folder / dx).reshape(x.shape) for dx, x in zip(results, dml_inputs, strict=True)
            ]
            paths = {n: job.folder / "gradients" / dml_files.plain_name(file) for n, file in self._weight_files.items()}
            return self._host.match_gradients(inputs, dinputs), {
                n: binary_blocks.read(path).reshape(params[n].shape) for n, path in paths.items() if path.exists()
            }

    def setup(self) -> Training:
        if self._files.script is None:
            raise EngineError(f"the set-up for training is in {self._files.script_path}: translate with --target all")
        return run_script(self._files.script_path, self._files.script).TRAINING

    def revise_plan(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> Plan:
        return plan

    def train(self, run: Run) -> None:
        self._make_trainer(run.plan, training=True).train(run)

    def evaluate(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> tuple[dict[str, float], States]:
        return self._make_trainer(plan, training=False).evaluate(params, data, states)

    def _make_trainer(self, plan: Plan, training: bool) -> Trainer:
        limits.check_supported(plan, training)
        text = self._script_source(dml_files.TRAIN).decode().replace("\r\n", "\n")
        path = self._files.home / folder.DML / dml_files.TRAIN
        if training and plan.sparse_steps and not sparse_spelling.records_uses(text):
            warnings.warn(
                f"{path} was written without sparse steps, so it steps {', '.join(map(repr, plan.sparse_steps))} by "
                f"the summed gradient, unlike Keras. {limits.USE_THE_CPU}, or translate again",
                stacklevel=6,
            )
        return Trainer(text, path, plan, self._launcher, self._prepare)

    def _prepare(self, params: Mapping[str, Array], data: Samples) -> Samples:
        if data.weights:
            raise ValueError(f"DML does not implement sample_weight or class_weight. {limits.USE_THE_CPU}")
        prepared = self._host.run_on_samples(params, data)
        self._check_and_name_inputs(prepared.inputs)
        return prepared

    def _script_source(self, script: str) -> bytes:
        source = self._files.contents.get(f"{folder.DML}/{script}")
        if source is None:
            raise EngineError(f"there is no {self._files.home / folder.DML / script}; the folder's README may say why")
        return source

    def _check_and_name_inputs(self, inputs: Sequence[Batch]) -> dict[str, Batch]:
        for (name, spec), x in zip(self._host.specs.items(), inputs, strict=False):
            if x.shape[1:] != spec.shape[1:]:
                raise ValueError(
                    f"in DML, input {name!r} must have the declared shape {show_shape(spec.shape)}, not {x.shape}. "
                    "Translate again with --input-shape"
                )
            if spec.dtype is DType.INTEGER:
                values = x.rows if isinstance(x, SparseBatch) else x
                extreme = max(int(values.min()), int(values.max()), key=abs)
                if abs(extreme) >= EXACT_IN_DOUBLE:
                    raise ValueError(
                        f"input {name!r} holds {extreme}, but DML is exact only below 2^53. Use engine='cpu'"
                    )
        return dml_files.numbered("X", inputs)

    def _run(
        self,
        job: Job,
        script: str,
        params: Snapshot,
        matrices: Mapping[str, Batch],
        results: list[str],
        **options: object,
    ) -> None:
        types = dml_files.numbered("X", (spec.dtype for spec in self._host.specs.values()))
        for name, array in matrices.items():
            dml_files.write_input(job.folder / name, array, types.get(name, DType.FLOAT))
        paths = {name: job.folder / name for name in (*matrices, *results)}
        paths[dml_files.WEIGHTS] = job.stage_weights(params, self._weight_files)
        arguments = paths | options | {"format": "binary"}
        job.run(script, self._script_source(script), arguments, distributed=bool(options.get("tasks")))
