"""What a user's edit of model.py has outdated. Only an edited script is reviewed, so others pay nothing for this."""

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, on_host
from nnlib.common.dtypes import is_text
from nnlib.common.errors import EngineError
from nnlib.common.tolerance import TOLERANCE, relative_error
from nnlib.engines.python.gradient_check import BackwardError, Passes, Verdict, check_gradients
from nnlib.engines.python.passes import (
    BACKWARD_PASSES,
    TRAINING_PASSES,
    VALIDATION_PASSES,
    TrainingPasses,
    choose_function,
    has_parameter,
)
from nnlib.engines.python.traced_script import trace_passes
from nnlib.graph.tracing import (
    PASSES,
    ScriptTrace,
    UntraceableError,
    digest_backward,
    digest_forward,
    find_differences,
    make_param,
)
from nnlib.storage import edits
from nnlib.storage.loaded_files import LoadedFiles
from nnlib.storage.manifest import Fitting, Manifest
from nnlib.training.criteria import Operand
from nnlib.training.plan import Plan

_STATISTICS = ("/moving_mean", "/moving_variance", "/count")
_OUTPUT_LIST = "The manifest's list of outputs"


class Review:
    """Each check runs once. `inputs` are always a few samples, on the host and as the script takes them."""

    def __init__(self, script: ModuleType, files: LoadedFiles, manifest: Manifest, params: Mapping[str, Array]) -> None:
        assert manifest.generated
        self._script = script
        self._files = files
        self._manifest = manifest
        self._generated = manifest.generated
        self._passed: set[Hashable] = set()
        self._traces: dict[str, ScriptTrace] = {}
        self._obstacle = ""
        try:
            self._traces = trace_passes(script, manifest, lambda name: make_param(name, params[name]))
        except UntraceableError as error:
            self._obstacle = str(error)
        self.is_forward_changed = not self._traces or digest_forward(self._traces.values()) != self._generated.forward
        written = self._generated.functions | {"predict": self._generated.predict}
        edited = set(edits.list_edited_functions(written, files.script or b""))
        self.is_predict_edited = "predict" in edited
        self.is_preprocess_edited = "preprocess" in edited
        self._is_backward_edited = bool(edited - {"predict", "preprocess"})
        self._is_backward_outdated = digest_backward(self._traces.values()) != self._generated.backward

    def make_outdated_error(self, what: str) -> EngineError:
        """Return the refusal for a stale copy."""
        message = f"{what} no longer belongs to `forward` in {self._files.script_path}. "
        command = f"`nn2dml sync {self._files.home}`"
        if self._obstacle:
            message += f"Edit it to match, since {command} follows only nnlib's layers ({self._obstacle})"
        else:
            message += f"Run {command} to write it anew, and load the model again"
        return EngineError(message)

    def _have_outputs_moved(self, name: str, keys: Sequence[str]) -> bool:
        """Whether a pass, whose outputs now have these names in `t`, gives more or fewer, or one in another place."""
        known = self._generated.outputs.get(name, keys)
        if len(keys) != len(known):
            return True
        return any(key and key != old and key in known for key, old in zip(keys, known, strict=True))

    @property
    def has_moved_outputs(self) -> bool:
        return any(self._have_outputs_moved(name, each.output_keys) for name, each in self._traces.items())

    def _check_outputs(self) -> None:
        if self.has_moved_outputs:
            raise self.make_outdated_error(_OUTPUT_LIST)

    def warn_of_moved_outputs(self) -> None:
        """`predict` can go on, but not by the outputs' names."""
        if "outputs" in self._passed:
            return
        self._passed.add("outputs")
        if self.has_moved_outputs:
            warnings.warn(
                f"{self.make_outdated_error(_OUTPUT_LIST)}. Until then, the outputs' names are wrong", stacklevel=2
            )

    def mixes_samples(self, predict: Callable[..., Sequence[Array]], inputs: Sequence[Array]) -> bool:
        """Whether a sample's outputs now depend on the others, although the manifest says that they do not."""
        if self._traces and self.is_forward_changed and not self._traces["forward"].graph.independent_samples:
            return True
        if self._traces and not self.is_predict_edited:  # only `forward` is traced
            return False
        together, alone = predict(*inputs), predict(*(x[:1] for x in inputs))
        if any(y.shape[:1] != inputs[0].shape[:1] for y in together):
            return True
        return not all(_agree(first[:1], second) for first, second in zip(together, alone, strict=True))

    def check_restatements(self) -> None:
        """Refuse where a pass for training states layers a second time, and has not been edited as `forward` has."""
        new = [name for name in find_differences(self._traces.values()) if name not in self._generated.differences]
        if new:
            raise EngineError(
                f"in {self._files.script_path}, {' and '.join(self._traces)} state some layers twice, and now differ "
                f"at t.{new[0]}. Make the edit in each, and run `nn2dml sync {self._files.home}`"
            )
        others = [name for name in PASSES[1:] if hasattr(self._script, name)]
        restating = [name for name in others if not _calls_a_pass(getattr(self._script, name))]
        if restating and not self._traces:
            warnings.warn(
                f"{restating[0]} in {self._files.script_path} states the network a second time, and cannot be compared "
                f"with forward ({self._obstacle}). See that an edit stands in both",
                stacklevel=2,
            )

    def check_gradients(
        self, prefix: str, params: Mapping[str, Array], inputs: Sequence[Array], training: bool
    ) -> None:
        """Refuse unless the functions that `Net.gradients` calls belong together."""
        self._check_outputs()
        positions = [i for i, spec in enumerate(self._manifest.inputs.values()) if not spec.labels]
        learned = [name for name in params if name not in self._generated.constants]

        def bind(script: ModuleType) -> Passes:
            return _Gradients(getattr(script, f"{prefix}forward"), getattr(script, f"{prefix}backward"), training)

        self._check_backward(f"{prefix}backward", training, bind, params, inputs, [*learned, *positions])

    def check_training(self, plan: Plan, params: Mapping[str, Array], inputs: Sequence[Array]) -> None:
        """Refuse unless the functions that `fit` calls belong together."""
        trained = list(plan.trained_params)
        name = choose_function(self._script, BACKWARD_PASSES)
        key = tuple(trained), frozenset(plan.frozen_layers)
        self._check_backward(name, key, lambda script: _Training(script, plan), params, inputs, trained)

    def _check_backward(
        self,
        name: str,
        key: Hashable,
        bind: Callable[[ModuleType], Passes],
        params: Mapping[str, Array],
        inputs: Sequence[Array],
        varied: Collection[str | int],
    ) -> None:
        if self._traces and not self._is_backward_edited:
            if self._is_backward_outdated:
                raise self.make_outdated_error(f"`{name}`")
            return
        if (name, key) in self._passed:
            return
        try:
            verdict = check_gradients(self._script, bind, params, inputs, varied)
        except BackwardError as error:
            raise EngineError(f"{self.make_outdated_error(f'`{name}`')}. It fails at {error}") from error
        if verdict is Verdict.DIFFERS:
            raise EngineError(
                f"{self.make_outdated_error(f'`{name}`')}. Its gradients differ from central differences; "
                f"if that is meant, set {edits.TRUST} = True in the script"
            )
        if verdict is Verdict.UNKNOWN:
            message = f"`{name}` cannot be checked against a forward pass that is not finite, or does not draw from rng"
            warnings.warn(message, stacklevel=2)
        self._passed.add((name, key))

    def revise_fitting(self, plan: Plan, params: Mapping[str, Array], inputs: Sequence[Array]) -> Fitting:
        """Return what the script's training functions take and give now, where edits by hand have changed that."""
        fitting = plan.fitting
        if self.is_predict_edited and not getattr(self._script, edits.TRUST, False):
            message = f"`predict` in {self._files.script_path} was edited, but `fit` and `evaluate` run `forward`"
            warnings.warn(f"{message}. Put the edit there", stacklevel=2)
        if not self.is_forward_changed:
            return fitting
        self._check_outputs()
        self.check_restatements()
        known = {*fitting.learned, *self._generated.constants}
        added = [name for name in params if name not in known and not name.endswith(_STATISTICS)]
        fitting = replace(fitting, learned=(*fitting.learned, *added), feeds={})
        changed_heads: set[str] = set()
        for names in TRAINING_PASSES, VALIDATION_PASSES:
            changed_heads.update(self._find_changed_heads(names, params, inputs))
        if not changed_heads:
            return fitting
        # `backward` skips all the final activations or none, so all losses now read the outputs themselves.
        criteria = plan.losses + plan.validation_losses + plan.metrics
        on_logits = {bound.operands[0].name for bound in criteria if bound.criterion.get("before_activation")}
        needs_logits = any(fitting.heads[name].activation for name in on_logits - changed_heads)
        backward = getattr(self._script, choose_function(self._script, BACKWARD_PASSES))
        if needs_logits or not has_parameter(backward, "from_logits"):
            raise self.make_outdated_error("The manifest's record of the final activations")
        heads = {name: replace(head, activation=None) for name, head in fitting.heads.items()}
        return replace(fitting, heads=heads, logits={})

    def _find_changed_heads(
        self, names: Sequence[str], params: Mapping[str, Array], inputs: Sequence[Array]
    ) -> list[str]:
        """Return the heads that are no longer the recorded activation of the recorded logits."""
        assert self._manifest.fitting
        heads = self._manifest.fitting.heads
        name = choose_function(self._script, names)
        with np.errstate(all="ignore"):
            outputs, t = getattr(self._script, name)(params, *inputs)
        # A dropout hands its input on, so only the outputs' own names are looked up.
        known = {id(getattr(t, key, None)): key for key in self._generated.outputs.get(name, ())}
        if not self._traces and self._have_outputs_moved(name, [known.get(id(y), "") for y in outputs]):
            raise self.make_outdated_error(_OUTPUT_LIST)
        given = dict(zip(heads, outputs, strict=True))
        places = self._manifest.fitting.logits.get(name, {})
        logits = {head: getattr(t, key) for head, key in places.items() if hasattr(t, key)}
        return [
            head
            for head in places
            if head not in logits or not _agree(Operand(head, heads[head]).forward(logits, {}), given[head], 1e-6)
        ]


