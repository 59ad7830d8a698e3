"""The optimizer's state that a net keeps from one call of `fit` to the next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from nnlib.common.arrays import Array
from nnlib.training.plan import Plan
from nnlib.training.state import State


class WarmStart(NamedTuple):
    setup_key: object = None
    """The optimizer and the frozen parameters of the last run, if there was one."""
    state: State = State({})

    @classmethod
    def after(cls, plan: Plan, state: State) -> Self:
        return cls((plan.optimizer, plan.frozen), replace(state, params={}, best=None))

    def continue_with(self, plan: Plan, params: Mapping[str, Array]) -> State | None:
        """Return a run's first state with the last run's slots, or None if the optimizer or frozen layers differ."""
        if self.setup_key != (plan.optimizer, plan.frozen):
            return None
        return State(params, self.state.slots, self.state.step)
