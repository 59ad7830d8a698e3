"""Recovering the layer graph from a script, by running its `forward` on stand-ins."""

# What the translator and the engines use.
from nnlib.graph.tracing.digests import digest_backward, digest_forward, find_differences
from nnlib.graph.tracing.modes import trace_both_modes
from nnlib.graph.tracing.rebinding import is_nnlib, rebind
from nnlib.graph.tracing.tracer import (
    PASSES,
    Key,
    MisfitError,
    Refit,
    ScriptFaultError,
    ScriptTrace,
    UntraceableError,
    make_param,
    trace,
    trace_function,
)
