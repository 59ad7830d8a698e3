"""Finding temporaries: values that only the next statement reads, and that can therefore share one variable."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from nnlib.graph import Tensor
from translator.emit.backward_plan import BackwardPlan, Computes


def find_temporaries(steps: Sequence[Computes], outputs: Iterable[Tensor]) -> list[Tensor]:
    readers = Counter([*outputs, *(tensor for step in steps for tensor in set(step.present))])
    return [
        step.results[0]
        for step, following in itertools.pairwise(steps)
        if len(step.results) == 1 and readers[step.results[0]] == 1 and step.results[0] in following.present
    ]


def find_temporary_gradients(plan: BackwardPlan[Computes]) -> list[Tensor]:
    counts = Counter(term.tensor for term in plan.contributions)
    return [
        term.tensor
        for step, following in itertools.pairwise(plan.steps)
        for term in step.outgoing
        if term and counts[term.tensor] == 1 and following.incoming == [term.tensor]
    ]
