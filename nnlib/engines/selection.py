"""What an engine does, and choosing one by name."""

from collections.abc import Sequence
from typing import Any, Protocol

from nnlib.common.arrays import Array
from nnlib.common.params import Snapshot
from nnlib.common.sparse import Batch
from nnlib.data.carried_states import States
from nnlib.engines.cpu.device import Cpu
from nnlib.engines.gpu.device import Gpu
from nnlib.engines.python.engine import ScriptEngine
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Manifest
from nnlib.training.feed import Feed
from nnlib.training.plan import Plan
from nnlib.training.run import Run
from nnlib.training.setup import Training

ENGINES = {
    "cpu": (),
    "reference": (),
    "gpu": (),
    "systemds": ("memory", "scratch", "tasks"),
    "spark": ("memory", "scratch", "tasks", "master", "conf"),
}
"""Each engine's options."""
ON_JVM = ("systemds", "spark")


class Engine(Protocol):
    """The inputs have been checked against the manifest. Results are the caller's own, in float32 or int64.

    A stateful model's states follow the inputs and the outputs. `predict` may get several batches for them.
    """

    def predict(self, params: Snapshot, inputs: Sequence[Batch]) -> list[Array]: ...

    def gradients(
        self, params: Snapshot, inputs: Sequence[Array], douts: Sequence[Array], training: bool, seed: int | None
    ) -> tuple[list[Array], dict[str, Array]]: ...

    def setup(self) -> Training: ...

    def revise_plan(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> Plan:
        """Return the plan for the script as a user has edited it, which it tries on the first of `data`."""

    def train(self, run: Run) -> None:
        """Do the run's remaining steps. However that ends, its state is whole."""

    def evaluate(self, plan: Plan, params: Snapshot, data: Feed, states: States) -> tuple[dict[str, float], States]:
        """Return the measures, and the states after the last batch."""


def start(name: str, files: LoadedFiles, manifest: Manifest, **options: Any) -> Engine:
    """Make the engine `name` for a model's files, after checking its options."""
    if name not in ENGINES:
        raise ValueError(f"there is no engine {name!r}; choose from {list(ENGINES)}")
    if unknown := [option for option in options if option not in ENGINES[name]]:
        raise ValueError(f"the engine {name!r} has no option {unknown[0]!r}; it takes {list(ENGINES[name])}")
    manifest = manifest.expose_states()
    if name not in ON_JVM:
        return ScriptEngine(files, manifest, Gpu() if name == "gpu" else Cpu(tuned=name == "cpu"))
    from nnlib.engines.systemds import edited, engine, launchers

    launcher = launchers.SparkLauncher if name == "spark" else launchers.Launcher
    engine_class = edited.EditedDmlEngine if files.has_edits(manifest) else engine.DmlEngine
    return engine_class(files, manifest, launcher(**options))
