"""Training's forward and backward pass on a GPU as two CUDA graphs, once batches of one shape have come a few times.

The losses between them, and the optimizer, still run from Python. Only an unedited script is captured, since Python
runs no more of it after that.
"""

import contextlib
import copy
from collections.abc import Mapping, MutableMapping, Sequence
from types import ModuleType
from typing import Any

from nnlib.common.arrays import Array, Generator, is_on_gpu, namespace
from nnlib.engines.gpu.capture import PLAIN_CALLS, CapturedWork, CaptureError, are_identical, free_retired_pools
from nnlib.engines.gpu.tuned.many_arrays import copy_each
from nnlib.engines.gpu.tuned.sampling import CapturedGenerator
from nnlib.engines.python.passes import TrainingPasses
from nnlib.training.plan import Plan

_SPARE_MEMORY = 1.5
"""What must stay free, as a multiple of what the graphs hold: a batch of another shape runs beside them."""


class _CapturedStep:
    """A step's two graphs. They have their own copy of the parameters, since the optimizer makes new arrays."""

    def __init__(self, passes: TrainingPasses, p: Mapping[str, Array], inputs: Sequence[Array]) -> None:
        xp = namespace(inputs[0])
        self.params = {name: array.copy() for name, array in p.items()}
        self._copied = dict(p)
        self._rng = CapturedGenerator(xp)

        self.forward_work = CapturedWork(lambda arrays: passes.forward(self.params, arrays, self._rng), inputs)
        heads, self.tensors = self.forward_work.results
        if self._rng.has_drawn_on_host or not all(map(is_on_gpu, heads.values())):
            raise CaptureError

        def backward(dheads: list[Array]) -> dict[str, Array]:
            gradients = passes.backward(self.params, self.tensors, dict(zip(heads, dheads, strict=True)))
            return {name: xp.asarray(gradient, order="C") for name, gradient in gradients.items()}

        self._backward_work = CapturedWork(backward, [xp.empty(y.shape, "float32") for y in heads.values()])
        if _SPARE_MEMORY * (self.forward_work.bytes + self._backward_work.bytes) > xp.cuda.Device().mem_info[0]:
            raise CaptureError

    def forward(self, p: Mapping[str, Array], inputs: Sequence[Array], rng: Generator) -> dict[str, Array]:
        copy_each([(own, p[name]) for name, own in self.params.items() if p[name] is not self._copied[name]])
        self._copied = dict(p)
        self._rng.follow(rng)
        heads, _ = self.forward_work.replay(inputs)
        return dict(heads)

    def backward(self, dheads: Mapping[str, Array]) -> dict[str, Array]:
        heads, _ = self.forward_work.results
        return dict(self._backward_work.replay([dheads[name] for name in heads]))


class CapturedPasses(TrainingPasses):
    """For steps of one batch, each with a new generator. What a pass returns holds until the next step."""

    def __init__(self, script: ModuleType, plan: Plan) -> None:
        super().__init__(script, plan)
        self._plain = TrainingPasses(script, plan)
        self._shapes: list[Any] = []
        self._repeats = 0
        self._has_tried = False
        self._step: _CapturedStep | None = None

    def forward(
        self, p: Mapping[str, Array], inputs: Sequence[Array], rng: Generator
    ) -> tuple[dict[str, Array], object]:
        if not self._has_tried:
            self._try_to_capture(p, inputs, rng)
        if self._step and self._step.forward_work.takes(inputs):
            return self._step.forward(p, inputs, rng), self._step
        return self._plain.forward(p, inputs, rng)

    def _try_to_capture(self, p: Mapping[str, Array], inputs: Sequence[Array], rng: Generator) -> None:
        shapes = [x.shape for x in inputs]
        self._repeats = self._repeats + 1 if shapes == self._shapes else 0
        self._shapes = shapes
        if self._repeats < PLAIN_CALLS or not all(map(is_on_gpu, [*inputs, *p.values()])):
            return
        self._has_tried = True
        xp = namespace(inputs[0])
        xp.get_default_memory_pool().free_all_blocks()  # what the plain steps used, which the graphs cannot take
        with contextlib.suppress(CaptureError, MemoryError):
            self._step = self._check_step(_CapturedStep(self._plain, p, inputs), p, inputs, rng)
        free_retired_pools()  # if it failed, the plain steps need that memory

    def _check_step(
        self, step: _CapturedStep, p: Mapping[str, Array], inputs: Sequence[Array], rng: Generator
    ) -> _CapturedStep | None:
        """Return the step if it gives the plain passes' results. The heads serve as their own gradients."""
        heads, t = self._plain.forward(p, inputs, copy.deepcopy(rng))
        dheads = {name: head.astype("float32") for name, head in heads.items()}
        expected = [*heads.values(), *self._plain.backward(p, t, dheads).values()]
        replayed = [*step.forward(p, inputs, rng).values(), *step.backward(dheads).values()]
        return step if are_identical(replayed, expected) else None

    def backward(self, p: Mapping[str, Array], t: object, dheads: Mapping[str, Array]) -> dict[str, Array]:
        return t.backward(dheads) if isinstance(t, _CapturedStep) else self._plain.backward(p, t, dheads)

    def update_statistics(self, p: MutableMapping[str, Array], t: object, updates: int) -> None:
        if not isinstance(t, _CapturedStep):
            self._plain.update_statistics(p, t, updates)
            return
        updated = dict(t.params)
        self._plain.update_statistics(updated, t.tensors, updates)
        p.update({name: array for name, array in updated.items() if array is not t.params[name]})
