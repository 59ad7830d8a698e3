"""Run a SavedModel's function in TensorFlow, and record what each scope hands on and all gradients.

This is a script for a child process, whose Python may lack nn2dml. translator/verify/oracle.py states its files.
"""

import importlib
import itertools
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_FILE_NUMBERS = itertools.count()
_EPSILONS = {"float16": 2**-11, "bfloat16": 2**-8}


def save_array(folder: Path, tensor: Any) -> str:
    array = np.asarray(tensor)
    name = f"{next(_FILE_NUMBERS)}.npy"
    np.save(folder / name, array.astype("int64" if array.dtype.kind in "iu" else "float32"))
    return name


def load_function(tf: Any, job: "dict[str, Any]") -> "tuple[Any, dict[str, Any]]":
    """Return the function, and its variables by number."""
    root = tf.saved_model.load(job["model"], options=tf.saved_model.LoadOptions(experimental_skip_checkpoint=True))
    checkpoint = tf.train.load_checkpoint(job["checkpoint"])
    variables = {number: getattr(root, f"variable_{number}") for number in job["variables"]}
    for number, key in job["variables"].items():
        variables[number].assign(checkpoint.get_tensor(f"{key}/.ATTRIBUTES/VARIABLE_VALUE"))
    for number, table in job["tables"].items():
        keys, values = map(tf.constant, table["columns"], table["types"])
        handle = getattr(root, f"variable_{number}").resource_handle
        tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
    return root.function, variables


def make_inputs(tf: Any, specs: "list[Any]", job: "dict[str, Any]") -> "list[Any]":
    """Return a tensor for each of the function's inputs. One that --outputs cut off gets ones."""
    given = {position: np.load(file) for position, file in zip(job["positions"], job["inputs"])}
    count = len(next(iter(given.values())))
    for position, spec in enumerate(specs):
        if position not in given:
            filler = "a" if spec.dtype == "string" else 1
            given[position] = np.full([count, *(n or 32 for n in spec.shape[1:])], filler)
    return [tf.cast(tf.constant(given[position]), spec.dtype) for position, spec in enumerate(specs)]


def call_in_batches(tf: Any, call: Any, inputs: "list[Any]", size: "int | None") -> "list[Any]":
    """Call a function that may have been traced for one batch size only."""
    count = len(inputs[0])
    if size in (None, count):
        return list(call(inputs))
    batches = [np.arange(start, start + size) % count for start in range(0, count, size)]
    results = [call([tf.gather(x, rows) for x in inputs]) for rows in batches]
    return [join_batches(tf, parts, count, size) for parts in zip(*results)]


def join_batches(tf: Any, parts: "tuple[Any, ...]", count: int, size: Any) -> Any:
    return tf.concat(parts, 0)[:count] if parts[0].shape[:1] == [size] else parts[0]


def scopes_of(op: Any) -> "list[str]":
    parts = op.name.split("/")[:-1]
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


def find_handed_on(graph: Any) -> "dict[str, list[Any]]":
    """Return the tensors that leave each scope, by its name with and without the numbers of later calls."""
    tensors = defaultdict(list)
    for op in graph.get_operations():
        for y in op.outputs:
            if y.dtype.is_floating or y.dtype.is_integer or y.dtype.is_bool:
                leaving = [s for s in scopes_of(op) if any(not r.name.startswith(f"{s}/") for r in y.consumers())]
                for name in {name for scope in leaving for name in spellings_of(scope.rpartition("/")[2])}:
                    tensors[name].append(y)
    return tensors


def spellings_of(scope: str) -> "Iterator[str]":
    yield scope
    if re.fullmatch(r".+_\d+", scope):
        yield from spellings_of(scope.rpartition("_")[0])


def fits(shape: Any, ours: "list[Any] | None") -> bool:
    return ours is not None and len(shape) == len(ours) and all(n in (None, size) for size, n in zip(shape, ours))


def record_layers(tf: Any, function: Any, inputs: "list[Any]", size: Any, job: "dict[str, Any]") -> "dict[str, Any]":
    """Return, for each result of each layer, the values that it may be. With its calls inlined, a graph shows all."""
    converter = importlib.import_module("tensorflow.python.framework.convert_to_constants")
    flat = converter.convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)
    handed_on = find_handed_on(flat.graph)
    wanted = list({y.name: y for layer in job["layers"].values() for y in handed_on[layer["scope"]]}.values())
    fetch = flat.prune(flat.inputs, wanted)
    # The variables have become constants, and the lookup tables further arguments.
    handles = {id(variable.handle) for variable in function.variables}
    tables = [x for x in function.captured_inputs if x.dtype == tf.resource and id(x) not in handles]
    values = dict(zip([y.name for y in wanted], call_in_batches(tf, lambda xs: fetch(*xs, *tables), inputs, size)))
    return {
        name: [
            [values[y.name] for y in handed_on[layer["scope"]] if fits(values[y.name].shape, shape)]
            for shape in layer["shapes"]
        ]
        for name, layer in job["layers"].items()
    }