def _calls_a_pass(function: Callable[..., Any]) -> bool:
    return any(name in PASSES for name in function.__code__.co_names)


def _agree(first: Array, second: Array, tolerance: float = TOLERANCE) -> bool:
    if is_text(first):
        return np.array_equal(first, second)
    return relative_error(on_host(first), on_host(second)) <= tolerance


@dataclass(frozen=True)
class _Gradients:
    run_forward: Callable[..., Any]
    run_backward: Callable[..., Any]
    training: bool

    def forward(self, p: Mapping[str, Array], inputs: Sequence[Array]) -> tuple[Sequence[Array], object]:
        return self.run_forward(p, *inputs, training=self.training, rng=np.random.default_rng(0))

    def backward(self, p: Mapping[str, Array], t: object, douts: Sequence[Array]) -> Mapping[Any, Array | None]:
        dinputs, gradients = self.run_backward(p, t, *douts)
        return {**gradients, **dict(enumerate(dinputs))}


class _Training:
    def __init__(self, script: ModuleType, plan: Plan) -> None:
        self._passes = TrainingPasses(script, plan)
        self._heads = list(plan.fitting.heads)

    def forward(self, p: Mapping[str, Array], inputs: Sequence[Array]) -> tuple[Sequence[Array], object]:
        heads, t = self._passes.forward(p, inputs, np.random.default_rng(0))
        return list(heads.values()), t

    def backward(self, p: Mapping[str, Array], t: object, douts: Sequence[Array]) -> Mapping[Any, Array | None]:
        return self._passes.backward(p, t, dict(zip(self._heads, douts, strict=True)))
