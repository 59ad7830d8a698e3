"""Training: the set-up, its data and state, and the loop that every engine shares."""

# What the translator uses.
from nnlib.training.choices import (
    ACCURACIES,
    Choice,
    Constraint,
    Criterion,
    Loss,
    Metric,
    Optimizer,
    Schedule,
    keywords,
)
from nnlib.training.criteria import bind_criteria, default_metrics, expand_over_outputs, resolve_metrics, target_shape
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan, layer_of
from nnlib.training.setup import Training, explain_unsupported