def save_layers(folder: Path, layers: "dict[str, Any]") -> "dict[str, Any]":
    """Save each candidate as a call of the layer that shows only that result."""
    files: dict[int, str] = {}
    calls = defaultdict(list)
    for name, results in layers.items():
        for index, candidates in enumerate(results):
            for y in candidates:
                files[id(y)] = files.get(id(y)) or save_array(folder, y)
                calls[name].append([*[None] * index, files[id(y)]])
    return calls


def find_cut(layers: "dict[str, Any]", cut: "list[Any] | None", ours: Any) -> Any:
    candidates = [y for y in layers[cut[0]][cut[1]] if y.shape == ours.shape] if cut else []
    if not candidates:
        raise ValueError("its graph does not show the result at which --outputs cuts")
    return min(candidates, key=lambda y: np.abs(np.asarray(y, "float32") - ours).max())


def run_passes(tf: Any, job: "dict[str, Any]", folder: Path) -> "Iterator[dict[str, Any]]":
    """Yield what is known after the forward pass, after the layers' one, and after the backward one."""
    function, variables = load_function(tf, job)
    named_specs = function.structured_input_signature[1]
    names = [f"input_{position:05}" for position in range(len(named_specs))]
    specs = [named_specs[name] for name in names]
    size = specs[0].shape[0] if specs[0].shape.rank else None
    inputs = make_inputs(tf, specs, job)

    # A call advances the seeds, and the translation draws as the first one does.
    states = [(variable, variable.numpy()) for variable in variables.values() if variable.dtype.is_integer]
    for _ in range(job["calls"] - 1):
        function(**dict(zip(names, inputs)))
        states += [(variable, variable.numpy()) for variable in variables.values() if variable.dtype.is_floating]

    def run() -> "list[Any]":
        for variable, saved in states:
            variable.assign(saved)
        results = call_in_batches(tf, lambda xs: function(**dict(zip(names, xs))), inputs, size)
        return [results[position] for position in job["outputs"]]

    try:
        layers = record_layers(tf, function, inputs, size, job)
    except Exception:  # the outputs can still be compared, and the verdict counts the layers that were not
        if job["cuts"]:
            raise
        layers = {}
    cuts = [find_cut(layers, cut, np.load(file)) for cut, file in zip(job["cuts"] or (), job["ours"])]
    outputs = cuts or run()
    types = {y.dtype.name for y in tf.nest.flatten([outputs, layers])}
    yield {
        "epsilon": max(_EPSILONS.get(name, 0) for name in types),
        "outputs": [save_array(folder, y) for y in outputs],
        "results": save_layers(folder, layers),
        "no_gradients": job["no_gradients"] or "it crashed",
    }
    if not job["no_gradients"]:
        yield record_gradients(tf, run, inputs, variables, job, folder)


def record_gradients(
    tf: Any, run: Any, inputs: "list[Any]", variables: "dict[str, Any]", job: "dict[str, Any]", folder: Path
) -> "dict[str, Any]":
    sources: dict[str, dict[Any, Any]] = {
        "inputs": {position: x for position, x in enumerate(inputs) if x.dtype.is_floating},
        "variables": {number: variable for number, variable in variables.items() if variable.dtype.is_floating},
    }
    with tf.GradientTape() as tape:
        tape.watch(sources)
        pairs = [(y, np.load(file)) for y, file in zip(run(), job["douts"]) if y.dtype.is_floating]
    douts = [tf.cast(tf.reshape(dout, y.shape), y.dtype) for y, dout in pairs]
    gradients = tape.gradient([y for y, _ in pairs], sources, douts, unconnected_gradients="zero")

    def save_joined(tensors: "dict[Any, Any]", keys: "list[Any]") -> str:
        return save_array(folder, np.concatenate([np.ravel(tf.convert_to_tensor(tensors[key])) for key in keys]))

    dinputs = {i: save_array(folder, tf.convert_to_tensor(dx)) for i, dx in gradients["inputs"].items()}
    weights = {
        name: [[save_joined(variables, numbers), save_joined(gradients["variables"], numbers)]]
        for name, numbers in job["weights"].items()
        if numbers and set(numbers) <= set(sources["variables"])
    }
    return {"dinputs": [dinputs.get(position) for position in job["positions"]], "weights": weights, "no_gradients": ""}


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    outcome = {}

    def report(**update: Any) -> None:
        outcome.update(update)
        (folder / "found.json").write_text(json.dumps(outcome))

    try:
        tf = importlib.import_module("tensorflow")
    except Exception as error:
        report(missing=str(error))
        return
    outcome["version"] = tf.__version__
    try:
        for update in run_passes(tf, job, folder):
            report(**update)
    except Exception as error:
        report(**{"no_gradients" if "outputs" in outcome else "failure": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
