"""Finds the variables in which a trace carries states from call to call, as a stateful RNN does."""

from dataclasses import replace

from translator.keras.traces.trace import VARIABLE, Output, Trace, TraceNode, in_running_order


def may_be_state(x: Output) -> bool:
    """Whether it is a variable of floats that can have a row for each sample. tf.keras makes its states trainable."""
    if x.node.op != VARIABLE:
        return False
    array = x.node.variable.array
    return len(array.shape) > 1 and array.dtype == "float32"


def find_states(trace: Trace) -> None:
    """Move to `trace.states` the last assignment of each variable that the outputs read, now or in a later call."""
    assigned = {write.inputs[0] for write in trace.writes if may_be_state(write.inputs[0])}
    assigned -= {write.inputs[0] for write in trace.writes if write.op != "AssignVariableOp"}
    last_values = {x.node: y for x, y in trace.assigned.items() if x in assigned}
    # A weight that a layer rescales in place follows from no input.
    from_inputs = replace(trace, outputs=list(last_values.values())).computed_from_arguments()
    last_values = {node: y for node, y in last_values.items() if y.node in from_inputs}
    states: dict[TraceNode, Output] = {}
    while True:
        read = [node for node in in_running_order([*trace.outputs, *states.values()]) if node in last_values]
        if len(read) == len(states):
            break
        states = {node: last_values[node] for node in read}
    trace.states = states
    trace.writes = [write for write in trace.writes if write.inputs[0].node not in states]
