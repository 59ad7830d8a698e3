"""Training: the set-up, its data and state, and the loop that every engine shares."""

# What the translator uses.
from nnlib.data.sources import LAYER_TYPES, DataLayer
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
from nnlib.training.criteria import bind_criteria, expand_over_outputs, target_shape
from nnlib.training.metric_selection import default_metrics, resolve_metrics
from nnlib.training.optimizers import RULES
from nnlib.training.plan import Plan, layer_of
from nnlib.training.setup import Training, explain_unsupported
from nnlib.training.source_state import write_source_state
